package schedule

// windows runs any collective on one host. Each rank posts its source a window
// at a time, unless it exports it, and takes what it needs from the others. A
// window is the same range of every block.
func (p *Plan) windows() {
	width := p.tuning.Window &^ (wordSize - 1)
	if p.inPairs() {
		width = p.tuning.PingPongSize(p.size)
	}
	if p.round > 0 && p.Announced.CopySrc == 0 { // no barrier is needed between windows
		width = p.tuning.Slice
	}
	at := p.round * width
	if p.round > 0 {
		p.take(at-width, at)
	}
	p.finished = p.round > 0 && at >= p.Announced.Longest
	switch {
	case p.finished && p.Announced.exports(): // exporters wait until their buffers have been read
		p.barrier()
	case p.size > 1 && !p.finished && (p.round == 0 || p.Announced.CopySrc != 0):
		p.post(at, at+width)
		p.add(Swap, Range{})
	}
}

// lockstep returns Round.Lockstep. More streams of data at once than these only evict each other (heap, crowded).
func (p *Plan) lockstep() int {
	switch {
	case p.hosts > 1:
		return 0
	case p.size == 2:
		return 3
	case p.Algorithm == Shares && p.Len >= p.tuning.Stream:
		return 2
	}
	return 0
}

// inPairs reports whether each part of a window has one reader, and so goes by PingPong and not by slot.
func (p *Plan) inPairs() bool { return p.Kind.SplitsSrc() || p.size == 2 }

// post copies a window of the source to where the other ranks look for it.
func (p *Plan) post(lo, hi int) {
	if !has(p.Announced.CopySrc, p.member) {
		return
	}
	add := func(to Buffer, peer int, src Span) {
		if p.copy(span(to, 0, src.Len).of(to, peer), src, Range{}); src.Len >= p.tuning.OneWay {
			p.last().OneWay = p.Kind.FromRoot() || p.Kind.ToRoot()
		}
	}
	if !p.inPairs() {
		add(OutSlot, 0, span(Src, 0, p.Len).cut(lo, hi))
		return
	}
	for peer := range p.size {
		if peer != p.rank && p.HasDst(peer) {
			add(PingPong, peer, p.SrcFor(peer).cut(lo, hi))
		}
	}
}

// posted returns where this rank finds length bytes from peer, at lo in the block that is meant for it.
func (p *Plan) posted(peer, lo, length int) Span {
	switch {
	case peer == p.rank:
		return span(Src, p.SrcFor(p.rank).Off+lo, length)
	case has(p.Announced.ExportSrc, peer):
		return span(Src, p.SrcFor(p.rank).Off+lo, length).of(PeerSrc, peer)
	case p.inPairs():
		return span(PingPong, 0, length).of(PingPong, peer)
	}
	return span(InSlot, 0, length).of(InSlot, peer)
}

// take writes one window of the result.
func (p *Plan) take(lo, hi int) {
	if !p.HasDst(p.rank) {
		return
	}
	if !p.Kind.Reduces() {
		// Its own block first, which is still in the cache; then each rank starts with another peer.
		for i := range p.size {
			if peer := wrap(p.rank+i, p.size); p.HasSrc(peer) {
				dst := p.DstFor(peer).cut(lo, hi)
				p.deliver(dst, p.posted(peer, lo, dst.Len))
			}
		}
		return
	}
	if dst := span(Dst, 0, p.Len).cut(lo, hi); dst.Len > 0 {
		operands := p.reduce(dst, p.Kind.Terms(p.rank, p.size), true, Range{})
		for peer := range operands { // in rank order, so that every rank gets the same bits
			operands[peer] = p.posted(peer, lo, dst.Len)
		}
		p.last().Stream = p.streams
	}
}

// Terms returns how many ranks, from the first on, contribute to the reduction that rank gets.
func (k Kind) Terms(rank, size int) int {
	switch k {
	case Scan:
		return rank + 1
	case ExScan:
		return rank
	}
	return size
}

// shares runs a large reduction on one host. Each rank reduces one share of every
// segment, from all sources in one pass, and collects the other shares.
//
// One barrier serves both halves: a rank's PingPong buffers hold its part of the
// peers' shares of one segment, and its slot holds its result for the segment before.
func (p *Plan) shares() {
	width := p.tuning.PingPongSize(p.size) * p.size
	segments := ceilDiv(p.Len, width)
	shareOf := func(segment, member int) Span {
		whole := span(Dst, 0, p.Len).cut(segment*width, (segment+1)*width)
		return whole.cut(share(whole.Len, p.size, member, cacheLine))
	}
	if p.round >= 1 {
		p.reduceShare(shareOf(p.round-1, p.rank))
	}
	for i := 1; i < p.size; i++ {
		peer := wrap(p.rank+i, p.size)
		if p.round >= 2 && p.HasDst(p.rank) {
			p.collectShare(shareOf(p.round-2, peer), peer)
		}
		if has(p.Announced.CopySrc, p.member) {
			part := shareOf(p.round, peer)
			p.copy(span(PingPong, 0, part.Len).of(PingPong, peer), part.of(Src, 0), Range{})
		}
	}
	switch p.finished = p.round > segments; {
	case p.round < segments:
		p.add(Swap, Range{})
	case !p.finished || p.Announced.exports():
		p.add(Barrier, Range{})
	}
}

func (p *Plan) collectShare(dst Span, peer int) {
	if has(p.Announced.ExportDst, peer) {
		p.deliver(dst, dst.of(PeerDst, peer))
	} else {
		p.deliver(dst, span(InSlot, 0, dst.Len).of(InSlot, peer))
	}
}

func (p *Plan) reduceShare(dst Span) {
	if dst.Len == 0 {
		return
	}
	result := dst
	if !has(p.Announced.ExportDst, p.member) {
		result = span(OutSlot, 0, dst.Len)
	}
	operands := p.reduce(result, p.size, true, Range{})
	for peer := range operands {
		switch {
		case peer == p.rank:
			operands[peer] = dst.of(Src, 0)
		case has(p.Announced.ExportSrc, peer):
			operands[peer] = dst.of(PeerSrc, peer)
		default:
			operands[peer] = span(PingPong, 0, dst.Len).of(PingPong, peer)
		}
	}
	if result != dst && p.HasDst(p.rank) {
		p.deliver(dst, result)
	}
}
