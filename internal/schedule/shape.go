package schedule

import "slices"

// A Kind is a collective.
type Kind uint8

// The collectives. A barrier is an AllReduce of nothing.
const (
	AllReduce Kind = iota
	RootReduce
	ReduceScatter
	Scan
	ExScan
	Broadcast
	AllGather
	Gather
	Scatter
	AllToAll
	Kinds // their number
)

func (k Kind) String() string {
	return [Kinds]string{
		"AllReduce", "Reduce", "ReduceScatter", "Scan", "ExScan", "Broadcast", "AllGather", "Gather", "Scatter", "AllToAll",
	}[k]
}

// Reduces reports whether the kind combines elements.
func (k Kind) Reduces() bool { return k <= ExScan }

// SplitsSrc reports whether the source has a block for each rank.
func (k Kind) SplitsSrc() bool { return k == ReduceScatter || k == Scatter || k == AllToAll }

// SplitsDst reports whether the destination has a block for each rank.
func (k Kind) SplitsDst() bool { return k == AllGather || k == Gather || k == AllToAll }

// FromRoot reports whether only the root has a source.
func (k Kind) FromRoot() bool { return k == Broadcast || k == Scatter }

// ToRoot reports whether only the root has a destination.
func (k Kind) ToRoot() bool { return k == RootReduce || k == Gather }

// A Shape is one rank's arguments to a collective, without the data.
type Shape struct {
	// Len is the length of a block, or of a buffer that has no blocks. Where
	// blocks are uneven it is the length of this rank's buffer that has none.
	Len  int
	Root int
	// Where blocks are uneven, the offsets say where each begins and where the
	// last ends, in those of this rank's buffers that have blocks.
	SrcOffsets, DstOffsets []int

	Kind    Kind
	Uneven  bool
	InPlace bool // Src and Dst are the same, or one is this rank's block of the other
}

func (s *Shape) equal(other *Shape) bool {
	return s.Len == other.Len && s.Root == other.Root && s.Kind == other.Kind && s.Uneven == other.Uneven &&
		s.InPlace == other.InPlace && slices.Equal(s.SrcOffsets, other.SrcOffsets) && slices.Equal(s.DstOffsets, other.DstOffsets)
}

// HasSrc reports whether rank has a source.
func (s *Shape) HasSrc(rank int) bool { return !s.Kind.FromRoot() || rank == s.Root }

// HasDst reports whether rank has a destination.
func (s *Shape) HasDst(rank int) bool {
	switch s.Kind {
	case Broadcast:
		return rank != s.Root
	case ExScan:
		return rank != 0
	}
	return !s.Kind.ToRoot() || rank == s.Root
}

// SrcFor returns the part of this rank's source, if it has one, that is meant for peer.
func (s *Shape) SrcFor(peer int) Span { return s.block(Src, s.Kind.SplitsSrc(), s.SrcOffsets, peer) }

// DstFor returns the part of this rank's destination, if it has one, that peer contributes to.
func (s *Shape) DstFor(peer int) Span { return s.block(Dst, s.Kind.SplitsDst(), s.DstOffsets, peer) }

func (s *Shape) block(buffer Buffer, split bool, offsets []int, rank int) Span {
	switch {
	case !split:
		return span(buffer, 0, s.Len)
	case s.Uneven:
		return span(buffer, offsets[rank], offsets[rank+1]-offsets[rank])
	}
	return span(buffer, rank*s.Len, s.Len)
}

// Transfer returns the parts of self's buffers that go to peer and come from it.
// They are empty where a root rules that out.
func (s *Shape) Transfer(self, peer int) (out, in Span) {
	if s.HasSrc(self) && s.HasDst(peer) {
		out = s.SrcFor(peer)
	}
	if s.HasSrc(peer) && s.HasDst(self) {
		in = s.DstFor(peer)
	}
	return out, in
}

// Public reports whether every rank knows the length of every block.
func (s *Shape) Public() bool { return !s.Uneven || s.Kind == AllGather || s.Kind == ReduceScatter }

// blockOf returns the block of rank, in a public shape whose source or destination is split.
func (s *Shape) blockOf(rank int) Span {
	if s.Kind.SplitsSrc() {
		return s.SrcFor(rank)
	}
	return s.DstFor(rank)
}

// Total returns the length of the longest buffer of a public shape.
func (s *Shape) Total(size int) int {
	if !s.Kind.SplitsSrc() && !s.Kind.SplitsDst() {
		return s.Len
	}
	last := s.blockOf(size - 1)
	return last.Off + last.Len
}

// Longest returns the length of the longest block that self sends or receives.
func (s *Shape) Longest(self, size int) int {
	longest := s.Len
	for peer := 0; s.Uneven && peer < size; peer++ {
		out, in := s.Transfer(self, peer)
		longest = max(longest, out.Len, in.Len)
	}
	return longest
}
