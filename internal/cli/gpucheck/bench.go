// Package gpucheck gives the bench and doctor commands their GPU parts.
package gpucheck

import (
	"context"
	"errors"
	"runtime"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/collective/cuda"
	"github.com/clusterenv/sdk/internal/cli/bench"
	"github.com/clusterenv/sdk/internal/cpu/reduce"
	"github.com/clusterenv/sdk/internal/cuda/communicator"
	"github.com/clusterenv/sdk/internal/cuda/driver"
	"github.com/clusterenv/sdk/internal/cuda/nccl"
)

// GPU is the bench.Device for package cuda, through its public API.
type GPU struct {
	Device *cuda.Device
	Comm   *cuda.Comm
}

// Alloc implements bench.Device.
func (g GPU) Alloc(n int) (bench.Buffer, error) {
	b, err := cuda.Alloc[float32](g.Device, n)
	return buffer{b, g.Comm}, err
}

// Call implements bench.Device. There is no barrier.
func (g GPU) Call(ctx context.Context, op bench.Op, dstBuffer, srcBuffer bench.Buffer) func() error {
	c, dst, src := g.Comm, dstBuffer.(buffer).Buffer, srcBuffer.(buffer).Buffer
	switch op {
	case bench.AllReduce:
		return func() error { return cuda.AllReduce(ctx, c, dst, src, collective.Sum) }
	case bench.AllGather:
		return func() error { return cuda.AllGather(ctx, c, dst, src) }
	case bench.ReduceScatter:
		return func() error { return cuda.ReduceScatter(ctx, c, dst, src, collective.Sum) }
	case bench.Broadcast:
		return func() error { return cuda.Broadcast(ctx, c, dst, 0) }
	case bench.AllToAll:
		return func() error { return cuda.AllToAll(ctx, c, dst, src) }
	}
	return func() error { return cuda.Copy(ctx, c, dst, src) }
}

// Wait implements bench.Device.
func (g GPU) Wait(ctx context.Context) error { return g.Comm.Wait(ctx) }

// Close closes the communicator.
func (g GPU) Close() error { return g.Comm.Close() }

type buffer struct {
	cuda.Buffer[float32]
	comm *cuda.Comm
}

func (b buffer) Slice(lo, hi int) bench.Buffer { return buffer{b.Buffer.Slice(lo, hi), b.comm} }
func (b buffer) Free() error                   { return cuda.Free(b.Buffer) }

func (b buffer) Write(ctx context.Context, from []float32) error {
	if err := cuda.CopyIn(ctx, b.comm, b.Buffer, from); err != nil {
		return err
	}
	return b.comm.Wait(ctx)
}

func (b buffer) Read(ctx context.Context, to []float32) error {
	return cuda.CopyOut(ctx, b.comm, to, b.Buffer)
}

// Direct is the yardstick for the NCCL back end: NCCL called as nccl-tests calls
// it, on a blocking communicator and with no checks. Like nccl-tests, it can hang
// if a rank is lost. It takes buffers, copies and its stream from a GPU.
//
// Only the goroutine that made it may use it.
type Direct struct {
	GPU
	gpu  driver.Context
	nccl nccl.Comm
}

// NewDirect makes a second NCCL communicator beside g's. Every rank must call it.
func NewDirect(ctx context.Context, host *collective.Comm, g GPU) (*Direct, error) {
	device, err := communicator.Pick(g.Device.Ordinal())
	if err != nil {
		return nil, err
	}
	lib, err := nccl.Open()
	if err != nil {
		return nil, err
	}
	id, err := communicator.ShareID(ctx, host, lib)
	if err != nil {
		return nil, err
	}
	runtime.LockOSThread()
	d := &Direct{GPU: g, gpu: device.GPU}
	return d, d.do(func() (err error) {
		d.nccl, err = lib.Init(id, host.Rank(), host.Size(), true)
		return err
	})
}

func (d *Direct) do(f func() error) (err error) {
	if err := d.gpu.Enter(); err != nil {
		return err
	}
	defer d.gpu.Leave()
	return f()
}

// Call implements bench.Device. An all-to-all must not be in place.
func (d *Direct) Call(ctx context.Context, op bench.Op, dst, src bench.Buffer) func() error {
	kind, ok := map[bench.Op]communicator.Kind{
		bench.AllReduce: communicator.AllReduce, bench.AllGather: communicator.AllGather, bench.ReduceScatter: communicator.ReduceScatter,
		bench.Broadcast: communicator.Broadcast, bench.AllToAll: communicator.AllToAll,
	}[op]
	if !ok {
		return d.GPU.Call(ctx, op, dst, src)
	}
	raw := func(b bench.Buffer) communicator.Buffer {
		return communicator.Buffer{Ptr: driver.Ptr(b.(buffer).Ptr()), Size: b.(buffer).Len() * reduce.Float32.Size()}
	}
	call := &communicator.Call{Kind: kind, Type: reduce.Float32, Op: collective.Sum, Dst: raw(dst), Src: raw(src)}
	issue := func() error { return communicator.Issue(d.nccl, driver.Stream(d.Comm.Stream()), call, d.Comm.Size()) }
	return func() error { return d.do(issue) }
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
	return d.do(comm.Abort)
}

// Close closes both communicators.
func (d *Direct) Close() error {
	defer runtime.UnlockOSThread()
	return errors.Join(d.abort(), d.GPU.Close())
}
