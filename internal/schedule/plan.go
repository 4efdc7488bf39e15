package schedule

import "slices"

// Announcements is what the ranks of a host tell each other in the first barrier
// of a call. The sets have a bit for each member.
type Announcements struct {
	ExportSrc, ExportDst uint64 // members whose buffer the others read in place
	CopySrc              uint64 // members who post a copy of their source
	Longest              int    // of all their blocks
}

// Add includes the announcements of another member.
func (a *Announcements) Add(other Announcements) {
	a.ExportSrc |= other.ExportSrc
	a.ExportDst |= other.ExportDst
	a.CopySrc |= other.CopySrc
	a.Longest = max(a.Longest, other.Longest)
}

func (a *Announcements) exports() bool { return a.ExportSrc|a.ExportDst != 0 }

func has(set uint64, member int) bool { return set>>member&1 != 0 }

// A Plan makes one rank's steps for one call after another, a round at a time,
// so that its memory does not grow with the data. Once warm it allocates nothing.
type Plan struct {
	Round
	Shape
	Choice
	// Announced is this rank's own after Start. Whoever runs the steps adds the
	// other members' during the first barrier, which is in the first round.
	Announced Announcements

	layout             *Layout
	tuning             *Tuning
	rank, host, member int
	members            []int32
	size, hosts        int
	radix              int // of the agreement

	position
	streams bool // Dst is written past the cache
	bounds  []int
	window  []unit

	// A program often repeats a call, so the first rounds are kept. The last entry holds any later round.
	cache        [cachedRounds + 1]cachedRound
	made, cached int // the rounds of this call so far, and the entries that hold rounds of its shape
}

// A position is how far a call has been planned.
type position struct {
	round        int  // the number of the next
	turn, column int  // of a direct transfer
	finished     bool // the last round has been made
}

// cachedRounds covers the calls that are short enough for planning to show in their time (BenchmarkPlan).
const cachedRounds = 4

type cachedRound struct {
	Round
	announced Announcements // from which it was made
	after     position
}

// NewPlan returns the plan of rank. It keeps l and t.
func NewPlan(l *Layout, t *Tuning, rank int) *Plan {
	p := &Plan{layout: l, tuning: t, rank: rank, host: l.HostOf(rank), size: l.Size(), hosts: l.Hosts()}
	p.members = l.Members(p.host)
	p.member = slices.Index(p.members, int32(rank))
	p.radix = t.Network.radix(p.hosts)
	return p
}

// Member returns the rank's index among those of its host.
func (p *Plan) Member() int { return p.member }

// Start begins a call, with the algorithm that the cost model prefers. The flags
// say which of this rank's buffers the others of its host could read in place.
func (p *Plan) Start(s *Shape, sharedSrc, sharedDst bool) {
	if p.cached == 0 || !p.equal(s) {
		p.setShape(s)
		p.Choice = p.choose()
	}
	p.begin(sharedSrc, sharedDst)
}

// StartWith is Start with one of the algorithms from Candidates.
func (p *Plan) StartWith(s *Shape, c Choice, sharedSrc, sharedDst bool) {
	p.setShape(s)
	p.Choice = c
	p.begin(sharedSrc, sharedDst)
}

func (p *Plan) setShape(s *Shape) {
	src, dst := append(p.SrcOffsets[:0], s.SrcOffsets...), append(p.DstOffsets[:0], s.DstOffsets...)
	p.Shape, p.cached, p.streams = *s, 0, false
	p.SrcOffsets, p.DstOffsets = src, dst
	if p.HasDst(p.rank) && !p.InPlace {
		last := p.DstFor(p.size - 1)
		p.streams = last.Off+last.Len >= p.tuning.Stream
	}
}

func (p *Plan) begin(sharedSrc, sharedDst bool) {
	p.position, p.made = position{}, 0
	own := uint64(1) << p.member
	p.Announced = Announcements{Longest: p.Longest(p.rank, p.size)}
	switch {
	case !p.offersSrc():
	case sharedSrc && p.canExportSrc():
		p.Announced.ExportSrc = own
	default:
		p.Announced.CopySrc = own
	}
	if sharedDst && p.Algorithm == Shares {
		p.Announced.ExportDst = own
	}
}

// offersSrc reports whether another rank of this host may read this one's source.
func (p *Plan) offersSrc() bool {
	if p.Algorithm == Windows && p.Kind.ToRoot() && p.rank == p.Root {
		return false
	}
	return len(p.members) > 1 && p.HasSrc(p.rank)
}

func (p *Plan) canExportSrc() bool {
	switch p.Algorithm {
	case Windows: // a reader must know where its block is, and the block must not change meanwhile
		overwritten := p.InPlace && p.Kind.SplitsSrc() == p.Kind.SplitsDst()
		return !overwritten && (p.Public() || p.Kind == Gather)
	case Shares:
		return true
	}
	return p.Algorithm.staged() && (p.Kind == AllReduce || p.Kind == RootReduce)
}

// Next replaces p.Round with the next round, and returns false after the last.
func (p *Plan) Next() bool {
	if p.finished {
		return false
	}
	i := min(p.made, cachedRounds)
	entry := &p.cache[i]
	if p.made++; i < p.cached && entry.announced == p.Announced {
		p.Round, p.position = entry.Round, entry.after
		return true
	}
	// What was sent ahead must end in the very next round, even if that is empty.
	sentAhead := p.Algorithm == Halving && slices.ContainsFunc(p.Steps, func(s Step) bool { return s.Ahead })
	p.Round = entry.Round
	made := p.makeRound(sentAhead)
	if *entry, p.cached = (cachedRound{p.Round, p.Announced, p.position}), i; made {
		p.cached = min(i+1, cachedRounds)
	}
	return made
}

func (p *Plan) makeRound(evenIfEmpty bool) bool {
	p.Lockstep = p.lockstep()
	for p.reset(); !p.finished; {
		switch p.Algorithm {
		case Windows:
			p.windows()
		case Shares:
			p.shares()
		case Eager:
			p.eager()
		case Pairwise:
			p.pairwise()
		case Bruck:
			p.bruck()
		case ScanChain, ScanDoubling:
			p.scan()
		default:
			p.pipeline()
		}
		if p.round++; len(p.Steps) > 0 || evenIfEmpty {
			return true
		}
	}
	return false
}

// InLastRound reports whether no round follows p.Round.
func (p *Plan) InLastRound() bool { return p.finished }

// barrier adds a Barrier after all the steps so far, if the host has other ranks.
func (p *Plan) barrier() {
	if len(p.members) > 1 {
		p.add(Barrier, p.since(0))
	}
}

// deliver copies src to part of the caller's destination.
func (p *Plan) deliver(dst, src Span) { p.stream(dst, src, p.streams) }

// onRail returns the rank that has this one's place on host, counted around the ring.
func (p *Plan) onRail(host int) int { return int(p.layout.Members(wrap(host, p.hosts))[p.member]) }

// wrap returns i modulo n, for i between -n and 2n.
func wrap(i, n int) int {
	switch {
	case i < 0:
		return i + n
	case i >= n:
		return i - n
	}
	return i
}
