package cpu

import (
	"context"
	"errors"
	"fmt"
	"math/bits"
	"unsafe"

	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/cpu/reduce"
)

// Args are the arguments of a collective. A Broadcast has its buffer in both Dst and Src.
type Args struct {
	Kind     wire.CallKind
	Type     reduce.Type
	ElemSize int // of an opaque Type
	Op       int // a reduce.Op
	Root     int
	Dst, Src []byte

	DstCounts, SrcCounts []int
	As                   *wire.Call
	Invalid              error
}

// Check returns the error that Do would give for invalid arguments.
func (e *Engine) Check(a *Args) error {
	b := *a
	_, err := b.prepare(e.rank, e.size)
	return err
}

// Signature returns the signature of the call, but for its sequence number.
func (a Args) Signature(rank, size int) wire.Call {
	block, _ := a.prepare(rank, size)
	return a.signature(block)
}

func (a *Args) signature(block int) wire.Call {
	if a.As != nil {
		return *a.As
	}
	if a.ElemSize > 0 {
		return wire.Call{Count: uint64(block / a.ElemSize), Root: int32(a.Root), Kind: a.Kind, Type: wire.Opaque(a.ElemSize)}
	}
	return wire.Call{Count: uint64(elements(block, a.Type)), Root: int32(a.Root), Kind: a.Kind, Type: wire.Type(a.Type), Op: uint8(a.Op)}
}

// Do makes a collective call.
//
// Invalid arguments leave the world intact, but the call counts as made: if the
// other ranks make it in earnest, they learn of the mismatch.
func (e *Engine) Do(ctx context.Context, a *Args) error {
	if err := e.acquire(ctx); err != nil {
		return err
	}
	block, invalid := a.prepare(e.rank, e.size)
	e.call = a.signature(block)
	e.call.Seq = e.entered.Add(1)
	if invalid != nil {
		e.reportRefused()
		_ = e.release(nil)
		return fmt.Errorf("%v on rank %d: %w", a.Kind, e.rank, invalid)
	}
	if ctx.Err() != nil {
		return e.release(e.interrupted())
	}

	e.reducer, e.divisor = reduce.For(reduce.Uint8, reduce.Sum), 1 // which merges data with zeros
	if a.Op == wire.Avg {
		e.reducer, e.divisor = reduce.For(a.Type, reduce.Sum), e.size
	} else if a.Kind.Reduces() {
		e.reducer = reduce.For(a.Type, reduce.Op(a.Op))
	}
	e.unchecked, e.streaming = true, len(a.Dst) >= e.tuning.Stream && !overlap(a.Dst, a.Src)
	var err error
	if len(e.hosts) == 1 {
		err = e.withinHost(a, block)
	} else {
		err = e.acrossHosts(a, block)
	}
	return e.release(err)
}

// prepare checks the arguments, drops the buffers that play no part on this
// rank, and returns the length of a block.
func (a *Args) prepare(rank, size int) (block int, err error) {
	if a.Invalid != nil {
		return 0, a.Invalid
	}
	if a.DstCounts != nil || a.SrcCounts != nil || a.Kind == wire.Scan || a.Kind == wire.ExScan {
		return 0, errors.ErrUnsupported
	}
	if a.Op < 0 || a.Op > 7 {
		return 0, fmt.Errorf("operation %d is none of Sum, Prod, Min, Max, Avg, And, Or and Xor", a.Op)
	}
	if a.Root < 0 || a.Root >= size {
		return 0, fmt.Errorf("root is %d; want 0 to %d", a.Root, size-1)
	}
	dstBlocks, srcBlocks := 1, 1
	block = len(a.Src)
	switch a.Kind {
	case wire.AllGather, wire.Gather, wire.Split:
		dstBlocks = size
	case wire.ReduceScatter, wire.Scatter:
		srcBlocks, block = size, len(a.Dst)
	case wire.AllToAll:
		count := elements(block, a.Type)
		if count%size != 0 {
			return 0, fmt.Errorf("src has %d elements; want a multiple of the %d ranks", count, size)
		}
		dstBlocks, srcBlocks, block = size, size, block/size
	}
	switch isRoot := rank == a.Root; {
	case isRoot && a.Kind == wire.Broadcast, !isRoot && (a.Kind == wire.Reduce || a.Kind == wire.Gather):
		a.Dst, dstBlocks = nil, 0
	case !isRoot && (a.Kind == wire.Broadcast || a.Kind == wire.Scatter):
		a.Src, srcBlocks = nil, 0
	}
	if len(a.Dst) != dstBlocks*block || len(a.Src) != srcBlocks*block {
		return block, a.errLengths(dstBlocks, srcBlocks)
	}
	if overlap(a.Dst, a.Src) && !inPlace(a.Dst, a.Src, rank) && !inPlace(a.Src, a.Dst, rank) {
		return block, errOverlap
	}
	return block, nil
}

var errOverlap = errors.New("dst and src overlap; to work in place, pass the same slice, or this rank's own part of the longer one")

func (a *Args) errLengths(dstBlocks, srcBlocks int) error {
	want := "the same"
	if dstBlocks > srcBlocks {
		want = fmt.Sprintf("dst %d times as long, for the %[1]d ranks", dstBlocks)
	} else if srcBlocks > dstBlocks {
		want = fmt.Sprintf("src %d times as long, for the %[1]d ranks", srcBlocks)
	}
	return fmt.Errorf("dst has %d elements and src has %d; want %s", elements(len(a.Dst), a.Type), elements(len(a.Src), a.Type), want)
}

// elements divides by the size of t, which is a power of two.
func elements(bytes int, t reduce.Type) int { return bytes >> bits.TrailingZeros(uint(t.Size())) }

func address(b []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(b))) }

func overlap(a, b []byte) bool {
	return len(a) > 0 && len(b) > 0 && address(a) < address(b)+uintptr(len(b)) && address(b) < address(a)+uintptr(len(a))
}

// inPlace reports whether part is all of whole, or rank's block of it.
func inPlace(whole, part []byte, rank int) bool {
	if len(whole) == len(part) {
		return address(whole) == address(part)
	}
	return len(whole) > len(part) && address(part) == address(whole)+uintptr(rank*len(part))
}

// deliver copies src to dst, the caller's buffer, unless it is there already.
func (e *Engine) deliver(dst, src []byte) {
	switch {
	case address(dst) == address(src):
	case e.streaming:
		reduce.CopyStream(dst, src)
	default:
		reduce.Copy(dst, src)
	}
}

// share returns the range that member takes of n bytes divided among members.
// Ranges are adjacent, cover n, begin at a multiple of grain, and may be empty.
func share(n, members, member int) (lo, hi int) {
	const grain = 64 // a cache line, and a whole number of any element
	grains := (n + grain - 1) / grain
	return min(n, grains*member/members*grain), min(n, grains*(member+1)/members*grain)
}
