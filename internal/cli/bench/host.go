package bench

import (
	"context"
	"fmt"
	"os"

	"github.com/clusterenv/sdk/collective"
)

// Host is the Device for host memory.
type Host struct {
	Comm *collective.Comm
	// Shared takes buffers from collective.Alloc in place of the Go heap.
	Shared bool
}

// Alloc implements Device.
func (h Host) Alloc(n int) (Buffer, error) {
	if !h.Shared {
		return hostBuffer{data: make([]float32, n)}, nil
	}
	data, err := collective.Alloc[float32](h.Comm, n)
	return hostBuffer{data: data, shared: true}, err
}

// Call implements Device.
func (h Host) Call(ctx context.Context, op Op, dstBuffer, srcBuffer Buffer) func() error {
	c, dst, src := h.Comm, dstBuffer.(hostBuffer).data, srcBuffer.(hostBuffer).data
	switch op {
	case AllReduce:
		return func() error { return collective.AllReduce(ctx, c, dst, src, collective.Sum) }
	case AllGather:
		return func() error { return collective.AllGather(ctx, c, dst, src) }
	case ReduceScatter:
		return func() error { return collective.ReduceScatter(ctx, c, dst, src, collective.Sum) }
	case Broadcast:
		return func() error { return collective.Broadcast(ctx, c, dst, 0) }
	case AllToAll:
		return func() error { return collective.AllToAll(ctx, c, dst, src) }
	case Barrier:
		return func() error { return c.Barrier(ctx) }
	}
	return func() error { copy(dst, src); return nil }
}

// hostCall is Device.Call for the operations that only Host can measure.
func (p problem) hostCall(ctx context.Context, c *collective.Comm, dst, src []float32) func() error {
	if p.op == AllToAllV {
		counts := make([]int, p.ranks)
		for rank := range counts {
			counts[rank] = p.partLength(p.rank, rank)
		}
		return func() error { return collective.AllToAllV(ctx, c, dst, counts, src, counts) }
	}
	partner, first := p.partner(), p.rank%2 == 0
	return func() error {
		if first {
			if err := collective.SendMessage(ctx, c, src, partner, 0); err != nil {
				return err
			}
		}
		if _, err := collective.RecvMessageInto(ctx, c, dst, partner, 0); err != nil || first {
			return err
		}
		return collective.SendMessage(ctx, c, src, partner, 0)
	}
}

// Wait implements Device. Calls on host memory are complete when they return.
func (Host) Wait(context.Context) error { return nil }

type hostBuffer struct {
	data   []float32
	shared bool
}

func (b hostBuffer) Slice(lo, hi int) Buffer { return hostBuffer{data: b.data[lo:hi]} }

func (b hostBuffer) Write(_ context.Context, from []float32) error {
	copy(b.data, from)
	return nil
}

func (b hostBuffer) Read(_ context.Context, to []float32) error {
	copy(to, b.data)
	return nil
}

func (b hostBuffer) Free() error {
	if !b.shared {
		return nil
	}
	return collective.Free(b.data)
}

// CheckHostMemory returns an error if this host is known to be too small for
// its ranks to measure that many bytes. The runtime would end the process.
func CheckHostMemory(bytes, localRanks int) error {
	var totalKiB int
	meminfo, _ := os.ReadFile("/proc/meminfo")
	_, _ = fmt.Sscanf(string(meminfo), "MemTotal: %d kB", &totalKiB)
	if need := 2 * bytes * localRanks; totalKiB > 0 && need>>10 > totalKiB {
		return fmt.Errorf("two buffers of %d bytes for each rank need %.1f GiB, and this host has %.1f GiB: choose a smaller size",
			bytes, float64(need)/(1<<30), float64(totalKiB)/(1<<20))
	}
	return nil
}
