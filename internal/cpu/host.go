package cpu

import (
	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/cpu/reduce"
	"github.com/clusterenv/sdk/internal/transport/shm"
)

// withinHost runs a collective among the ranks of this host.
func (e *Engine) withinHost(a *Args, block int) error {
	ranks := e.group.Size
	switch {
	case block*blocksOffered(a.Kind, ranks) <= e.tuning.Short:
		return e.inOneStep(a, block)
	case (a.Kind == wire.AllReduce || a.Kind == wire.Reduce) && block*ranks > e.tuning.Whole && ranks > 2:
		// For a pair, to reduce everything reads no more of the other's memory than to collect a share.
		return e.reduceByShares(a, false)
	}
	return e.offerAndTake(a, block)
}

// blocksOffered returns whether a source is one block for all ranks, or a block for each.
func blocksOffered(kind wire.CallKind, ranks int) int {
	if kind == wire.AllToAll || kind == wire.ReduceScatter || kind == wire.Scatter {
		return ranks
	}
	return 1
}

// inOneStep is offerAndTake for sources so short that only the time spent around
// the wait counts. Each rank posts the whole of its own.
func (e *Engine) inOneStep(a *Args, block int) error {
	g := e.group
	length, at := block*blocksOffered(a.Kind, g.Size), 0 // of an offer, and of this rank's part in it
	if length > block {
		at = block * g.Self
	}
	inTrays := g.Size == 2 && length > shm.InlineSize
	var err error
	if inTrays {
		copy(g.Tray(1-g.Self), a.Src)
		err = e.stepWithTrays()
	} else {
		copy(g.Out().Data(length), a.Src)
		err = e.stepAndClaim(len(a.Src))
	}
	if err != nil || len(a.Dst) == 0 {
		return err
	}
	// A rank's own offer is read from its source: a peer may have taken the copy's cache lines.
	offerOf := func(member int) []byte {
		switch {
		case member == g.Self:
			return a.Src[at:]
		case inTrays:
			return g.Tray(member)[at:length]
		}
		return g.In(member).Data(length)[at:]
	}
	switch {
	case a.Kind.Reduces():
		for member := range e.operands {
			e.operands[member] = offerOf(member)
		}
		e.reduceOperands(a.Dst, e.divisor, false)
	case a.Kind == wire.Broadcast || a.Kind == wire.Scatter:
		copy(a.Dst, offerOf(a.Root))
	default:
		for member := range g.Size {
			copy(a.Dst[member*block:][:block], offerOf(member))
		}
	}
	return nil
}

// offerAndTake is every collective in which a rank offers its source and takes
// from the others' offers. They move by tray or mailbox a window of columns
// at a time, unless they are lent.
func (e *Engine) offerAndTake(a *Args, block int) error {
	g := e.group
	w := window{blocks: blocksOffered(a.Kind, g.Size), block: block}
	staged := e.lendOffer(a)&stagesSrc != 0
	widest := e.tuning.Window &^ 7
	if e.inTrays(w) {
		widest = e.tuning.piece(g.Size)
	}

	for ; w.at == 0 || w.at < block; w.at += widest {
		if w.width = min(widest, block-w.at); staged {
			e.stage(a, w)
		}
		err := e.stepWithTrays()
		if err == nil && w.at == 0 {
			if err = e.borrow(); err == nil && e.terms&stagesSrc == 0 {
				return e.takeLent(a, w)
			}
		}
		if err != nil {
			return err
		}
		e.take(a, w)
	}
	return e.repay()
}

// lendOffer lends a's source if it can, and returns the terms.
func (e *Engine) lendOffer(a *Args) uint32 {
	if e.group.Size == 1 || e.rank == a.Root && (a.Kind == wire.Reduce || a.Kind == wire.Gather) {
		return e.lend(nil, nil) // no peer wants it
	}
	if len(a.Dst) == len(a.Src) && overlap(a.Dst, a.Src) {
		e.group.Out().Flags = stagesSrc // it is overwritten while peers would be reading it
		return stagesSrc
	}
	return e.lend(nil, a.Src)
}

// takeLent takes the whole result when no offer is staged, and so needs no steps in between.
func (e *Engine) takeLent(a *Args, w window) error {
	for w.at = 0; w.at < w.block; w.at += e.tuning.Round {
		w.width = min(e.tuning.Round, w.block-w.at)
		if err := e.carryOn(); err != nil {
			return err
		}
		e.take(a, w)
	}
	return e.repay()
}

// A window is the same columns of each block of an offer.
type window struct {
	at, width     int
	blocks, block int
}

// offset returns where rank's part of w begins in a source of length bytes.
func (w window) offset(rank, length int) int {
	if length > w.block {
		return rank*w.block + w.at
	}
	return w.at
}

// inTrays reports whether each piece of w has one reader, and so goes by tray and not by mailbox.
func (e *Engine) inTrays(w window) bool { return w.blocks > 1 || e.group.Size == 2 }

// stage copies the part of a's source that peers need to where they look for it.
func (e *Engine) stage(a *Args, w window) {
	post := reduce.Copy
	if a.Kind.Rooted() && w.block >= e.tuning.OneWay {
		post = reduce.CopyStream
	}
	if !e.inTrays(w) {
		post(e.group.Out().Slot[:w.width], a.Src[w.at:])
		return
	}
	for member, rank := range e.local {
		if rank != e.rank {
			post(e.group.Tray(member)[:w.width], a.Src[w.offset(rank, len(a.Src)):])
		}
	}
}

// offerOf returns a window of what member offers this rank, whose own source is src.
func (e *Engine) offerOf(member int, src []byte, w window) []byte {
	g := e.group
	if member != g.Self {
		src = e.loans[member].src
	}
	switch {
	case src != nil:
		return src[w.offset(e.rank, len(src)):][:w.width]
	case e.inTrays(w):
		return g.Tray(member)[:w.width]
	}
	return g.In(member).Slot[:w.width]
}

// take writes one window of the result.
func (e *Engine) take(a *Args, w window) {
	switch {
	case len(a.Dst) == 0:
	case a.Kind.Reduces():
		for member := range e.operands {
			e.operands[member] = e.offerOf(member, a.Src, w)
		}
		dst := a.Dst[w.at:][:w.width]
		// Streaming treats an unaligned start apart, which could give the ranks different NaNs.
		e.reduceOperands(dst, e.divisor, e.streaming && address(dst)%64 == 0)
	case a.Kind == wire.Broadcast || a.Kind == wire.Scatter:
		e.deliver(a.Dst[w.at:][:w.width], e.offerOf(a.Root, a.Src, w))
	default:
		// Its own block first, which is still in the cache; then each rank starts with another peer.
		for i := range e.local {
			member := (e.group.Self + i) % len(e.local)
			e.deliver(a.Dst[e.local[member]*w.block+w.at:][:w.width], e.offerOf(member, a.Src, w))
		}
	}
}

// reduceOperands folds e.operands in rank order, so that every rank gets the same bits.
func (e *Engine) reduceOperands(dst []byte, divisor int, streaming bool) {
	if streaming {
		e.reducer.ReduceStream(dst, e.operands, divisor)
	} else {
		e.reducer.Reduce(dst, e.operands, divisor)
	}
	e.operands[e.group.Self] = nil // let go of the caller's buffer
}
