package schedule

// Every call between hosts begins with the same exchange of frames, whatever its
// kind and size. So ranks that disagree always meet, and none finishes the call.

// eager runs a small collective as the data of those frames. Any kind is a
// reduction: a rank contributes zeros for whatever is not its to give.
func (p *Plan) eager() {
	total := p.Total(p.size)
	result := p.conclude(p.agree(total))
	if p.HasDst(p.rank) {
		if p.Kind.SplitsSrc() {
			own := p.SrcFor(p.rank)
			result = result.cut(own.Off, own.Off+own.Len)
		}
		p.copy(span(Dst, 0, result.Len), result, Range{})
	}
	p.finished = true
}

func (p *Plan) contribute(data Span) {
	if !p.HasSrc(p.rank) || p.Kind.SplitsDst() {
		p.move(Zero, 0, data, Span{}, Range{})
	}
	if data.Len > 0 && p.HasSrc(p.rank) {
		if p.Kind.SplitsDst() {
			own := p.DstFor(p.rank)
			data = data.cut(own.Off, own.Off+own.Len)
		}
		p.copy(data, span(Src, 0, data.Len), Range{})
	}
}

// agree reduces all ranks' frames, which have length bytes of data, on the first
// rank of each host. It returns that rank's frame, for conclude.
func (p *Plan) agree(length int) Span {
	frame := span(Scratch, 0, FrameHeader+length)
	if p.member == 0 {
		frame = p.scratch(frame.Len)
	}
	data := frame.cut(FrameHeader, frame.Len)
	if len(p.members) == 1 {
		p.contribute(data)
	} else {
		p.contribute(span(OutSlot, 0, length))
		p.barrier()
	}
	if p.member > 0 {
		return frame
	}
	if len(p.members) > 1 && length > 0 {
		operands := p.reduce(data, len(p.members), false, Range{})
		for member := range operands {
			operands[member] = span(InSlot, 0, length).of(InSlot, member)
		}
	}
	p.add(Sign, Range{}).Dst = frame
	stride := roundUp(frame.Len, cacheLine)
	p.mergeFrames(0, p.hosts, frame, p.scratch(p.radix*stride), stride)
	return frame
}

// mergeFrames is recursive doubling for any radix and any number of hosts. It
// divides the hosts from lo up to hi into groups that differ by at most one host.
// Each group merges its own frames, and then each host hears from one of every
// other group. All merge the same frames in the same order, and get the same bits.
func (p *Plan) mergeFrames(lo, hi int, frame, incoming Span, stride int) {
	groups := min(p.radix, hi-lo)
	if groups == 1 {
		return
	}
	start := func(group int) int { return lo + (hi-lo)*group/groups }
	leader := func(host int) int { return int(p.layout.Members(host)[0]) }
	frameOf := func(group int) Span { return incoming.cut(group*stride, group*stride+frame.Len) }
	own := 0
	for start(own+1) <= p.host {
		own++
	}
	p.mergeFrames(start(own), start(own+1), frame, incoming, stride)

	first, index := p.mark(), p.host-start(own)
	after := p.since(first - 1)
	for i := 1; i < groups; i++ {
		group := wrap(own+i, groups)
		for host := start(group) + index; host < start(group+1); host += start(own+1) - start(own) {
			p.send(leader(host), frame, after)
		}
	}
	for i := 1; i < groups; i++ {
		group := wrap(own-i, groups)
		p.move(RecvFrame, leader(start(group)+index%(start(group+1)-start(group))), frameOf(group), Span{}, after)
	}
	operands := p.reduce(frame, groups, hi-lo == p.hosts, p.since(first))
	for group := range operands {
		operands[group] = frameOf(group)
	}
	operands[own], p.last().Op = frame, Merge
}

// conclude passes the merged frame to the host's other ranks, and returns its data.
func (p *Plan) conclude(frame Span) Span {
	if len(p.members) > 1 {
		if p.member == 0 {
			p.copy(span(OutSlot, 0, frame.Len), frame, Range{})
		}
		p.add(Barrier, Range{})
		frame = span(InSlot, 0, frame.Len)
	}
	p.add(Verify, Range{}).Src = frame
	return frame.cut(FrameHeader, frame.Len)
}
