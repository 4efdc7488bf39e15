package cuda_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/collective/collectivetest"
	"github.com/clusterenv/sdk/collective/cuda"
	"github.com/clusterenv/sdk/internal/cuda/driver"
)

// BenchmarkGoroutines times an allreduce of 1 KiB between ranks of one process on one GPU,
// call by call and replayed from a graph. scripts/gpu-check runs it.
func BenchmarkGoroutines(b *testing.B) {
	device, err := cuda.Pick(0)
	if err != nil {
		b.Skip(err)
	}
	for _, ranks := range []int{2, 8} {
		for _, form := range []string{"calls", "graph"} {
			b.Run(fmt.Sprintf("%d/%s", ranks, form), func(b *testing.B) {
				err := collectivetest.Run(b.Context(), ranks, func(ctx context.Context, host *collective.Comm) error {
					c, err := cuda.Join(ctx, host, device, cuda.WithBackend(cuda.Ring))
					if err != nil {
						return err
					}
					return errors.Join(timeAllReduce(ctx, b, host, c, device, form == "graph"), c.Close())
				})
				if err != nil {
					b.Fatal(err)
				}
			})
		}
	}
}

func timeAllReduce(ctx context.Context, b *testing.B, host *collective.Comm, c *cuda.Comm, device *cuda.Device, inGraph bool) error {
	if _, reason := c.Backend(); !strings.Contains(reason, "meet on the GPUs") {
		return errors.New(reason)
	}
	const n, callsInBatch = 256, 10
	buf, err := cuda.Alloc[float32](device, 2*n)
	if err != nil {
		return err
	}
	src, dst, values := buf.Slice(0, n), buf.Slice(n, 2*n), make([]float32, n)
	values[n-1] = 1
	if err := cuda.CopyIn(ctx, c, src, values); err != nil {
		return err
	}
	batch := func() (err error) {
		for range callsInBatch {
			err = cuda.AllReduce(ctx, c, dst, src, collective.Sum) // a failure sticks
		}
		return err
	}
	if inGraph {
		lib, _ := driver.Open() // Pick has succeeded
		gpu, err := lib.Retain(device.Ordinal())
		if err != nil {
			return err
		}
		graph, err := gpu.Capture(driver.Stream(c.Stream()), batch)
		if err != nil {
			return err
		}
		defer gpu.DestroyGraph(graph) //nolint:errcheck // the figure does not depend on it
		batch = func() error { return gpu.Replay(graph, driver.Stream(c.Stream())) }
	}

	if err := errors.Join(host.Barrier(ctx), batch(), c.Wait(ctx), host.Barrier(ctx)); err != nil {
		return err
	}
	batches, start := b.N/callsInBatch+1, time.Now()
	for i := 0; i < batches && err == nil; i++ {
		err = batch()
	}
	if err := errors.Join(err, c.Wait(ctx), host.Barrier(ctx)); err != nil {
		return err
	}
	if c.Rank() == 0 {
		b.ReportMetric(float64(time.Since(start))/float64(batches*callsInBatch), "ns/op")
	}
	if err := cuda.CopyOut(ctx, c, values, dst); err != nil || values[n-1] != float32(c.Size()) {
		return errors.Join(fmt.Errorf("the sum is %g; want %d", values[n-1], c.Size()), err)
	}
	return cuda.Free(buf)
}
