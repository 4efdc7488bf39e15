package simulator

import (
	"math/rand/v2"

	"github.com/clusterenv/sdk/internal/schedule"
)

// wordSize is the length of a word, of which all lengths in a proof are multiples.
const wordSize = 8

// A word stands for an element. Each begins as a random number, so a sum is
// right only if it has every term that it should, once.
type word struct {
	sum     uint64
	order   uint64 // differs if the same terms were added in another order
	divided int    // how many final reductions it has been through
}

func mix(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

func (w word) plus(other word) word {
	return word{w.sum + other.sum, mix(w.order+1) ^ other.order, w.divided + other.divided}
}

// input returns the word at a byte offset of a rank's source.
func input(call, rank, offset int) word {
	value := mix(mix(mix(uint64(call)+1)+uint64(rank)) + uint64(offset))
	return word{sum: value, order: value}
}

// buffers is a rank's memory.
type buffers struct {
	src, dst, scratch []word
	staging           []word      // the same for a host
	slots             [2][]word   // used in turn
	pingPong          [][2][]word // by member: each pair has the same two
	swaps             int
}

type proof struct {
	results map[[2]int]word // by call and offset: the first AllReduce result, which all must equal
}

// Prove makes the calls one after another, with no barrier in between. Steps take
// random times, and connections buffer as little as one element. It returns an error
// unless every rank finishes, stays within its buffers and gets each element from
// each rank that should contribute exactly once, with the same bits as the others.
func Prove(l *schedule.Layout, t *schedule.Tuning, seed uint64, calls ...Call) (Result, error) {
	random := rand.New(rand.NewPCG(seed, 0))
	m := Machine{Latency: random.ExpFloat64(), Bandwidth: 100, Memory: 1}
	m.Buffer, m.Packet = wordSize<<random.IntN(12), wordSize<<random.IntN(10)
	c := newCluster(l, t, m, l.Hosts(), calls)
	c.proof, c.random = &proof{results: map[[2]int]word{}}, random
	for _, h := range c.hosts {
		staging := c.garbage(t.StagingSize(len(h.members), l.Size()))
		for member, r := range h.members {
			r.buffers = &buffers{staging: staging, slots: [2][]word{c.garbage(t.SlotSize()), c.garbage(t.SlotSize())}}
			r.buffers.pingPong = make([][2][]word, len(h.members))
			for earlier, peer := range h.members[:member] {
				a, b := c.garbage(t.PingPongSize(len(h.members))), c.garbage(t.PingPongSize(len(h.members)))
				r.buffers.pingPong[earlier], peer.buffers.pingPong[member] = [2][]word{a, b}, [2][]word{b, a}
			}
		}
	}
	return c.run()
}

func (c *cluster) garbage(length int) []word {
	words := make([]word, length/wordSize)
	c.spoil(words)
	return words
}

func (c *cluster) spoil(words []word) {
	for i := range words {
		words[i] = word{sum: c.random.Uint64()}
	}
}

func (r *rank) fillBuffers() {
	s, b, last := &r.plan.Shape, r.buffers, r.layout.Size()-1
	b.src, b.dst = nil, nil
	if s.HasSrc(r.id) {
		b.src = r.garbage(s.SrcFor(last).Off + s.SrcFor(last).Len)
	}
	if s.HasDst(r.id) {
		b.dst = r.garbage(s.DstFor(last).Off + s.DstFor(last).Len)
	}
	if s.InPlace && b.src != nil && b.dst != nil {
		switch {
		case s.Kind.SplitsSrc() == s.Kind.SplitsDst():
			b.dst = b.src
		case s.Kind.SplitsSrc():
			b.dst = r.resolve(s.SrcFor(r.id))
		default:
			b.src = r.resolve(s.DstFor(r.id))
		}
	}
	for i := range b.src {
		b.src[i] = input(r.call, r.id, i*wordSize)
	}
}

// resolve returns the words of a span, or others if it is out of bounds, which is a failure.
func (r *rank) resolve(s schedule.Span) []word {
	own, member := r.buffers, r.host.members[s.Member].buffers
	words := [...][]word{
		schedule.Src: own.src, schedule.Dst: own.dst, schedule.Scratch: own.scratch, schedule.Staging: own.staging,
		schedule.OutSlot: own.slots[(r.barriers+1)%2], schedule.InSlot: member.slots[r.barriers%2],
		schedule.PingPong: own.pingPong[s.Member][own.swaps%2], schedule.PeerSrc: member.src, schedule.PeerDst: member.dst,
	}[s.Buffer]
	hidden := s.Buffer == schedule.PeerSrc && r.plan.Announced.ExportSrc>>s.Member&1 == 0 ||
		s.Buffer == schedule.PeerDst && r.plan.Announced.ExportDst>>s.Member&1 == 0
	if s.Off < 0 || s.Off+s.Len > len(words)*wordSize || (s.Off|s.Len)%wordSize != 0 || hidden {
		r.fail("has no right to %+v", s)
		return make([]word, s.Len/wordSize+1)
	}
	return words[s.Off/wordSize:][:s.Len/wordSize]
}

// checksumWord is the index of the checksum in a frame. In a proof each host
// signs with a random number, so the sum shows that all were heard from.
const checksumWord = schedule.FrameHeader/wordSize - 1

func (r *rank) apply(step *schedule.Step) {
	dst := r.resolve(step.Dst)
	switch step.Op {
	case schedule.Copy:
		if step.Dst.Len != step.Src.Len {
			r.fail("copies %+v to %+v", step.Src, step.Dst)
		}
		copy(dst, r.resolve(step.Src))
	case schedule.Zero:
		clear(dst)
	case schedule.Sign:
		dst[checksumWord] = input(r.call, r.layout.HostOf(r.id), -1)
	case schedule.Verify:
		sum := r.resolve(step.Src)[checksumWord].sum
		for host := range r.layout.Hosts() {
			sum -= input(r.call, host, -1).sum
		}
		if sum != 0 {
			r.fail("has not heard from every host once")
		}
	default:
		var operands [][]word
		for _, operand := range r.plan.OperandsOf(step) {
			if operands = append(operands, r.resolve(operand)); operand.Len != step.Dst.Len {
				r.fail("reduces %+v into %+v", operand, step.Dst)
				return
			}
		}
		reduce(dst, step.Final, operands...)
	}
}

func reduce(dst []word, final bool, operands ...[]word) {
	for i := range dst {
		w := operands[0][i]
		for _, operand := range operands[1:] {
			w = w.plus(operand[i])
		}
		if final {
			w.divided++
		}
		dst[i] = w
	}
}

// moveWords does n bytes of step, from at on.
func (r *rank) moveWords(s *stream, step *schedule.Step, at, n int) {
	part := func(span schedule.Span) []word { return r.resolve(span)[at/wordSize:][:n/wordSize] }
	switch step.Op {
	case schedule.Send:
		s.words = append(s.words, part(step.Src)...)
		return
	case schedule.RecvReduce:
		reduce(part(step.Dst), step.Final, s.words, part(step.Src))
	default:
		copy(part(step.Dst), s.words)
	}
	s.words = s.words[n/wordSize:]
}

// checkResult holds the destination against the definition of the call. Then it
// spoils the caller's buffers, which no other rank may still be reading.
func (r *rank) checkResult() {
	call, shape, size := &r.calls[r.call], &r.plan.Shape, r.layout.Size()
	want := make([]uint64, len(r.buffers.dst))
	for peer := 0; peer < shape.Kind.Terms(r.id, size) && shape.HasDst(r.id); peer++ {
		if shape.HasSrc(peer) {
			from, to := call.shapeOf(peer).SrcFor(r.id), shape.DstFor(peer)
			for at := 0; at < to.Len; at += wordSize {
				want[(to.Off+at)/wordSize] += input(r.call, peer, from.Off+at).sum
			}
		}
	}
	for i, got := range r.buffers.dst {
		first, seen := r.proof.results[[2]int{r.call, i}]
		switch {
		case got.sum != want[i]:
			r.fail("has a wrong element %d", i)
		case shape.Kind.Reduces() && got.divided != 1:
			r.fail("would divide element %d of an average %d times", i, got.divided)
		case shape.Kind == schedule.AllReduce && seen && got != first:
			r.fail("has other bits in element %d than another rank", i)
		}
		r.proof.results[[2]int{r.call, i}] = got
	}
	r.spoil(r.buffers.src)
	r.spoil(r.buffers.dst)
}
