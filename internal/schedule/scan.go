package schedule

// scan runs a prefix reduction between hosts, a slice in each round. It follows
// the order of the ranks, whichever hosts they are on.
func (p *Plan) scan() {
	if p.round == 0 {
		p.conclude(p.agree(0))
	}
	width := p.tuning.Slice / fewSlices
	src := span(Src, 0, p.Len).cut(p.round*width, (p.round+1)*width)
	p.finished = (p.round+1)*width >= p.Len
	if p.Algorithm == ScanDoubling && src.Len > 0 {
		p.scanDoubling(src)
		return
	}
	for at := 0; at < src.Len; at += p.tuning.Segment {
		p.scanChain(src.cut(at, at+p.tuning.Segment))
	}
}

// scanChain passes a segment from each rank to the next.
func (p *Plan) scanChain(src Span) {
	before, through := p.scratch(src.Len), p.scratch(src.Len)
	var ready Range
	if p.rank == 0 {
		ready = p.copy(through, src, Range{})
	} else {
		ready = p.combine(through, before, src, p.recv(p.rank-1, before, Range{}))
	}
	if p.rank+1 < p.size {
		p.send(p.rank+1, through, ready)
	}
	p.finishScan(src, before, through)
}

// scanDoubling has each rank hear from those 1, 2, 4 and so on places before it.
func (p *Plan) scanDoubling(src Span) {
	before, through, incoming := p.scratch(src.Len), p.scratch(src.Len), p.scratch(src.Len)
	ready := p.copy(through, src, Range{})
	for distance := 1; distance < p.size; distance *= 2 {
		first := p.mark()
		if p.rank+distance < p.size {
			p.send(p.rank+distance, through, ready)
		}
		if p.rank < distance {
			continue
		}
		p.recv(p.rank-distance, incoming, ready)
		exchanged := p.since(first)
		if p.Kind == ExScan && distance == 1 {
			p.copy(before, incoming, exchanged)
		} else if p.Kind == ExScan {
			p.combine(before, incoming, before, exchanged)
		}
		ready = p.combine(through, incoming, through, exchanged)
	}
	p.finishScan(src, before, through)
}

func (p *Plan) combine(dst, left, right Span, after Range) Range {
	operands := p.reduce(dst, 2, false, after)
	operands[0], operands[1] = left, right
	return p.since(p.mark() - 1)
}

// finishScan delivers the reduction over the ranks before this one, or that which includes it.
func (p *Plan) finishScan(src, before, through Span) {
	if p.Kind == ExScan {
		through = before
	}
	if p.HasDst(p.rank) {
		p.reduce(src.of(Dst, 0), 1, true, Range{})[0] = through
	}
}
