package cuda

import (
	"context"
	"errors"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/cpu/reduce"
	"github.com/clusterenv/sdk/internal/cuda/communicator"
)

// AllReduce enqueues dst[i] = op over all ranks of src[i]. The two have the same
// length, and may be the same buffer.
//
// Like every call here, it counts only once [Comm.Wait] has returned nil. ctx bounds
// the call, not the work that it leaves on the stream.
func AllReduce[T collective.Elem](ctx context.Context, c *Comm, dst, src Buffer[T], op collective.Op) error {
	return run(ctx, c, communicator.Call{Kind: wire.AllReduce, Op: op}, dst, src)
}

// Reduce is [AllReduce] with the result on root alone. Elsewhere dst is ignored.
func Reduce[T collective.Elem](ctx context.Context, c *Comm, dst, src Buffer[T], op collective.Op, root int) error {
	return run(ctx, c, communicator.Call{Kind: wire.Reduce, Op: op, Root: root}, dst, src)
}

// ReduceScatter enqueues the reduction of src, which has a chunk of dst's length
// for each rank, and gives each rank its chunk in dst. In place, dst is this
// rank's chunk of src.
func ReduceScatter[T collective.Elem](ctx context.Context, c *Comm, dst, src Buffer[T], op collective.Op) error {
	return run(ctx, c, communicator.Call{Kind: wire.ReduceScatter, Op: op}, dst, src)
}

// AllGather enqueues the filling of dst with every rank's src, in rank order. In
// place, src is this rank's chunk of dst.
func AllGather[T collective.Elem](ctx context.Context, c *Comm, dst, src Buffer[T]) error {
	return run(ctx, c, communicator.Call{Kind: wire.AllGather}, dst, src)
}

// Gather is [AllGather] with the result on root alone. Elsewhere dst is ignored.
func Gather[T collective.Elem](ctx context.Context, c *Comm, dst, src Buffer[T], root int) error {
	return run(ctx, c, communicator.Call{Kind: wire.Gather, Root: root}, dst, src)
}

// Scatter enqueues the copy to each rank of its chunk of root's src, which has a chunk
// of dst's length for each rank. Elsewhere src is ignored. On root, dst may be its own
// chunk of src.
func Scatter[T collective.Elem](ctx context.Context, c *Comm, dst, src Buffer[T], root int) error {
	return run(ctx, c, communicator.Call{Kind: wire.Scatter, Root: root}, dst, src)
}

// Broadcast enqueues a copy of root's buf to that of every other rank.
func Broadcast[T collective.Elem](ctx context.Context, c *Comm, buf Buffer[T], root int) error {
	return run(ctx, c, communicator.Call{Kind: wire.Broadcast, Root: root}, buf, buf)
}

// AllToAll enqueues an exchange in which chunk j of rank i's src becomes chunk i
// of rank j's dst. The two have the same length, a multiple of the number of
// ranks, and may be the same buffer.
func AllToAll[T collective.Elem](ctx context.Context, c *Comm, dst, src Buffer[T]) error {
	return run(ctx, c, communicator.Call{Kind: wire.AllToAll}, dst, src)
}

// Send enqueues the sending of buf to another rank, which must receive the same type and
// length. Messages from one rank to another arrive in order. Later work may wait until
// the other rank receives, so ranks that exchange must use [SendRecv].
func Send[T collective.Elem](ctx context.Context, c *Comm, buf Buffer[T], to int) error {
	return run(ctx, c, communicator.Call{Kind: wire.Send, To: to}, Buffer[T]{}, buf)
}

// Recv enqueues the filling of buf with the next message from another rank.
func Recv[T collective.Elem](ctx context.Context, c *Comm, buf Buffer[T], from int) error {
	return run(ctx, c, communicator.Call{Kind: wire.Recv, From: from}, buf, Buffer[T]{})
}

// SendRecv enqueues a [Recv] of dst and a [Send] of src, neither of which waits for the
// other. The buffers must not overlap.
func SendRecv[T collective.Elem](ctx context.Context, c *Comm, dst Buffer[T], from int, src Buffer[T], to int) error {
	return run(ctx, c, communicator.Call{Kind: wire.SendRecv, From: from, To: to}, dst, src)
}

// CopyIn enqueues a copy of src to dst, which has the same length. It is local, and
// src may be changed as soon as it returns. It waits for the stream only to reuse one of
// its two pieces of pinned memory.
func CopyIn[T collective.Elem](ctx context.Context, c *Comm, dst Buffer[T], src []T) error {
	return c.call("CopyIn", func() error { return communicator.CopyIn(ctx, c.core, dst.raw, src) })
}

// CopyOut waits as [Comm.Wait] does, and then copies src to dst, which has the
// same length. It is local.
func CopyOut[T collective.Elem](ctx context.Context, c *Comm, dst []T, src Buffer[T]) error {
	return c.call("CopyOut", func() error { return communicator.CopyOut(ctx, c.core, dst, src.raw) })
}

// Copy enqueues a copy of src to dst, which has the same length and does not
// overlap it in part. It is local.
func Copy[T collective.Elem](ctx context.Context, c *Comm, dst, src Buffer[T]) error {
	return c.call("Copy", func() error { return communicator.Copy[T](ctx, c.core, dst.raw, src.raw) })
}

func run[T collective.Elem](ctx context.Context, c *Comm, call communicator.Call, dst, src Buffer[T]) error {
	call.Type, call.Dst, call.Src = typeOf[T](), dst.raw, src.raw
	return c.call(call.Kind.String(), func() error { return c.core.Run(ctx, call) })
}

func (c *Comm) call(name string, f func() error) error {
	if c == nil || c.core == nil {
		return named(name, errors.New("the communicator is not from Join"))
	}
	return named(name, f())
}

func typeOf[T collective.Elem]() reduce.Type {
	switch any(T(0)).(type) {
	case int8:
		return reduce.Int8
	case uint8:
		return reduce.Uint8
	case int32:
		return reduce.Int32
	case uint32:
		return reduce.Uint32
	case int64:
		return reduce.Int64
	case uint64:
		return reduce.Uint64
	case float32:
		return reduce.Float32
	case float64:
		return reduce.Float64
	case collective.Float16:
		return reduce.Float16
	default:
		return reduce.BFloat16
	}
}
