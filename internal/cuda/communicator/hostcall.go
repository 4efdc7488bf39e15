package communicator

import (
	"context"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/cpu/reduce"
)

// A hostCall is a call of package collective on untyped memory. Broadcast copies the
// src of its root to the dst of the others.
type hostCall struct {
	kind           wire.CallKind
	typ            reduce.Type
	op             collective.Op
	root, to, from int
}

var hostCalls = [...]func(context.Context, *collective.Comm, hostCall, []byte, []byte) error{
	reduce.Int8: callHost[int8], reduce.Uint8: callHost[uint8],
	reduce.Int32: callHost[int32], reduce.Uint32: callHost[uint32],
	reduce.Int64: callHost[int64], reduce.Uint64: callHost[uint64],
	reduce.Float32: callHost[float32], reduce.Float64: callHost[float64],
	reduce.Float16: callHost[collective.Float16], reduce.BFloat16: callHost[collective.BFloat16],
}

func (h hostCall) run(ctx context.Context, c *collective.Comm, dst, src []byte) error {
	return hostCalls[h.typ](ctx, c, h, dst, src)
}

func callHost[T collective.Elem](ctx context.Context, c *collective.Comm, h hostCall, dstBytes, srcBytes []byte) error {
	dst, src := view[T](dstBytes), view[T](srcBytes)
	switch h.kind {
	case wire.AllReduce:
		return collective.AllReduce(ctx, c, dst, src, h.op)
	case wire.Reduce:
		return collective.Reduce(ctx, c, dst, src, h.op, h.root)
	case wire.ReduceScatter:
		return collective.ReduceScatter(ctx, c, dst, src, h.op)
	case wire.AllGather:
		return collective.AllGather(ctx, c, dst, src)
	case wire.Gather:
		return collective.Gather(ctx, c, dst, src, h.root)
	case wire.Scatter:
		return collective.Scatter(ctx, c, dst, src, h.root)
	case wire.AllToAll:
		return collective.AllToAll(ctx, c, dst, src)
	case wire.Broadcast:
		if c.Rank() == h.root {
			dst = src
		}
		return collective.Broadcast(ctx, c, dst, h.root)
	case wire.Send:
		return collective.Send(ctx, c, src, h.to)
	case wire.Recv:
		return collective.Recv(ctx, c, dst, h.from)
	default:
		return collective.SendRecv(ctx, c, dst, h.from, src, h.to)
	}
}
