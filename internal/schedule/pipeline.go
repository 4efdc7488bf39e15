package schedule

// A large collective has two levels, so that each byte crosses the network once
// for a host and not once for each of its ranks. A host's ranks put a slice
// together in Staging. Its rails then take it across: a rail is the ranks, one on
// each host, that are the same member, and it has its own connections and its
// own part of the slice. Then the ranks copy out what they want.

// A stage is one thing that is done to each slice.
type stage uint8

const (
	load           stage = iota // copy sources to Staging
	reduceInHost                // reduce them there
	reduceScatter               // between hosts
	allGather                   // between hosts
	throughTheTree              // to or from the root's host
	unload                      // copy results from Staging
)

var stagesOf = [Kinds][]stage{
	AllReduce:     {load, reduceInHost, reduceScatter, allGather, unload},
	RootReduce:    {load, reduceInHost, throughTheTree, unload},
	ReduceScatter: {load, reduceInHost, reduceScatter, unload},
	AllGather:     {load, allGather, unload},
	Gather:        {load, allGather, unload},
	Broadcast:     {load, throughTheTree, unload},
	Scatter:       {load, throughTheTree, unload},
}

// pipeline makes a round in which every stage works on another slice, so that the
// network is busy while the hosts copy and reduce.
//
// In halving each exchange takes two rounds, one to send and one to receive. With
// many partners one is always late, and a link would be idle while its host waited.
func (p *Plan) pipeline() {
	if p.round == 0 { // the second barrier of the agreement also ends the first load
		frame := p.agree(0)
		p.load(0)
		p.conclude(frame)
		return
	}
	stages, slice, handsOver := stagesOf[p.Kind], p.round+1, false
	for i, stage := range stages {
		rounds := 1
		if stage == reduceScatter || stage == allGather {
			rounds = p.crossingRounds()
		}
		for round := range rounds {
			if slice--; slice < 0 || slice >= p.Slices {
				continue
			}
			switch stage {
			case load:
				p.load(slice)
			case reduceInHost:
				p.reduceInHost(slice)
			case unload:
				p.unload(slice)
			default:
				p.cross(stage, round, slice)
			}
			handsOver = handsOver || stage <= reduceInHost || i == len(stages)-2 && round == rounds-1
		}
	}
	if handsOver {
		p.barrier()
	}
	p.finished = slice == p.Slices-1
}

// crossingRounds returns how many rounds a slice takes to be reduced between the hosts, or gathered.
func (p *Plan) crossingRounds() int {
	if p.Algorithm == Halving {
		return 2 * levels(p.hosts)
	}
	return 1
}

// stagedSlices returns how many slices are in Staging at once: one that is being
// reduced there, one that is being unloaded, and those on their way between.
func stagedSlices(crossingRounds int) int { return 2 + 2*crossingRounds }

// sliceByBlocks reports whether a slice has part of every block. Otherwise it is a range of the whole buffer.
func (p *Plan) sliceByBlocks() bool { return p.Kind == ReduceScatter || p.Kind.SplitsDst() }

// unstaged reports whether the caller's buffers serve in place of Staging.
func (p *Plan) unstaged() bool {
	return len(p.members) == 1 && !p.sliceByBlocks() && p.Kind != Scatter
}

// staged returns the place of a slice in Staging.
func (p *Plan) staged(slice, length int) Span {
	return span(Staging, (2*len(p.members)+slice%stagedSlices(p.crossingRounds()))*p.tuning.sliceRoom(p.size), length)
}

// input returns the place of member's source for a slice, before the host reduces it.
func (p *Plan) input(slice, member, length int) Span {
	return span(Staging, (2*member+slice%2)*p.tuning.sliceRoom(p.size), length)
}

// partOf returns a slice's part of a buffer or a block.
func (p *Plan) partOf(s Span, slice int) Span { return s.cut(share(s.Len, p.Slices, slice, cacheLine)) }

// rangeOf returns a slice that is not by blocks, as part of buffer.
func (p *Plan) rangeOf(buffer Buffer, slice int) Span {
	return p.partOf(span(buffer, 0, p.Total(p.size)), slice)
}

// eachBlock calls visit with each rank's part of a slice, and where that is in
// the slice. They lie rail by rail, and within a rail host by host. It returns the slice's length.
func (p *Plan) eachBlock(slice int, visit func(rail, rank int, part Span, at int)) (length int) {
	for rail := range p.Rails {
		for host := range p.hosts {
			members := p.layout.Members(host)
			for member := rail; member < len(members); member += p.Rails {
				part := p.partOf(p.blockOf(int(members[member])), slice)
				visit(rail, int(members[member]), part, length)
				length += part.Len
			}
		}
	}
	return length
}

func (p *Plan) load(slice int) {
	if p.unstaged() || !p.HasSrc(p.rank) || has(p.Announced.ExportSrc, p.member) {
		return
	}
	into := p.staged(slice, 0)
	if p.Kind.Reduces() && len(p.members) > 1 {
		into = p.input(slice, p.member, 0)
	}
	if p.sliceByBlocks() {
		p.eachBlock(slice, func(_, rank int, part Span, at int) {
			if p.Kind == ReduceScatter {
				p.copyInBursts(span(Staging, into.Off+at, part.Len), part, false)
			} else if rank == p.rank {
				p.copyInBursts(span(Staging, into.Off+at, part.Len), p.partOf(p.SrcFor(rank), slice), false)
			}
		})
		return
	}
	src := p.rangeOf(Src, slice)
	into.Len = src.Len
	lo, hi := 0, 0
	if p.Kind.Reduces() { // the share that this rank reduces is read from its source
		lo, hi = share(src.Len, len(p.members), p.member, cacheLine)
	}
	p.copyInBursts(into.cut(0, lo), src.cut(0, lo), false)
	p.copyInBursts(into.cut(hi, src.Len), src.cut(hi, src.Len), false)
}

// copyInBursts copies a window at a time, so that connections are served in between.
func (p *Plan) copyInBursts(dst, src Span, past bool) {
	for at, width := 0, p.tuning.Window; at < dst.Len; at += width {
		p.stream(dst.cut(at, at+width), src.cut(at, at+width), past)
	}
}

func (p *Plan) reduceInHost(slice int) {
	if len(p.members) == 1 {
		return
	}
	src := p.rangeOf(Src, slice)
	if p.sliceByBlocks() {
		src.Len = p.eachBlock(slice, func(int, int, Span, int) {})
	}
	lo, hi := share(src.Len, len(p.members), p.member, cacheLine)
	for width := p.tuning.PingPongSize(1); lo < hi; lo += width {
		end := min(lo+width, hi)
		operands := p.reduce(p.staged(slice, src.Len).cut(lo, end), len(p.members), false, Range{})
		for member := range operands {
			switch {
			case member == p.member && !p.sliceByBlocks():
				operands[member] = src.cut(lo, end)
			case has(p.Announced.ExportSrc, member):
				operands[member] = src.cut(lo, end).of(PeerSrc, member)
			default:
				operands[member] = p.input(slice, member, src.Len).cut(lo, end)
			}
		}
	}
}

func (p *Plan) unload(slice int) {
	if p.unstaged() || !p.HasDst(p.rank) {
		return
	}
	from := p.staged(slice, 0).Off
	if p.sliceByBlocks() {
		p.eachBlock(slice, func(_, rank int, part Span, at int) {
			if p.Kind != ReduceScatter {
				p.copyInBursts(part, span(Staging, from+at, part.Len), p.streams)
			} else if rank == p.rank {
				p.copyInBursts(p.partOf(p.DstFor(rank), slice), span(Staging, from+at, part.Len), p.streams)
			}
		})
		return
	}
	whole, own := p.rangeOf(Dst, slice), p.SrcFor(p.rank) // which is all of it, but in a Scatter
	if lo, hi := max(whole.Off, own.Off), min(whole.Off+whole.Len, own.Off+own.Len); lo < hi {
		p.copyInBursts(span(Dst, lo-own.Off, hi-lo), span(Staging, from+lo-whole.Off, hi-lo), p.streams)
	}
}

// cross takes this rank's rail's part of a slice between the hosts.
func (p *Plan) cross(stage stage, round, slice int) {
	if p.member >= p.Rails {
		return
	}
	r := p.railOf(slice)
	switch {
	case stage == throughTheTree:
		r.tree()
	case p.Algorithm == Ring:
		r.ring(stage == reduceScatter)
	case stage == reduceScatter:
		r.halving(round/2, false, round%2 == 0)
	default:
		r.halving(levels(p.hosts)-1-round/2, true, round%2 == 0)
	}
}

func (p *Plan) railOf(slice int) rail {
	p.bounds = p.bounds[:0]
	if p.sliceByBlocks() {
		end := 0
		length := p.eachBlock(slice, func(rail, rank int, part Span, at int) {
			if rail == p.member {
				if end = at + part.Len; p.layout.HostOf(rank) == len(p.bounds) {
					p.bounds = append(p.bounds, at)
				}
			}
		})
		p.bounds = append(p.bounds, end)
		return rail{p, p.staged(slice, length), p.staged(slice, length)}
	}
	src := p.rangeOf(Src, slice)
	r := rail{p, p.staged(slice, src.Len), p.staged(slice, src.Len)}
	if p.unstaged() && p.HasSrc(p.rank) {
		r.in = src
	}
	if p.unstaged() && p.HasDst(p.rank) {
		r.out = src.of(Dst, 0)
	}
	lo, hi := share(src.Len, p.Rails, p.member, cacheLine)
	r.in, r.out = r.in.cut(lo, hi), r.out.cut(lo, hi)
	return r
}
