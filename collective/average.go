package collective

import (
	"context"

	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/cpu"
	"github.com/clusterenv/sdk/internal/cpu/reduce"
)

const (
	// Up to alwaysWideBytes, summing the wide form costs less than the round trip that could avoid it (BenchmarkAvg).
	alwaysWideBytes = 4 << 10
	// Up to retryBytes, a copy of src costs less than that round trip.
	retryBytes = 512 << 10
	// wideElements is how many are widened at a time, which bounds the memory to 4 MiB, or 8 in a reduce-scatter.
	wideElements = 256 << 10
)

// An averager holds the memory of an average that takes several calls of the engine.
type averager struct {
	signature wire.Call // the user's, under which every one of those calls is compared
	fits      [1]byte
	saved     []byte // src, in case it is also dst
	wide      []byte
	counts    []int
}

// average makes a reduction with Avg.
//
// Where all ranks' elements meet in one step, the kernel keeps their sum from
// wrapping or overflowing. Otherwise partial sums travel between the ranks. They
// keep the elements' type where that is safe, which is the usual case, and else
// take the wide form of package reduce.
func (w *world) average(ctx context.Context, a *cpu.Args) error {
	e, av := w.engine, &w.averager
	scans := a.Kind == wire.Scan || a.Kind == wire.ExScan
	if e.Size() == 1 || e.ReducesInOneStep() && !scans || len(a.Src) == 0 || e.Check(a) != nil {
		return e.Do(ctx, a)
	}
	if err := w.lockSteps(); err != nil {
		return err
	}
	defer w.steps.Unlock()
	av.signature = a.Signature(e.Rank(), e.Size())

	switch {
	case a.Kind == wire.AllReduce && a.Type.Float() && len(a.Src) <= retryBytes:
		// Every rank sees in the result whether a sum has overflowed.
		if &a.Dst[0] == &a.Src[0] {
			av.saved = append(av.saved[:0], a.Src...)
		}
		if err := e.Do(ctx, a); err != nil || reduce.Finite(a.Type, a.Dst) {
			return err
		}
		if &a.Dst[0] == &a.Src[0] {
			a.Src = av.saved
		}
	case len(a.Src) > alwaysWideBytes:
		if fits, err := av.agreeThatSumsFit(ctx, e, a); err != nil {
			return err
		} else if fits {
			return e.Do(ctx, a)
		}
	}
	step := wideElements * a.Type.Size()
	for lo := 0; lo < len(a.Src); lo += step {
		if err := av.averageWide(ctx, e, a, lo, min(lo+step, len(a.Src))); err != nil {
			return err
		}
	}
	return nil
}

func (av *averager) agreeThatSumsFit(ctx context.Context, e *cpu.Engine, a *cpu.Args) (bool, error) {
	if av.fits[0] = 0; reduce.SumFits(a.Type, a.Src, e.Size()) {
		av.fits[0] = 1
	}
	err := e.Do(ctx, fill(&cpu.Args{Kind: wire.AllReduce, Op: int(And), As: &av.signature}, av.fits[:], av.fits[:]))
	return av.fits[0] == 1, err
}

// averageWide averages a.Src[lo:hi], and writes what this rank gets of that to a.Dst.
func (av *averager) averageWide(ctx context.Context, e *cpu.Engine, a *cpu.Args, lo, hi int) error {
	wide, parts := reduce.Wide(a.Type)
	growth := parts * wide.Size() / a.Type.Size()
	sum := cpu.Args{Kind: a.Kind, Type: wide, Op: int(Sum), Root: a.Root, As: &av.signature}
	length, operands := (hi-lo)*growth, e.Size()

	var dst []byte
	switch {
	case a.Kind == wire.ReduceScatter || a.Kind == wire.ReduceScatterV:
		dst = av.divide(e, a, lo, hi, parts)
		memory := av.memory(length + len(dst)*growth)
		if sum.Src, sum.Dst = memory[:length], memory[length:]; a.Kind == wire.ReduceScatterV || hi-lo < len(a.Src) {
			sum.Kind, sum.SrcCounts = wire.ReduceScatterV, av.counts
		}
	case a.Kind == wire.Reduce && e.Rank() != a.Root, a.Kind == wire.ExScan && e.Rank() == 0:
		sum.Src = av.memory(length)
	default:
		sum.Src = av.memory(length)
		dst, sum.Dst = a.Dst[lo:hi], sum.Src
	}
	switch a.Kind {
	case wire.Scan:
		operands = e.Rank() + 1
	case wire.ExScan:
		operands = e.Rank()
	}

	reduce.Expand(a.Type, sum.Src, a.Src[lo:hi])
	err := e.Do(ctx, &sum)
	if err == nil && len(dst) > 0 {
		reduce.Mean(a.Type, dst, sum.Dst, operands)
	}
	return err
}

// divide sets counts to the wide elements that each rank gets of a.Src[lo:hi] in
// a reduce-scatter, and returns where this rank's belong in a.Dst.
func (av *averager) divide(e *cpu.Engine, a *cpu.Args, lo, hi, parts int) (dst []byte) {
	av.counts = av.counts[:0]
	start := 0
	for rank := range e.Size() {
		length := len(a.Dst)
		if a.Kind == wire.ReduceScatterV {
			length = a.SrcCounts[rank] * a.Type.Size()
		}
		from, to := min(max(lo-start, 0), length), min(max(hi-start, 0), length)
		if rank == e.Rank() {
			dst = a.Dst[from:to]
		}
		av.counts = append(av.counts, (to-from)/a.Type.Size()*parts)
		start += length
	}
	return dst
}

func (av *averager) memory(n int) []byte {
	if n > len(av.wide) {
		av.wide = bytesOf(make([]uint64, (n+7)/8))
	}
	return av.wide[:n]
}
