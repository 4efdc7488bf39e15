package cpu

import (
	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/cpu/reduce"
)

// acrossHosts runs a collective in two levels, so that each byte crosses the
// network once for a host and not once for each of its ranks.
func (e *Engine) acrossHosts(a *Args, block int) error {
	blocks := e.size
	if a.Kind == wire.AllReduce || a.Kind == wire.Reduce || a.Kind == wire.Broadcast {
		blocks = 1
	}
	if a.Kind != wire.AllToAll && blocks*block <= e.smallLimit(a.Kind) {
		return e.acrossSmall(a, blocks*block)
	}
	if _, err := e.agree(0); err != nil {
		return err
	}
	if a.Kind == wire.AllToAll {
		return e.allToAll(a, block)
	}
	if a.Kind.Reduces() && e.scratch == nil {
		e.scratch = make([]byte, e.tuning.Segment)
	}
	width := e.tuning.Round / blocks &^ 7
	for at := 0; at < block; at += width {
		r := round{at: at, width: min(width, block-at), blocks: blocks, block: block}
		r.lanes = max(1, min(e.maxLanes, r.width*blocks/e.tuning.Lane))
		if err := e.runRound(a, r); err != nil {
			return err
		}
	}
	return nil
}

// smallLimit returns the most data that rides along with the signature.
// Doubling sends all of it in every step, which only an AllReduce between two
// hosts gets for nothing.
func (e *Engine) smallLimit(kind wire.CallKind) int {
	if kind == wire.AllReduce && e.size == 2 {
		return e.tuning.Small
	}
	return e.tuning.Small / 4
}

// acrossSmall runs any collective as one small reduction: a rank contributes
// zeros for whatever is not its to give.
func (e *Engine) acrossSmall(a *Args, total int) error {
	own := e.contribution(total)
	if len(a.Src) < total {
		clear(own)
		own = own[e.rank*len(a.Src):]
	}
	reduce.Copy(own[:len(a.Src)], a.Src)
	result, err := e.agree(total)
	if err != nil {
		return err
	}
	if len(a.Dst) < total {
		result = result[e.rank*len(a.Dst):]
	}
	reduce.Copy(a.Dst, result[:len(a.Dst)])
	return nil
}

// A round moves the same columns of every block across the hosts, by way of
// each host's board. The columns are divided into lanes. Lane i has a region of
// the board, with the blocks in the order of the hosts, and is carried by the
// i'th rank of each host, so that a host's traffic has several connections and CPUs.
type round struct {
	at, width     int
	blocks, block int
	lanes         int
}

// region returns lane's part of board, and its columns.
func (r round) region(board []byte, lane int) (region []byte, at, width int) {
	lo, hi := share(r.width, r.lanes, lane)
	return board[lo*r.blocks : hi*r.blocks], r.at + lo, hi - lo
}

// cells calls move for each piece of buf in this round, with its place on board.
// Buf holds every block, this rank's own, or none.
func (e *Engine) cells(r round, board, buf []byte, move func(cell, piece []byte)) {
	for lane := range r.lanes {
		region, at, width := r.region(board, lane)
		for i := range len(buf) / r.block {
			position := 0
			if len(buf) > r.block {
				position = int(e.position[i])
			} else if r.blocks > 1 {
				position = int(e.position[e.rank])
			}
			move(region[position*width:][:width], buf[i*r.block+at:][:width])
		}
	}
}

func (e *Engine) runRound(a *Args, r round) error {
	g := e.group
	board := g.Board[:r.width*r.blocks]
	if g.Size == 1 && r.blocks == 1 { // the caller's buffers serve as the board
		dst, src := board, board
		if a.Dst != nil {
			dst = a.Dst[r.at:][:r.width]
		}
		if a.Src != nil {
			src = a.Src[r.at:][:r.width]
		}
		return e.carry(a, dst, src, r.width)
	}

	if err := e.load(a, r, board); err != nil {
		return err
	}
	if g.Self < r.lanes {
		region, _, width := r.region(board, g.Self)
		if err := e.carry(a, region, region, width); err != nil {
			return err
		}
	}
	if err := e.step(); err != nil {
		return err
	}
	e.cells(r, board, a.Dst, func(cell, piece []byte) { e.deliver(piece, cell) })
	if r.at+r.width < r.block {
		return e.step() // the board is free again
	}
	return nil
}

// load puts this host's part of a round on the board.
func (e *Engine) load(a *Args, r round, board []byte) error {
	if !a.Kind.Reduces() || e.group.Size == 1 {
		e.cells(r, board, a.Src, reduce.Copy)
		return e.step()
	}
	src := a.Src[r.at:][:r.width]
	if r.blocks > 1 {
		if len(e.packed) < len(board) {
			e.packed = make([]byte, len(board))
		}
		src = e.packed[:len(board)]
		e.cells(r, src, a.Src, reduce.Copy)
	}
	return e.reduceByShares(&Args{Dst: board, Src: src}, true)
}

// allToAll sends each block straight to its rank, since no two ranks want the same bytes.
func (e *Engine) allToAll(a *Args, block int) error {
	if err := e.offerAndTake(a, block); err != nil || block == 0 {
		return err
	}
	// In turn t the ranks whose numbers add up to t pair off.
	for turn := range e.size {
		partner := (turn - e.rank + e.size) % e.size
		if int(e.hostOf[partner]) == e.host {
			continue
		}
		for at := 0; at < block; at += e.tuning.Round {
			width := min(e.tuning.Round, block-at)
			dst, src := a.Dst[partner*block+at:][:width], a.Src[partner*block+at:][:width]
			if overlap(dst, src) {
				src = append(e.packed[:0], src...)
				e.packed = src[:cap(src)]
			}
			if err := e.relayBetween(partner, partner, append(e.legs, leg{buf: src, out: true}, leg{buf: dst, in: true})); err != nil {
				return err
			}
		}
	}
	return nil
}
