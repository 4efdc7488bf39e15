// Package schedule turns a layout of ranks and the shape of a collective into
// the steps of each rank. It does no I/O, so the steps that package cpu runs are
// the ones that package simulator proves and times.
//
// A block is the part of a buffer that belongs to one rank. A slice is the part
// of a call that is staged at a time, a chunk is one host's part of a slice, and
// a segment is what one step moves. All lengths are in bytes.
package schedule

// A Buffer is memory that steps can name.
type Buffer uint8

// The buffers. A member is a rank's index among those of its host.
const (
	Src      Buffer = iota // the caller's source
	Dst                    // the caller's destination
	Scratch                // private, and not kept between rounds
	Staging                // shared by the host's ranks
	OutSlot                // what the host's ranks can read after the next barrier
	InSlot                 // a member's OutSlot, from one barrier until the next
	PingPong               // what a member wrote for this rank before the last Swap, and then what is next for it
	PeerSrc                // a member's exported Src
	PeerDst                // a member's exported Dst
)

// A Span is part of a buffer.
type Span struct {
	Off, Len int
	Member   int32 // for InSlot, PingPong, PeerSrc and PeerDst
	Buffer   Buffer
}

func span(buffer Buffer, off, length int) Span { return Span{Buffer: buffer, Off: off, Len: length} }

// of returns s in the buffer of another member.
func (s Span) of(buffer Buffer, member int) Span {
	s.Buffer, s.Member = buffer, int32(member)
	return s
}

// cut returns the part of s from lo up to hi, as far as s reaches.
func (s Span) cut(lo, hi int) Span {
	lo, hi = min(lo, s.Len), min(hi, s.Len)
	s.Off, s.Len = s.Off+lo, hi-lo
	return s
}

// An Op is what a step does.
type Op uint8

// A connection is a stream of bytes, so its two ends may cut the same data into different steps.
const (
	Send       Op = iota // write Src to Peer
	Recv                 // read Dst from Peer
	RecvReduce           // set Dst to what comes from Peer, reduced with Src
	RecvFrame            // Recv a frame, and compare its signature as soon as that is there

	Copy    // set Dst to Src
	Zero    // clear Dst
	Reduce  // set Dst to the operands, folded from the left
	Barrier // wait for the host's ranks; the first of a call also compares their signatures
	Swap    // a Barrier that also exchanges the PingPong buffers
	Sign    // write the header of the frame Dst
	Merge   // Reduce frames, and add their checksums
	Verify  // check that the checksum of the frame Src is zero
	Release // close the temporary connections
)

// Local reports whether op needs no connection.
func (op Op) Local() bool { return op >= Copy }

// FrameHeader is the length of what precedes the data of a frame: the call's
// signature, then eight bytes of a checksum that adds up to zero over all
// ranks if they agree on the lengths of the blocks.
const FrameHeader = 32

// A Link says which connection to a peer a step uses.
type Link uint8

// The links. The temporary ones last until Release.
const (
	Kept     Link = iota // made at first use
	Dialed               // temporary, and dialed by this rank
	Accepted             // temporary, and dialed by the peer
)

// A Range is the indexes from Lo up to Hi.
type Range struct{ Lo, Hi int32 }

// A Step is one thing for a rank to do.
type Step struct {
	Dst, Src Span
	After    Range // of the round's steps: those that must have finished first, unless they are Ahead
	Operands Range // of the round's operands
	Peer     int32
	Op       Op
	Link     Link
	Final    bool // the last reduction of these elements, which divides an average
	Ahead    bool // a Send that the peer receives in the next round, and that may last until that ends
	Stream   bool // Dst is written past the cache
	OneWay   bool // a long Copy to memory in which nothing comes back
}

// Len returns the bytes that s moves.
func (s *Step) Len() int { return max(s.Dst.Len, s.Src.Len) }

// A Round is steps that a rank finishes before it begins the next round, but for
// those that are Ahead. Local steps run in order, and so do the sends to a peer
// and the receives from one. Apart from that only After orders them.
type Round struct {
	Steps    []Step
	Operands []Span
	Scratch  int // the length of Scratch that the steps use
	// Lockstep is how many copies and reductions in a row may advance together. If it is
	// not zero, steps that share memory have it at the same offsets from their starts.
	Lockstep int
}

// OperandsOf returns the operands of a Reduce or a Merge.
func (r *Round) OperandsOf(s *Step) []Span { return r.Operands[s.Operands.Lo:s.Operands.Hi] }

func (r *Round) reset() { r.Steps, r.Operands, r.Scratch = r.Steps[:0], r.Operands[:0], 0 }

// mark returns the index of the next step.
func (r *Round) mark() int32 { return int32(len(r.Steps)) }

// since returns the steps from mark on.
func (r *Round) since(mark int32) Range { return Range{mark, r.mark()} }

func (r *Round) scratch(length int) Span {
	s := span(Scratch, r.Scratch, length)
	r.Scratch += roundUp(length, cacheLine)
	return s
}

// add appends a step, and returns it for the caller to fill in before it adds another.
func (r *Round) add(op Op, after Range) *Step {
	r.Steps = append(r.Steps, Step{})
	s := &r.Steps[len(r.Steps)-1]
	s.Op, s.After = op, after
	return s
}

// move adds a step, unless it would move nothing. It returns what a step must follow that needs the result.
func (r *Round) move(op Op, peer int, dst, src Span, after Range) Range {
	if dst.Len == 0 && src.Len == 0 {
		return after
	}
	s := r.add(op, after)
	s.Peer, s.Dst, s.Src = int32(peer), dst, src
	return r.since(r.mark() - 1)
}

func (r *Round) send(peer int, src Span, after Range) Range {
	return r.move(Send, peer, Span{}, src, after)
}

func (r *Round) sendAhead(peer int, src Span) {
	if r.send(peer, src, Range{}); src.Len > 0 {
		r.last().Ahead = true
	}
}

func (r *Round) recv(peer int, dst Span, after Range) Range {
	return r.move(Recv, peer, dst, Span{}, after)
}

func (r *Round) recvReduce(peer int, dst, src Span, final bool, after Range) Range {
	after = r.move(RecvReduce, peer, dst, src, after)
	if dst.Len > 0 {
		r.last().Final = final
	}
	return after
}

func (r *Round) copy(dst, src Span, after Range) Range { return r.move(Copy, 0, dst, src, after) }

// stream is copy, with stores that go past the cache if past is set.
func (r *Round) stream(dst, src Span, past bool) {
	if r.copy(dst, src, Range{}); dst.Len > 0 {
		r.last().Stream = past
	}
}

// reduce adds a Reduce of count operands, and returns them for the caller to fill in.
func (r *Round) reduce(dst Span, count int, final bool, after Range) []Span {
	s, first := r.add(Reduce, after), len(r.Operands)
	s.Dst, s.Final, s.Operands = dst, final, Range{int32(first), int32(first + count)}
	for range count {
		r.Operands = append(r.Operands, Span{})
	}
	return r.Operands[first:]
}

func (r *Round) last() *Step { return &r.Steps[len(r.Steps)-1] }

const (
	cacheLine = 64
	// wordSize is a whole number of any element that can be reduced.
	wordSize = 8
)

func ceilDiv(n, unit int) int { return (n + unit - 1) / unit }

func roundUp(n, unit int) int { return ceilDiv(n, unit) * unit }

// share returns the range that is part of n bytes divided into parts. Ranges
// are adjacent, cover n, begin at a multiple of grain or at n, and may be empty.
func share(n, parts, part, grain int) (lo, hi int) {
	grains := ceilDiv(n, grain)
	return min(n, grains*part/parts*grain), min(n, grains*(part+1)/parts*grain)
}
