package schedule

// batchTurns is how many turns are under way at once. A turn has two partners.
const batchTurns = 16

// A unit is the steps that move one segment of each block of a turn.
type unit struct {
	steps Range
	bytes int
}

// temporary reports whether a rank cannot keep a connection to every other.
func (p *Plan) temporary() bool { return p.size-p.layout.smallest > p.tuning.MaxPeers }

// pairwise sends each block straight to its rank, so each byte is sent once. In
// turn t a rank exchanges with those t places before and after it. A batch of
// turns advances together, a segment of each block at a time.
//
// Unless connections are temporary, the data does not wait for the agreement.
func (p *Plan) pairwise() {
	if p.round == 0 {
		if p.conclude(p.agree(0)); p.temporary() {
			return
		}
	}
	if p.Kind != AllToAll && p.rank != p.Root {
		out, in := p.Transfer(p.rank, p.Root)
		p.exchange(p.Root, out, in, Range{})
		p.release()
		p.finished = true
		return
	}

	end, longest := min(p.turn+batchTurns, p.size/2+1), 1
	for turn := p.turn; turn < end; turn++ {
		for _, peer := range [...]int{wrap(p.rank+turn, p.size), wrap(p.rank-turn, p.size)} {
			out, in := p.Transfer(p.rank, peer)
			longest = max(longest, out.Len, in.Len)
		}
	}
	p.window = p.window[:0]
	var retired Range
	// The links drain at the end of a round, so rounds are long unless what they send must be saved first.
	oldest, inFlight, moved, most := 0, 0, 0, 16*p.tuning.Slice
	if p.InPlace && p.Kind == AllToAll {
		most = p.tuning.Slice
	}
	for ; p.column < longest && moved < most; p.column += p.tuning.Segment {
		for turn := p.turn; turn < end; turn++ {
			for ; oldest < len(p.window)-1 && inFlight > p.tuning.InFlight/len(p.members); oldest++ {
				retired, inFlight = p.window[oldest].steps, inFlight-p.window[oldest].bytes
			}
			if u := p.unit(turn, retired); u.bytes > 0 {
				p.window, inFlight, moved = append(p.window, u), inFlight+u.bytes, moved+u.bytes
			}
		}
	}
	if p.column >= longest {
		p.release()
		p.turn, p.column, p.finished = end, 0, end > p.size/2
	}
}

// unit adds the steps of a turn for the segment at p.column.
func (p *Plan) unit(turn int, after Range) unit {
	first, bytes := p.mark(), 0
	for i, peer := range [...]int{wrap(p.rank+turn, p.size), wrap(p.rank-turn, p.size)} {
		if i == 1 && 2*turn%p.size == 0 { // the two partners are the same
			break
		}
		out, in := p.Transfer(p.rank, peer)
		out, in = out.cut(p.column, p.column+p.tuning.Segment), in.cut(p.column, p.column+p.tuning.Segment)
		if peer == p.rank {
			p.deliver(in, out)
			continue
		}
		ready := after
		if p.InPlace && p.Kind == AllToAll {
			saved := p.scratch(out.Len)
			out, ready = saved, p.copy(saved, out, after)
		}
		if p.column == 0 && p.Kind == AllToAll && p.link(peer) != Kept {
			// A word in place of an empty block keeps ranks in step. Otherwise all could dial one slow rank at once.
			if out.Len == 0 {
				out = p.scratch(wordSize)
				ready = p.move(Zero, 0, out, Span{}, ready)
			}
			if in.Len == 0 {
				in = p.scratch(wordSize)
			}
		}
		p.exchange(peer, out, in, ready)
		bytes += max(out.Len, in.Len)
	}
	return unit{p.since(first), bytes}
}

func (p *Plan) exchange(peer int, out, in Span, after Range) {
	first := p.mark()
	p.send(peer, out, after)
	p.recv(peer, in, after)
	for i := first; i < p.mark(); i++ {
		p.Steps[i].Link = p.link(peer)
	}
}

// link returns the connection for a direct transfer. The root dials, since all others would dial it at once.
func (p *Plan) link(peer int) Link {
	switch {
	case !p.temporary() || p.layout.HostOf(peer) == p.host:
		return Kept
	case p.Kind == AllToAll && p.rank < peer, p.Kind != AllToAll && p.rank == p.Root:
		return Dialed
	}
	return Accepted
}

func (p *Plan) release() {
	if p.temporary() {
		p.add(Release, p.since(0))
	}
}

// bruck is an all-to-all of short blocks in log2(size) exchanges. A block that
// has d places to go takes one hop for each bit of d.
func (p *Plan) bruck() {
	p.conclude(p.agree(0))
	n, block := p.size, p.Len
	held, out, in := p.scratch(n*block), p.scratch(n/2*block), p.scratch(n/2*block)
	blocks := func(s Span, lo, hi int) Span { return s.cut(lo*block, hi*block) }
	src := span(Src, 0, n*block)
	p.copy(blocks(held, 0, n-p.rank), blocks(src, p.rank, n), Range{})
	p.copy(blocks(held, n-p.rank, n), blocks(src, 0, p.rank), Range{})
	for bit := 1; bit < n && block > 0; bit *= 2 {
		length := 0
		for lo := bit; lo < n; lo += 2 * bit {
			run := blocks(held, lo, lo+bit)
			p.copy(out.cut(length, length+run.Len), run, Range{})
			length += run.Len
		}
		first := p.mark()
		p.send(wrap(p.rank+bit, n), out.cut(0, length), Range{first - 1, first})
		p.recv(wrap(p.rank-bit, n), in.cut(0, length), Range{first - 1, first})
		exchanged := p.since(first)
		for lo, at := bit, 0; lo < n; lo, at = lo+2*bit, at+bit*block {
			run := blocks(held, lo, lo+bit)
			p.copy(run, in.cut(at, at+run.Len), exchanged)
		}
	}
	for distance := range n {
		p.copy(p.DstFor(wrap(p.rank-distance, n)), blocks(held, distance, distance+1), Range{})
	}
	p.finished = true
}
