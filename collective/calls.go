package collective

import (
	"context"
	"fmt"

	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/cpu"
	"github.com/clusterenv/sdk/internal/cpu/reduce"
)

// do makes a collective call in its turn, and counts it.
func (c *Comm) do(ctx context.Context, a *cpu.Args) error {
	if err := c.awaitTurn(ctx); err != nil {
		return err
	}
	// It is counted first: any work after a short call would cost twice as much (BenchmarkStats).
	counter, bytes := &c.counters[a.Kind], max(len(a.Dst), len(a.Src))
	if Op(a.Op) == Avg || needsClock(bytes) {
		counter.add(bytes)
		return c.doClocked(ctx, a, bytes)
	}
	if counter.add(bytes).endsInSample() {
		return c.doClocked(ctx, a, bytes)
	}
	if err := c.engine.Do(ctx, a); err != nil {
		return c.result(err)
	}
	return nil
}

func (c *Comm) doClocked(ctx context.Context, a *cpu.Args, bytes int) (err error) {
	kind := callKind(a.Kind)
	t := c.beginClocked(ctx, kind)
	if Op(a.Op) == Avg && a.Invalid == nil {
		err = c.average(ctx, a)
	} else {
		err = c.engine.Do(ctx, a)
	}
	err = c.result(err)
	c.stopClock(t, kind, bytes, bytes <= shortBytes, err)
	return err
}

// lockSteps begins a call that takes several calls of the engine, between which
// the engine would not notice another goroutine's. Unlock w.steps to end it.
func (w *world) lockSteps() error {
	if w.steps.TryLock() {
		return nil
	}
	return w.engine.Abort("was called from two goroutines at once; make one call at a time, or queue them with Go", nil)
}

// fill completes a with the buffers and their type, and returns it.
func fill[T any](a *cpu.Args, dst, src []T) *cpu.Args {
	a.Dst, a.Src = bytesOf(dst), bytesOf(src)
	if a.Type, a.Invalid = typeOf[T](); a.Type == reduce.Opaque {
		a.ElemSize = max(sizeOf[T](), 1)
	} else if a.Op != int(Sum) {
		a.Invalid = Op(a.Op).checkFor(a.Type)
	}
	return a
}

// AllReduce sets dst, on every rank, to the reduction of all ranks' src. They
// have the same length, and may be the same slice.
func AllReduce[T Number](ctx context.Context, c *Comm, dst, src []T, op Op) error {
	return c.do(ctx, fill(&cpu.Args{Kind: wire.AllReduce, Op: int(op)}, dst, src))
}

// Reduce is [AllReduce] with the result on root alone. Elsewhere dst is ignored.
func Reduce[T Number](ctx context.Context, c *Comm, dst, src []T, op Op, root int) error {
	return c.do(ctx, fill(&cpu.Args{Kind: wire.Reduce, Op: int(op), Root: root}, dst, src))
}

// ReduceScatter reduces all ranks' src, which has a part as long as dst for each
// rank, and gives each rank its part. Dst may be the caller's own part of src.
func ReduceScatter[T Number](ctx context.Context, c *Comm, dst, src []T, op Op) error {
	return c.do(ctx, fill(&cpu.Args{Kind: wire.ReduceScatter, Op: int(op)}, dst, src))
}

// Scan sets dst to the reduction of the src of ranks 0 to the caller. They have
// the same length, and may be the same slice.
func Scan[T Number](ctx context.Context, c *Comm, dst, src []T, op Op) error {
	return c.do(ctx, fill(&cpu.Args{Kind: wire.Scan, Op: int(op)}, dst, src))
}

// ExScan is [Scan] of the ranks before the caller. It leaves rank 0's dst as it is.
func ExScan[T Number](ctx context.Context, c *Comm, dst, src []T, op Op) error {
	return c.do(ctx, fill(&cpu.Args{Kind: wire.ExScan, Op: int(op)}, dst, src))
}

// AllGather sets dst, on every rank, to all ranks' src in rank order. Src may be
// the caller's own part of dst.
func AllGather[T any](ctx context.Context, c *Comm, dst, src []T) error {
	return c.do(ctx, fill(&cpu.Args{Kind: wire.AllGather}, dst, src))
}

// Gather is [AllGather] with the result on root alone. Elsewhere dst is ignored.
func Gather[T any](ctx context.Context, c *Comm, dst, src []T, root int) error {
	return c.do(ctx, fill(&cpu.Args{Kind: wire.Gather, Root: root}, dst, src))
}

// Scatter gives each rank its part of root's src, which has a part as long as
// dst for each rank. Elsewhere src is ignored. On root, dst may be its own part of src.
func Scatter[T any](ctx context.Context, c *Comm, dst, src []T, root int) error {
	return c.do(ctx, fill(&cpu.Args{Kind: wire.Scatter, Root: root}, dst, src))
}

// Broadcast copies root's buf to every other rank's.
func Broadcast[T any](ctx context.Context, c *Comm, buf []T, root int) error {
	return c.do(ctx, fill(&cpu.Args{Kind: wire.Broadcast, Root: root}, buf, buf))
}

// AllToAll sends part j of rank i's src to part i of rank j's dst. Both have an
// equal part for each rank, and may be the same slice.
func AllToAll[T any](ctx context.Context, c *Comm, dst, src []T) error {
	return c.do(ctx, fill(&cpu.Args{Kind: wire.AllToAll}, dst, src))
}

func exchange[T any](ctx context.Context, c *Comm, kind wire.CallKind, dst []T, from int, src []T, to int) error {
	if err := c.awaitTurn(ctx); err != nil {
		return err
	}
	m := cpu.Message{Kind: kind, Dst: bytesOf(dst), From: from, Src: bytesOf(src), To: to}
	bytes := max(len(m.Dst), len(m.Src))
	t := c.begin(ctx, callKind(kind), bytes)
	var err error
	if m.Type, err = typeOf[T](); m.Type == reduce.Opaque {
		m.ElemSize = max(sizeOf[T](), 1)
	}
	if err != nil {
		err = fmt.Errorf("%v on rank %d: %w", kind, c.Rank(), err)
	} else {
		err = c.engine.Exchange(ctx, &m)
	}
	return c.end(t, callKind(kind), bytes, c.result(err))
}

// Send sends buf to another rank, which must receive the same type and length.
// Messages from one rank to another arrive in order.
//
// Send returns when buf may be reused. For a long message that is only once the
// other rank is receiving, so ranks that exchange must use [SendRecv]. For tags,
// unknown lengths and several goroutines, see [SendMessage].
func Send[T any](ctx context.Context, c *Comm, buf []T, to int) error {
	return exchange(ctx, c, wire.Send, nil, 0, buf, to)
}

// Recv fills buf with the next message from another rank.
func Recv[T any](ctx context.Context, c *Comm, buf []T, from int) error {
	return exchange(ctx, c, wire.Recv, buf, from, nil, 0)
}

// SendRecv receives dst from one rank while it sends src to another, or to the
// same one. The buffers must not overlap.
func SendRecv[T any](ctx context.Context, c *Comm, dst []T, from int, src []T, to int) error {
	return exchange(ctx, c, wire.SendRecv, dst, from, src, to)
}
