// Package gpucheck gives the bench and doctor commands their GPU parts. It implements their
// interfaces, so that neither has to import CUDA.
package gpucheck

import (
	"context"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/collective/cuda"
	"github.com/clusterenv/sdk/internal/cli/bench"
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
