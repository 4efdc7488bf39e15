package control

import (
	"fmt"
	"slices"
	"time"

	"github.com/clusterenv/sdk/internal/control/wire"
)

// A Recv cannot end before its Send begins, so recvStall only keeps short waits
// quiet. A Send may end by filling buffers: it must have stood still for sendStall.
const (
	recvStall = 250 * time.Millisecond
	sendStall = 2 * time.Second
)

// A waiter is a rank that is asleep in Send or Recv.
type waiter struct {
	rank    int
	sending bool
	message uint64 // its number among those to or from the peer
}

// unmatched reports whether the peer, whose status toward the waiter is s, has yet to begin its side.
func (v waiter) unmatched(s wire.Status) bool {
	if v.sending {
		return s.Received < v.message
	}
	return s.Sent < v.message
}

// A waitChain lists ranks that each wait for the next, which had not begun its
// side when it added itself. A rank that finds itself in a chain that it is sent,
// in the wait that it is still in, has found a cycle (Chandy, Misra and Haas).
type waitChain []waiter

// priority decides which of several chains a rank passes on. In an order unrelated
// to the ranks', n waiting ranks send O(n log n) chains in all.
func (c waitChain) priority() uint32 { return uint32(c[0].rank) * 2654435761 }

func (c waitChain) encode() (e wire.Encoder) {
	for _, v := range c {
		e = e.Int(v.rank).Bool(v.sending).Uint(v.message)
	}
	return e
}

func decodeWaitChain(body []byte, size int) (c waitChain, err error) {
	d := wire.NewDecoder(body)
	for d.More() {
		c = append(c, waiter{d.Below(size), d.Bool(), d.Uint()})
	}
	return c, d.Err()
}

// Diagnose fails the world, and returns its fault, if call can never end: a rank
// that it needs has closed, has refused the call, or waits in turn for this one.
// The caller's status must show what it is blocked in, and it has made no progress for waited.
func (w *World) Diagnose(call wire.Call, waited time.Duration) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	var fault *wire.Fault
	switch blocked := w.statusFor(w.Rank()).Blocked; {
	case blocked.Kind.Collective():
		fault = w.diagnoseCollectiveLocked(call, blocked.Seq)
	case blocked.Kind != wire.NoCall:
		fault = w.diagnoseMessageLocked(call, int(blocked.Root), waited)
	}
	if fault == nil {
		return nil
	}
	return w.failLocked(fault)
}

func (w *World) diagnoseCollectiveLocked(call wire.Call, seq uint64) *wire.Fault {
	for rank, p := range w.peers {
		switch {
		case p.status.HasRefused(seq):
			return w.mismatch(call, rank, fmt.Sprintf("passed invalid arguments to %v", p.status.Refused))
		case p.departed() && p.status.Entered < seq:
			return w.closedEarly(rank, call.String())
		}
	}
	return nil
}

func (w *World) diagnoseMessageLocked(call wire.Call, rank int, waited time.Duration) *wire.Fault {
	p, s := w.peerLocked(rank), w.statusFor(rank)
	own, stall := waiter{w.Rank(), false, s.Received}, recvStall
	if s.Blocked.Kind == wire.Send {
		own, stall = waiter{w.Rank(), true, s.Sent}, sendStall
	}
	switch theirs := p.status.Blocked; {
	case p.departed() && (own.sending || own.unmatched(p.status)):
		return w.closedEarly(rank, call.String())
	case waited < stall:
		return nil
	case own.unmatched(p.status) && theirs.Kind.Collective() && theirs.Seq > s.Entered:
		// That stays true however old the heartbeat is, since only this rank can end it.
		return w.mismatch(call, rank, fmt.Sprintf("waits for it in %v", theirs))
	}
	return w.extendChainLocked(own, rank)
}

// extendChainLocked returns the cycle that own is in, if the chains that have come
// show one. Otherwise it adds own to one of them, and sends that to the awaited rank.
func (w *World) extendChainLocked(own waiter, awaited int) *wire.Fault {
	var best waitChain
	for rank, p := range w.peers {
		chain := p.chain
		if len(chain) == 0 || !chain[len(chain)-1].unmatched(w.statusFor(rank)) {
			p.chain = nil
			continue
		}
		if i := slices.IndexFunc(chain, func(v waiter) bool { return v.rank == own.rank }); i >= 0 && i+1 < len(chain) {
			if chain[i] == own && chain[i+1].rank == awaited {
				return w.cycle(chain[i:])
			}
			chain = chain[i+1:] // this rank was in an earlier wait
		}
		if chain.priority() > (waitChain{own}).priority() && (best == nil || chain.outranks(best)) {
			best = chain
		}
	}
	p := w.peerLocked(awaited)
	if n := len(best); len(p.sentChain) != n+1 || p.sentChain[n] != own || !slices.Equal(p.sentChain[:n], best) {
		if chain := append(slices.Clone(best), own); w.sendToLocked(awaited, wire.FrameWaitChain, chain.encode()) {
			p.sentChain = chain
		}
	}
	return nil
}

// outranks prefers the longer of two chains from one rank: it is the one that has been round a cycle.
func (c waitChain) outranks(other waitChain) bool {
	return c.priority() > other.priority() || c.priority() == other.priority() && len(c) > len(other)
}

func (w *World) cycle(cycle waitChain) *wire.Fault {
	// Start at the lowest rank, so that the words are the same whoever finds it.
	lowest := slices.Index(cycle, slices.MinFunc(cycle, func(a, b waiter) int { return a.rank - b.rank }))
	cycle = slices.Concat(cycle[lowest:], cycle[:lowest])
	claim := func(i int) wire.Claim {
		format := "waits in Recv from rank %d"
		if cycle[i].sending {
			format = "waits in Send to rank %d"
		}
		return w.Claim(cycle[i].rank, fmt.Sprintf(format, cycle[(i+1)%len(cycle)].rank))
	}
	fault := &wire.Fault{Kind: wire.Mismatch, Who: claim(0), Other: claim(1), Remedy: "use SendRecv, or let one of them make its calls in the other order"}
	for _, v := range cycle {
		fault.Ranks = append(fault.Ranks, v.rank)
	}
	return fault
}

// Mismatch fails the world because rank does what theirs says, which does not fit this rank's call.
func (w *World) Mismatch(call wire.Call, rank int, theirs string) *wire.Fault {
	return w.Fail(w.mismatch(call, rank, theirs))
}

func (w *World) mismatch(call wire.Call, rank int, theirs string) *wire.Fault {
	first, second := w.Claim(w.Rank(), fmt.Sprintf("called %v", call)), w.Claim(rank, theirs)
	if rank < w.Rank() {
		first, second = second, first
	}
	return &wire.Fault{Kind: wire.Mismatch, Who: first, Other: second, Remedy: "ranks must make matching calls, in the same order"}
}
