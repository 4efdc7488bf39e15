package schedule

import (
	"math"
	"math/bits"
)

// An Algorithm is a way to run some kinds of collective.
type Algorithm uint8

// The algorithms. Each is described at the method that has its name.
const (
	Windows Algorithm = iota
	Shares
	Eager
	Pairwise
	Bruck
	ScanChain
	ScanDoubling
	// These stage slices, and differ in how the slices cross the network.
	Ring
	Halving
	Chain
	Tree
	Algorithms // their number
)

func (a Algorithm) String() string {
	return [Algorithms]string{
		"windows", "shares", "eager", "pairwise", "bruck", "scan-chain", "scan-doubling", "ring", "halving", "chain", "tree",
	}[a]
}

func (a Algorithm) staged() bool { return a >= Ring }

// A Choice is an algorithm and its parameters. It is the same on all ranks.
type Choice struct {
	Algorithm Algorithm
	Slices    int // of a staged algorithm
	Rails     int // likewise
}

// maxRadix bounds how many hosts exchange messages with each other at once, and so their connections.
const maxRadix = 8

// radix returns into how many groups the agreement divides the hosts at each
// level. It depends on the layout alone, so that ranks in different calls meet.
func (n *Network) radix(hosts int) int {
	best := 2
	for radix := 3; radix <= maxRadix; radix++ {
		if n.exchanges(hosts, radix, 0) < n.exchanges(hosts, best, 0) {
			best = radix
		}
	}
	return best
}

// exchanges returns the time for hosts to hear from all others, by messages of length among radix at once.
func (n *Network) exchanges(hosts, radix, length int) (seconds float64) {
	for ; hosts > 1; hosts = ceilDiv(hosts, radix) {
		seconds += n.Latency + float64(min(hosts, radix)-1)*(n.Overhead+float64(length)/n.FarBandwidth)
	}
	return seconds
}

func (p *Plan) choose() (best Choice) {
	least := math.Inf(1)
	p.Candidates(func(c Choice, seconds float64) {
		if seconds < least {
			best, least = c, seconds
		}
	})
	return best
}

// Candidates calls offer with each way to run p.Shape, and the time that the model expects it to take.
func (p *Plan) Candidates(offer func(c Choice, seconds float64)) {
	switch {
	case p.hosts == 1:
		// For a pair, to reduce everything reads no more of the other's memory than to collect a share.
		if (p.Kind == AllReduce || p.Kind == RootReduce) && p.size > 2 && p.Len*p.size > p.tuning.Whole {
			offer(Choice{Algorithm: Shares}, 0)
		} else {
			offer(Choice{Algorithm: Windows}, 0)
		}
	case !p.Public():
		offer(Choice{Algorithm: Pairwise}, 0)
	default:
		p.candidatesBetweenHosts(offer)
	}
}

func (p *Plan) candidatesBetweenHosts(offer func(Choice, float64)) {
	n, total := &p.tuning.Network, p.Total(p.size)
	hosts, ranks, perHost := float64(p.hosts), float64(p.size), float64(p.layout.largest)
	message, near, far := n.Latency+n.Overhead, float64(total)/n.Bandwidth, float64(total)/n.FarBandwidth
	segment := float64(min(total, p.tuning.Segment)) / n.Bandwidth
	agreement := n.exchanges(p.hosts, p.radix, 0)
	pairwise := n.Latency + ranks*n.Overhead
	if p.temporary() {
		const handshake = 6 // messages
		pairwise += ranks * handshake * (n.Overhead + n.Latency/batchTurns)
	}

	switch p.Kind {
	case Scan, ExScan:
		offer(Choice{Algorithm: ScanDoubling}, log2(p.size)*(message+perHost*far))
		offer(Choice{Algorithm: ScanChain}, (ranks-1)*(message+segment)+near)
		return
	case AllToAll:
		offer(Choice{Algorithm: Pairwise}, pairwise+perHost*far)
		if total <= p.tuning.sliceRoom(p.size) {
			offer(Choice{Algorithm: Bruck}, log2(p.size)*(message+perHost*far/2))
		}
		return
	}
	if total <= p.tuning.Eager {
		offer(Choice{Algorithm: Eager}, n.exchanges(p.hosts, p.radix, total))
	}
	if p.Kind == Gather || p.Kind == Scatter {
		offer(Choice{Algorithm: Pairwise}, pairwise+near)
		// To treat them as AllGather and Broadcast sends each byte to every host. That
		// is left for blocks so short that a message of their own costs more than they do.
		if float64(p.Len) > n.Overhead*n.Bandwidth {
			return
		}
	}

	c := p.slicing(total)
	with := func(a Algorithm, seconds float64) {
		c.Algorithm = a
		offer(c, agreement+seconds)
	}
	if p.Kind == RootReduce || p.Kind.FromRoot() {
		with(Chain, (hosts-2)*(message+segment)+message+near)
		with(Tree, log2(p.hosts)*(message+2*segment)+2*far)
		return
	}
	phases, slices, moved := 1.0, float64(c.Slices), (hosts-1)/hosts
	if p.Kind == AllReduce {
		phases = 2
	}
	with(Ring, phases*(slices*(hosts-1)*message+moved*near))
	with(Halving, phases*(slices*n.exchanges(p.hosts, maxRadix, 0)+moved*far))
}

// fewSlices is enough slices for the stages to overlap.
const fewSlices = 4

// slicing divides total bytes into slices and rails. A buffer of a few slices
// gets smaller ones, so that the hosts' own work still overlaps the network's.
func (p *Plan) slicing(total int) Choice {
	room := p.tuning.Slice
	if p.sliceByBlocks() { // a block's part of a slice may be rounded up
		room = p.tuning.sliceRoom(p.size) - p.size*cacheLine
	}
	room = min(room, max(total, room)/fewSlices) &^ (cacheLine - 1)
	slices := max(1, ceilDiv(total, room))
	rails := min(p.layout.smallest, p.tuning.Network.Rails, total/slices/p.tuning.Rail)
	return Choice{Slices: slices, Rails: max(rails, 1)}
}

// log2 returns the number of doublings that it takes to reach n.
func log2(n int) float64 { return float64(bits.Len(uint(n - 1))) }
