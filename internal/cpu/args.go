package cpu

import (
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"unsafe"

	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/cpu/reduce"
	"github.com/clusterenv/sdk/internal/schedule"
)

// Args are the arguments of a collective. A Broadcast has its buffer in both Dst and Src.
type Args struct {
	Kind     wire.CallKind
	Type     reduce.Type
	ElemSize int // only where Type is opaque
	Op       int // a reduce.Op that applies to Type
	Root     int
	Dst, Src []byte

	// The counts give the elements of each rank's block, in the kinds whose blocks are uneven.
	DstCounts, SrcCounts []int
	// As, if set, is the signature that is compared and reported in place of this
	// call's own. Ranks that give the same must be making the same call.
	As *wire.Call
	// Invalid, if set, is the caller's reason to refuse the call.
	Invalid error
}

var kinds = [wire.Split + 1]struct {
	schedule.Kind
	uneven bool
}{
	wire.Barrier:        {schedule.AllReduce, false},
	wire.AllReduce:      {schedule.AllReduce, false},
	wire.Reduce:         {schedule.RootReduce, false},
	wire.ReduceScatter:  {schedule.ReduceScatter, false},
	wire.ReduceScatterV: {schedule.ReduceScatter, true},
	wire.Scan:           {schedule.Scan, false},
	wire.ExScan:         {schedule.ExScan, false},
	wire.AllGather:      {schedule.AllGather, false},
	wire.AllGatherV:     {schedule.AllGather, true},
	wire.AllToAll:       {schedule.AllToAll, false},
	wire.AllToAllV:      {schedule.AllToAll, true},
	wire.Broadcast:      {schedule.Broadcast, false},
	wire.Gather:         {schedule.Gather, false},
	wire.GatherV:        {schedule.Gather, true},
	wire.Scatter:        {schedule.Scatter, false},
	wire.ScatterV:       {schedule.Scatter, true},
	wire.Split:          {schedule.AllGather, false},
}

// Check returns what is wrong with a, if anything. It makes no call.
func (e *Engine) Check(a *Args) error {
	args := *a
	return args.prepare(new(schedule.Shape), e.rank, e.size)
}

// Signature returns the signature of the call, for As. It differs between ranks that
// know the counts of all blocks and disagree on one.
func (a Args) Signature(rank, size int) (call wire.Call) {
	var shape schedule.Shape
	_ = a.prepare(&shape, rank, size)
	if a.sign(&call, &shape); shape.Uneven && shape.Public() {
		var digest uint64
		for _, counts := range [...][]int{a.SrcCounts, a.DstCounts} {
			for _, count := range counts {
				digest = mix(digest + uint64(count) + 1)
			}
		}
		call.Root = int32(digest)
	}
	return call
}

func (a *Args) sign(call *wire.Call, s *schedule.Shape) {
	if a.As != nil {
		*call = *a.As
		return
	}
	length := s.Len
	if s.Uneven {
		if length = max(len(a.Src), len(a.Dst)); !s.Public() {
			length = 0
		}
	}
	call.Kind, call.Op, call.Root = a.Kind, uint8(a.Op), int32(a.Root)
	call.Type, call.Count = measure(a.Type, a.ElemSize, length)
}

// measure returns the type of length bytes, as a signature has it, and how many elements they are.
func measure(t reduce.Type, elemSize, length int) (wire.Type, uint64) {
	if elemSize > 0 {
		return wire.Opaque(elemSize), uint64(length / elemSize)
	}
	return wire.Type(t), uint64(length >> bits.TrailingZeros(uint(t.Size()))) // which is a power of two
}

func (a *Args) elemSize() int { return max(a.ElemSize, a.Type.Size()) }

// arithmetic returns how to reduce, and what the last reduction of so many terms divides by.
func (a *Args) arithmetic(terms int) (reducer *reduce.Reducer, divisor int) {
	switch {
	case !a.Kind.Reduces():
		return reduce.For(reduce.Uint8, reduce.Sum), 1 // which merges data with zeros
	case a.Op == wire.Avg:
		return reduce.For(a.Type, reduce.Sum), terms
	}
	return reduce.For(a.Type, reduce.Op(a.Op)), 1
}

// prepare checks the arguments, drops those that play no part on this rank, and fills in s but for its offsets.
func (a *Args) prepare(s *schedule.Shape, rank, size int) error {
	s.Kind, s.Uneven, s.Root = kinds[a.Kind].Kind, kinds[a.Kind].uneven, a.Root
	if a.Invalid != nil {
		return a.Invalid
	}
	if a.Root < 0 || a.Root >= size {
		return fmt.Errorf("root is %d; want 0 to %d", a.Root, size-1)
	}
	if s.Len = len(a.Src); s.Kind == schedule.AllReduce && len(a.Dst) == s.Len { // the commonest call, in short
		return a.checkOverlap(s, 0)
	}
	if s.Kind.SplitsSrc() {
		s.Len = len(a.Dst)
	}
	dstBlocks, srcBlocks := 1, 1
	if s.Kind.SplitsSrc() {
		srcBlocks = size
	}
	if s.Kind.SplitsDst() {
		dstBlocks = size
	}
	// The first rank of an ExScan may leave out dst. If it has one, it makes the same mistakes as the others.
	if !s.HasDst(rank) && (s.Kind != schedule.ExScan || len(a.Dst) == 0) {
		a.Dst, a.DstCounts, dstBlocks = nil, nil, 0
	}
	if !s.HasSrc(rank) {
		a.Src, a.SrcCounts, srcBlocks = nil, nil, 0
	}
	if s.Uneven {
		return a.prepareUneven(s, rank, size)
	}

	if s.Kind == schedule.AllToAll {
		if count := len(a.Src) / a.elemSize(); count%size != 0 {
			return fmt.Errorf("src has %d elements; want a multiple of the %d ranks", count, size)
		}
		s.Len = len(a.Src) / size
	}
	if len(a.Dst) != dstBlocks*s.Len || len(a.Src) != srcBlocks*s.Len {
		return a.errLengths(dstBlocks, srcBlocks)
	}
	return a.checkOverlap(s, rank*s.Len)
}

func (a *Args) errLengths(dstBlocks, srcBlocks int) error {
	want := "the same"
	if dstBlocks > srcBlocks {
		want = fmt.Sprintf("dst %d times as long, for the %[1]d ranks", dstBlocks)
	} else if srcBlocks > dstBlocks {
		want = fmt.Sprintf("src %d times as long, for the %[1]d ranks", srcBlocks)
	}
	return fmt.Errorf("dst has %d elements and src has %d; want %s", len(a.Dst)/a.elemSize(), len(a.Src)/a.elemSize(), want)
}

func (a *Args) prepareUneven(s *schedule.Shape, rank, size int) (err error) {
	elem, start := a.elemSize(), 0
	sent, received := len(a.Src)/elem, len(a.Dst)/elem // between this rank and itself
	srcName, dstName := "counts", "counts"
	if s.Kind == schedule.AllToAll {
		srcName, dstName, s.Len = "srcCounts", "dstCounts", 0
	}
	if s.Kind.SplitsSrc() && s.HasSrc(rank) {
		if start, err = checkCounts(srcName, a.SrcCounts, "src", sent, rank, size); err != nil {
			return err
		}
		sent = a.SrcCounts[rank]
	}
	if s.Kind.SplitsDst() && s.HasDst(rank) {
		if start, err = checkCounts(dstName, a.DstCounts, "dst", received, rank, size); err != nil {
			return err
		}
		received = a.DstCounts[rank]
	}
	if s.HasSrc(rank) && s.HasDst(rank) && sent != received {
		return fmt.Errorf("this rank's own block has %d elements in src and %d in dst; want the same", sent, received)
	}
	if s.Kind == schedule.AllToAll && overlap(a.Dst, a.Src) && !slices.Equal(a.DstCounts, a.SrcCounts) {
		return errors.New("dst and src overlap, and their counts differ; receive into another buffer")
	}
	return a.checkOverlap(s, start*elem)
}

// checkCounts checks that counts divide a buffer of length elements, and returns where rank's block begins.
func checkCounts(name string, counts []int, buffer string, length, rank, size int) (start int, err error) {
	if len(counts) != size {
		return 0, fmt.Errorf("%s has %d entries; want one for each of the %d ranks", name, len(counts), size)
	}
	total := 0
	for i, count := range counts {
		if count < 0 || count > length {
			return 0, fmt.Errorf("%s[%d] is %d; want 0 to the %d elements of %s", name, i, count, length, buffer)
		}
		if i == rank {
			start = total
		}
		total += count
	}
	if total != length {
		return 0, fmt.Errorf("%s has %d elements; want the %d that %s add up to", buffer, length, total, name)
	}
	return start, nil
}

// checkOverlap sets s.InPlace. This rank's block of the longer buffer begins at start.
func (a *Args) checkOverlap(s *schedule.Shape, start int) error {
	if s.InPlace = overlap(a.Dst, a.Src); !s.InPlace {
		return nil
	}
	whole, part := a.Src, a.Dst
	if s.Kind.SplitsSrc() == s.Kind.SplitsDst() {
		start = 0
	} else if s.Kind.SplitsDst() {
		whole, part = part, whole
	}
	if address(part) != address(whole)+uintptr(start) {
		return errors.New("dst and src overlap; to work in place, pass the same slice, or this rank's own part of the longer one")
	}
	return nil
}

// offsets returns where each block begins, and where the last ends. It reuses buf.
func (a *Args) offsets(buf, counts []int) []int {
	buf = append(buf[:0], 0)
	for i, count := range counts {
		buf = append(buf, buf[i]+count*a.elemSize())
	}
	return buf
}

func address(b []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(b))) }

func overlap(a, b []byte) bool {
	return len(a) > 0 && len(b) > 0 && address(a) < address(b)+uintptr(len(b)) && address(b) < address(a)+uintptr(len(a))
}
