//go:build linux

package cuda_test

import (
	"runtime"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/collective/cuda"
)

// A cost is what calls have asked of the driver and of NCCL.
type cost struct{ launches, copies, records, ncclCalls, allocations, waits int64 }

// costOf counts the waits of this goroutine, and everything else of the whole process.
func (r *rank) costOf(f func()) cost {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	c := r.control
	c.WatchedThread.Store(int64(unix.Gettid()))
	defer c.WatchedThread.Store(0)
	for _, counter := range []interface{ Store(int64) }{&c.Launches, &c.Copies, &c.Records, &c.NCCLCalls, &c.AllocationCalls, &c.Waits} {
		counter.Store(0)
	}
	f()
	return cost{c.Launches.Load(), c.Copies.Load(), c.Records.Load(), c.NCCLCalls.Load(), c.AllocationCalls.Load(), c.Waits.Load()}
}

// everyCall returns a call of each kind, for ranks 0 to size-1 with chunks of n elements.
func (r *rank) everyCall(c *cuda.Comm, n int) []func() error {
	ctx, all, other := r.Context(), alloc[float32](r, n*r.size), alloc[float32](r, n*r.size)
	one, next, previous := other.Slice(0, n), (r.id+1)%r.size, (r.id+r.size-1)%r.size
	return []func() error{
		func() error { return cuda.AllReduce(ctx, c, all, all, collective.Sum) },
		func() error { return cuda.Reduce(ctx, c, all, other, collective.Max, 1) },
		func() error { return cuda.ReduceScatter(ctx, c, one, all, collective.Sum) },
		func() error { return cuda.AllGather(ctx, c, all, one) },
		func() error { return cuda.Gather(ctx, c, all, one, 1) },
		func() error { return cuda.Scatter(ctx, c, one, all, 1) },
		func() error { return cuda.Broadcast(ctx, c, all, 1) },
		func() error { return cuda.AllToAll(ctx, c, all, other) },
		func() error { return cuda.SendRecv(ctx, c, one, previous, all.Slice(0, n), next) },
	}
}

// Rank 0 makes all of its calls while its GPU stands still and no peer has made any.
func TestCallsOnlyEnqueue(t *testing.T) {
	// AllocsPerRun rounds down, which leaves out the little that the background allocates.
	const repeats = 20 // with its first run
	for j, perCall := range map[*job]cost{
		{backend: cuda.Ring, hosts: "000"}: {launches: 1},
		{backend: cuda.NCCL, hosts: "000"}: {ncclCalls: 1, records: 1},
		{backend: cuda.Ring, hosts: "001"}: {}, // only the waits and allocations are fixed
	} {
		j.doublesOnly = true
		each(t, []job{*j}, func(r *rank) {
			c := r.join(cuda.WithOnePass(1000))
			small, twoPasses := r.everyCall(c, 8), r.everyCall(c, 1000)[:1]
			calls := append(small, twoPasses...)
			if r.id != 0 {
				r.barrier()
			}
			r.control.Stall.Store(1)
			for i, call := range calls {
				var heap float64
				got := r.costOf(func() { heap = testing.AllocsPerRun(repeats-1, func() { r.must(call()) }) })
				want := cost{launches: repeats * perCall.launches, ncclCalls: repeats * perCall.ncclCalls, records: repeats * perCall.records}
				if i == len(small)-1 { // a SendRecv has two checkpoints
					want.records *= 2
				}
				if perCall == (cost{}) {
					want.launches, heap = got.launches, 0
				}
				if r.id == 0 && (got != want || heap >= 1) {
					r.Errorf("%d calls of kind %d cost %+v, and each %g allocations on the heap; want %+v and none", repeats, i, got, heap, want)
				}
			}
			r.control.Stall.Store(0)
			if r.id == 0 {
				r.barrier()
			}
			r.must(c.Wait(r.Context()))
			r.must(c.Close())
		})
	}
}

// The second segment reaches the host while the first is still waiting for the network.
func TestCopiesOverlapTheNetwork(t *testing.T) {
	const segment = 4096
	each(t, []job{{backend: cuda.Ring, hosts: "01", doublesOnly: true}}, func(r *rank) {
		c, buf := r.join(cuda.WithPieces(segment, 1<<20)), alloc[byte](r, 5*segment)
		r.control.ToHost.Store(0)
		r.control.Stall.Store(int64(r.id))
		r.must(cuda.AllReduce(r.Context(), c, buf, buf, collective.Sum))
		if r.id == 0 {
			r.eventually("two segments", func() bool { return r.control.ToHost.Load() == 2*segment })
		}
		r.barrier()
		r.control.Stall.Store(0)
		r.must(c.Close())
	})
}

// Processes take turns on a GPU, so only one may give it anything to do.
func TestOneProcessWorksForAllOnItsGPU(t *testing.T) {
	job{backend: cuda.Ring, hosts: "000", gpus: 1, doublesOnly: true}.run(t, func(r *rank) {
		c := r.join()
		calls := r.everyCall(c, 256)
		for i, call := range calls[:len(calls)-1] { // a message goes through host memory
			got := r.costOf(func() { r.must(r.complete(c, call())) })
			got.waits = 0
			if r.id > 0 && got != (cost{}) || r.id == 0 && i == 0 && got.launches != 1 {
				r.Errorf("a call of kind %d cost %+v", i, got)
			}
		}
		r.must(c.Close())
	})
}

// Far more calls than the queues hold.
func TestLongRunWithoutWait(t *testing.T) {
	if testing.Short() {
		t.Skip("it is slow under the race detector")
	}
	each(t, []job{{backend: cuda.Ring, hosts: "00", goroutines: true}, {backend: cuda.NCCL, hosts: "00"}}, func(r *rank) {
		c, buf := r.join(), alloc[int32](r, 100)
		r.must(cuda.Broadcast(r.Context(), c, buf.Slice(0, 1), 0)) // NCCL's first call would wait to connect
		if r.id == 1 {
			r.must(collective.Recv(r.Context(), r.host, []byte{0}, 0))
		}
		for i := range 1100 {
			if r.id == 0 && i == 500 {
				r.must(collective.Send(r.Context(), r.host, []byte{0}, 1))
			}
			r.must(cuda.Broadcast(r.Context(), c, buf.Slice(0, 1), 0))
		}
		r.sumRanks(c, buf)
		r.must(c.Close())
	})
}
