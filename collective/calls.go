package collective

import (
	"context"

	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/cpu"
)

func (c *Comm) do(ctx context.Context, args *cpu.Args) error {
	if err := c.awaitTurn(ctx); err != nil {
		return err
	}
	return c.result(c.engine.Do(ctx, args))
}

func call[T Elem](ctx context.Context, c *Comm, kind wire.CallKind, dst, src []T, op Op, root int) error {
	return c.do(ctx, &cpu.Args{Kind: kind, Type: typeOf[T](), Op: int(op), Root: root, Dst: bytesOf(dst), Src: bytesOf(src)})
}

// AllReduce sets dst, on every rank, to the reduction of all ranks' src. They
// have the same length, and may be the same slice.
func AllReduce[T Elem](ctx context.Context, c *Comm, dst, src []T, op Op) error {
	return call(ctx, c, wire.AllReduce, dst, src, op, 0)
}

// Reduce is [AllReduce] with the result on root alone. Elsewhere dst is ignored.
func Reduce[T Elem](ctx context.Context, c *Comm, dst, src []T, op Op, root int) error {
	return call(ctx, c, wire.Reduce, dst, src, op, root)
}

// ReduceScatter reduces all ranks' src, which has a part as long as dst for each
// rank, and gives each rank its part. Dst may be the caller's own part of src.
func ReduceScatter[T Elem](ctx context.Context, c *Comm, dst, src []T, op Op) error {
	return call(ctx, c, wire.ReduceScatter, dst, src, op, 0)
}

// AllGather sets dst, on every rank, to all ranks' src in rank order. Src may be
// the caller's own part of dst.
func AllGather[T Elem](ctx context.Context, c *Comm, dst, src []T) error {
	return call(ctx, c, wire.AllGather, dst, src, 0, 0)
}

// Gather is [AllGather] with the result on root alone. Elsewhere dst is ignored.
func Gather[T Elem](ctx context.Context, c *Comm, dst, src []T, root int) error {
	return call(ctx, c, wire.Gather, dst, src, 0, root)
}

// Scatter gives each rank its part of root's src, which has a part as long as
// dst for each rank. Elsewhere src is ignored. On root, dst may be its own part of src.
func Scatter[T Elem](ctx context.Context, c *Comm, dst, src []T, root int) error {
	return call(ctx, c, wire.Scatter, dst, src, 0, root)
}

// Broadcast copies root's buf to every other rank's.
func Broadcast[T Elem](ctx context.Context, c *Comm, buf []T, root int) error {
	return call(ctx, c, wire.Broadcast, buf, buf, 0, root)
}

// AllToAll sends part j of rank i's src to part i of rank j's dst. Both have an
// equal part for each rank, and may be the same slice.
func AllToAll[T Elem](ctx context.Context, c *Comm, dst, src []T) error {
	return call(ctx, c, wire.AllToAll, dst, src, 0, 0)
}

func exchange[T Elem](ctx context.Context, c *Comm, kind wire.CallKind, dst []T, from int, src []T, to int) error {
	if err := c.awaitTurn(ctx); err != nil {
		return err
	}
	message := cpu.Message{Kind: kind, Type: typeOf[T](), Dst: bytesOf(dst), From: from, Src: bytesOf(src), To: to}
	return c.result(c.engine.Exchange(ctx, &message))
}

// Send sends buf to another rank, which must receive the same type and length.
// Messages from one rank to another arrive in order.
//
// Send returns when buf may be reused. For a long message that is only once the
// other rank is receiving, so ranks that exchange must use [SendRecv].
func Send[T Elem](ctx context.Context, c *Comm, buf []T, to int) error {
	return exchange(ctx, c, wire.Send, nil, 0, buf, to)
}

// Recv fills buf with the next message from another rank.
func Recv[T Elem](ctx context.Context, c *Comm, buf []T, from int) error {
	return exchange(ctx, c, wire.Recv, buf, from, nil, 0)
}

// SendRecv receives dst from one rank while it sends src to another, or to the
// same one. The buffers must not overlap.
func SendRecv[T Elem](ctx context.Context, c *Comm, dst []T, from int, src []T, to int) error {
	return exchange(ctx, c, wire.SendRecv, dst, from, src, to)
}
