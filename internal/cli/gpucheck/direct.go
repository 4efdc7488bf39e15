package gpucheck

import (
	"context"
	"errors"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/internal/cli/bench"
	"github.com/clusterenv/sdk/internal/cuda/driver"
	"github.com/clusterenv/sdk/internal/cuda/nccl"
)

// Direct is the yardstick for the NCCL back end: NCCL called as nccl-tests calls it, with
// no checks. Like nccl-tests, it can hang if a rank is lost. It takes buffers, copies and
// its stream from a GPU.
//
// Only the goroutine that made it may use it.
type Direct struct {
	GPU
	gpu  driver.Context
	nccl nccl.Comm
}

// NewDirect makes a second NCCL communicator beside g's. Every rank must call it.
func NewDirect(ctx context.Context, host *collective.Comm, g GPU) (*Direct, error) {
	cuda, err1 := driver.Open()
	lib, err2 := nccl.Open()
	if err := errors.Join(err1, err2); err != nil {
		return nil, err
	}
	gpu, err := cuda.Retain(g.Device.Ordinal())
	if err != nil {
		return nil, err
	}
	id, err := nccl.ShareID(ctx, host, lib)
	if err != nil {
		return nil, err
	}
	if err := gpu.Enter(); err != nil {
		return nil, err
	}
	comm, err := lib.Init(ctx, id, host.Rank(), host.Size())
	if err != nil {
		gpu.Leave()
		return nil, err
	}
	return &Direct{g, gpu, comm}, nil
}

// Call implements bench.Device. An all-to-all must not be in place.
func (d *Direct) Call(ctx context.Context, op bench.Op, dstBuffer, srcBuffer bench.Buffer) func() error {
	out, in := dstBuffer.(buffer), srcBuffer.(buffer)
	s, dst, src := driver.Stream(d.Comm.Stream()), driver.Ptr(out.Ptr()), driver.Ptr(in.Ptr())
	switch op {
	case bench.AllReduce:
		return func() error { return d.nccl.AllReduce(s, dst, src, in.Len(), nccl.Float32, nccl.Sum) }
	case bench.AllGather:
		return func() error { return d.nccl.AllGather(s, dst, src, in.Len(), nccl.Float32) }
	case bench.ReduceScatter:
		return func() error { return d.nccl.ReduceScatter(s, dst, src, out.Len(), nccl.Float32, nccl.Sum) }
	case bench.Broadcast:
		return func() error { return d.nccl.Broadcast(s, dst, out.Len(), nccl.Float32, 0) }
	case bench.AllToAll:
		var messages []nccl.Message
		for peer, chunk := 0, 4*in.Len()/d.Comm.Size(); peer < d.Comm.Size() && chunk > 0; peer++ {
			messages = append(messages,
				nccl.Message{Ptr: src.Add(peer * chunk), Size: chunk, Peer: peer, Send: true},
				nccl.Message{Ptr: dst.Add(peer * chunk), Size: chunk, Peer: peer})
		}
		return func() error { return d.nccl.Exchange(s, messages) }
	}
	return d.GPU.Call(ctx, op, dstBuffer, srcBuffer)
}

// Wait implements bench.Device. After a failure it aborts, or freeing the buffers would hang.
func (d *Direct) Wait(ctx context.Context) error {
	if err := d.GPU.Wait(ctx); err != nil {
		return errors.Join(err, d.abort())
	}
	return nil
}

func (d *Direct) abort() error {
	comm := d.nccl
	if d.nccl = nil; comm == nil {
		return nil
	}
	return comm.Abort()
}

// Close closes both communicators.
func (d *Direct) Close() error {
	defer d.gpu.Leave()
	return errors.Join(d.abort(), d.GPU.Close())
}
