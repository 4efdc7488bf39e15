package cpu

import "github.com/clusterenv/sdk/internal/cpu/reduce"

// reduceByShares reduces a.Src over the host's ranks. Each reduces one share of
// every segment, from all sources in one pass, and collects the other shares.
//
// One step serves both halves: a rank's trays hold its part of the peers' shares
// of this segment, and its mailbox holds its result for the segment before.
// With common, dst is the same memory on all ranks, and there is nothing to
// collect. Otherwise dst may be nil, on a rank that needs no result.
func (e *Engine) reduceByShares(a *Args, common bool) error {
	g, dst, src, divisor := e.group, a.Dst, a.Src, e.divisorIf(!common)
	segment := e.tuning.piece(g.Size) * g.Size
	own := e.lend(dst, src)

	for at := 0; at < len(src)+segment; at += segment {
		length := max(0, min(segment, len(src)-at))
		for member := range g.Size {
			if lo, hi := share(length, g.Size, member); member != g.Self && own&stagesSrc != 0 && lo < hi {
				reduce.Copy(g.Tray(member)[:hi-lo], src[at+lo:at+hi])
			}
		}
		err := e.step()
		if err == nil && at == 0 {
			err = e.borrow()
		}
		if err != nil {
			return err
		}
		if length > 0 {
			g.SwapTrays()
		}
		if at > 0 && !common && dst != nil {
			e.collectShares(dst, at-segment, min(segment, len(src)-at+segment))
		}

		lo, hi := share(length, g.Size, g.Self)
		if lo == hi {
			continue
		}
		for member := range g.Size {
			switch l := &e.loans[member]; {
			case member == g.Self:
				e.operands[member] = src[at+lo : at+hi]
			case l.src != nil:
				e.operands[member] = l.src[at+lo : at+hi]
			default:
				e.operands[member] = g.Tray(member)[:hi-lo]
			}
		}
		if common || own&lendsDst != 0 {
			e.reduceOperands(dst[at+lo:at+hi], divisor, false)
			continue
		}
		result := g.Out().Slot[:hi-lo]
		e.reduceOperands(result, divisor, false)
		if dst != nil {
			e.deliver(dst[at+lo:at+hi], result)
		}
	}
	return e.repay()
}

// collectShares copies the peers' results for the segment dst[at:at+length].
func (e *Engine) collectShares(dst []byte, at, length int) {
	g := e.group
	for i := 1; i < g.Size; i++ {
		member := (g.Self + i) % g.Size
		lo, hi := share(length, g.Size, member)
		result := g.In(member).Slot[:hi-lo]
		if lentDst := e.loans[member].dst; lentDst != nil {
			result = lentDst[at+lo : at+hi]
		}
		e.deliver(dst[at+lo:at+hi], result)
	}
}
