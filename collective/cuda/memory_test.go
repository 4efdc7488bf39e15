package cuda_test

import (
	"errors"
	"math"
	"strings"
	"testing"
	"unsafe"

	"go.uber.org/goleak"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/collective/cuda"
	"github.com/clusterenv/sdk/internal/testenv/cudatest"
)

func TestBytesMovedByAllReduce(t *testing.T) {
	const size = 1 << 20
	for hosts, want := range map[string]struct{ overTheBus, fromPeers int64 }{
		"0000": {0, size * 3 / 2}, // 2(n-1)/n, the least possible; nothing leaves the GPUs
		"0011": {size / 2, size},  // a host's GPUs share the way to the network
	} {
		each(t, []job{{backend: cuda.Ring, hosts: hosts, doublesOnly: true}}, func(r *rank) {
			c, buf, n := r.join(), alloc[byte](r, size), r.control
			n.FromPeers.Store(0)
			n.ToHost.Store(0)
			n.ToDevice.Store(0)
			r.must(r.complete(c, cuda.AllReduce(r.Context(), c, buf, buf, collective.Sum)))
			if n.ToHost.Load() != want.overTheBus || n.ToDevice.Load() != want.overTheBus || n.FromPeers.Load() != want.fromPeers {
				r.Errorf("%d to the host, %d back and %d from peers; want %+v", n.ToHost.Load(), n.ToDevice.Load(), n.FromPeers.Load(), want)
			}
			r.must(c.Close())
		})
	}
}

func TestFreeOutlastsTheLeadersImports(t *testing.T) {
	job{backend: cuda.Ring, hosts: "00", gpus: 1, doublesOnly: true}.run(t, func(r *rank) {
		c, small := r.join(), alloc[int32](r, 100)
		r.sumRanks(c, small)
		const many = 11
		allocations, imports := r.control.Allocations.Load(), r.control.Imports.Load()
		var exported []cuda.Buffer[int32]
		for range many {
			exported = append(exported, alloc[int32](r, large))
			r.sumRanks(c, exported[len(exported)-1])
		}
		for _, buf := range exported {
			r.must(cuda.Free(buf))
		}
		if got := r.control.Allocations.Load(); got != allocations+many {
			r.Fatalf("%d allocations while the peer has them open; want %d", got, allocations+many)
		}
		r.sumRanks(c, small)
		r.sumRanks(c, small)
		if a, i := r.control.Allocations.Load(), r.control.Imports.Load(); a != allocations || i != imports {
			r.Fatalf("%d allocations and %d imports are left; want %d and %d", a, i, allocations, imports)
		}
		r.must(c.Close())
		r.mustHold(1)
	})
}

func TestSmallBuffersShareBlocks(t *testing.T) {
	job{hosts: "0", doublesOnly: true}.run(t, func(r *rank) {
		var all []cuda.Buffer[byte]
		for i := range 100 {
			all = append(all, alloc[byte](r, 30_001))
			if all[i].Ptr()%256 != 0 || i > 0 && all[i].Ptr()-all[i-1].Ptr() < 30_001 {
				r.Fatalf("buffer %d is at %#x", i, all[i].Ptr())
			}
		}
		r.mustHold(2)
		for _, buf := range all[1:] {
			r.must(cuda.Free(buf))
		}
		r.mustHold(1)
		r.must(cuda.Free(all[0]))
		r.mustHold(0)
	})
}

func TestBuffersServeSeveralCommunicators(t *testing.T) {
	job{backend: cuda.Ring, hosts: "00", gpus: 1}.run(t, func(r *rank) {
		buf, first, second := alloc[int32](r, large), r.join(), r.join()
		r.sumRanks(first, buf)
		r.sumRanks(second, buf)
		r.must(first.Close())
		r.sumRanks(second, buf)
		r.must(second.Close())
		r.must(cuda.Free(buf))
		r.mustHold(0)
	})
}

func TestRingWithoutIPC(t *testing.T) {
	for name, tc := range map[string]struct{ setting, want string }{
		"refused":    {"DOUBLE_IPC=0", "cuIpcOpenMemHandle"},
		"wrong data": {"DOUBLE_IPC=2", "wrong data"},
	} {
		t.Run(name, func(t *testing.T) {
			job{backend: cuda.Ring, hosts: "0011", doublesOnly: true, env: onRank(3, tc.setting)}.run(t, func(r *rank) {
				c, buf := r.join(), alloc[int32](r, large)
				_, reason := c.Backend()
				r.mustSay(errors.New(reason), "CUDA IPC does not work for ranks 2-3", "rank 3", tc.want)
				r.sumRanks(c, buf)
				r.must(c.Close())
				r.mustHold(1)
			})
		})
	}
}

func onRank(rank int, env ...string) func(int) []string {
	return func(r int) []string {
		if r == rank {
			return env
		}
		return nil
	}
}

// Rank 0's kernel waits for rank 1, which must not wait for the device in turn.
func TestFreeWhileAnotherGoroutineWaits(t *testing.T) {
	job{backend: cuda.Ring, hosts: "00", gpus: 1, goroutines: true}.run(t, func(r *rank) {
		c, buf, spare := r.join(), alloc[int32](r, large), alloc[int32](r, large)
		if r.id == 0 {
			r.must(cuda.AllReduce(r.Context(), c, buf.Slice(0, 8), buf.Slice(0, 8), collective.Sum))
		}
		r.barrier()
		before := r.control.Allocations.Load()
		r.barrier()
		r.must(cuda.Free(spare))
		r.barrier()
		if r.id == 1 {
			r.must(cuda.AllReduce(r.Context(), c, buf.Slice(0, 8), buf.Slice(0, 8), collective.Sum))
		}
		r.must(c.Wait(r.Context()))
		r.barrier()
		if got := r.control.Allocations.Load(); got != before-2 && !cudatest.OnHardware() {
			r.Errorf("%d allocations once the GPU is idle; want %d", got, before-2)
		}
		r.barrier()
		r.must(c.Close())
		r.mustHold(2)
	})
}

// Each rank frees behind a call that the other makes only after its own Free.
func TestFreeBetweenCallsOnTwoGPUs(t *testing.T) {
	each(t, []job{{backend: cuda.Ring, hosts: "00", doublesOnly: true}, {backend: cuda.NCCL, hosts: "00", doublesOnly: true}}, func(r *rank) {
		var (
			comms        [2]*cuda.Comm
			bufs, spares [2]cuda.Buffer[int32]
			err          error
		)
		for i := range comms {
			r.device, err = cuda.Pick(2*i + r.id)
			r.must(err)
			comms[i], bufs[i], spares[i] = r.join(), alloc[int32](r, 8), alloc[int32](r, large)
		}
		before := r.control.Allocations.Load()
		for _, i := range []int{r.id, 1 - r.id} {
			r.must(cuda.AllReduce(r.Context(), comms[i], bufs[i], bufs[i], collective.Sum))
			r.must(cuda.Free(spares[i]))
		}
		r.must(errors.Join(comms[0].Wait(r.Context()), comms[1].Wait(r.Context())))
		if got := r.control.Allocations.Load(); got != before-2 {
			r.Errorf("%d allocations once the GPUs are idle; want %d", got, before-2)
		}
		r.must(errors.Join(comms[0].Close(), comms[1].Close()))
		r.mustHold(2)
	})
}

// The copy is on the stream of a Comm whose kernels never wait.
func TestPostponedFreeWaitsForEveryComm(t *testing.T) {
	job{backend: cuda.Ring, hosts: "00", goroutines: true, doublesOnly: true}.run(t, func(r *rank) {
		ctx, c, buf := r.Context(), r.join(), alloc[int32](r, large)
		alone, err := r.host.Split(ctx, r.id, 0)
		r.must(err)
		defer alone.Close()
		own, err := cuda.Join(ctx, alone, r.device, cuda.WithBackend(cuda.Ring))
		r.must(err)
		r.must(cuda.CopyIn(ctx, own, buf.Slice(0, 1), []int32{1}))
		r.must(cuda.Free(buf))
		r.must(errors.Join(own.Close(), c.Close()))
		r.mustHold(0)
	})
}

func TestCloseLeavesNothing(t *testing.T) {
	for _, backend := range backends {
		t.Run(string(backend), func(t *testing.T) {
			job{backend: backend, hosts: "001"}.run(t, func(r *rank) {
				before := goleak.IgnoreCurrent()
				c, buf := r.join(), alloc[int32](r, large)
				r.must(cuda.AllReduce(r.Context(), c, buf.Slice(0, 99), buf.Slice(0, 99), collective.Max)) // Close waits for it
				r.must(c.Close())
				r.must(c.Close())
				if err := cuda.Broadcast(r.Context(), c, buf, 0); !errors.Is(err, collective.ErrClosed) || !errors.Is(c.Err(), collective.ErrClosed) {
					r.Errorf("after Close: got %v and %v; want ErrClosed", err, c.Err())
				}
				r.must(cuda.Free(buf))
				r.mustHold(0)
				r.must(r.host.Close())
				goleak.VerifyNone(r, before)
			})
		})
	}
}

func TestBufferMistakes(t *testing.T) {
	job{hosts: "0"}.run(t, func(r *rank) {
		buf := alloc[float32](r, 8)
		wrap := func(ptr uintptr, n int) error {
			_, err := cuda.Wrap[float32](r.device, ptr, n)
			return err
		}
		heap := make([]float32, 1<<20)
		r.mustSay(wrap(uintptr(unsafe.Pointer(&heap[0])), 8), "not device memory", "CopyIn")
		r.mustSay(wrap(0, 8), "not device memory")
		r.mustSay(wrap(buf.Ptr()+1, 1), "not aligned")
		r.mustSay(wrap(buf.Ptr()+4, 1<<30), "has room for")
		r.mustSay(wrap(buf.Ptr(), -1), "not a possible number")

		pinned, err := r.gpu().AllocPinned(64)
		r.must(err)
		r.mustSay(wrap(uintptr(pinned.Ptr), 8), "pinned host memory")

		for n, want := range map[int]string{-1: "not a possible number", math.MaxInt / 2: "not a possible number", 1 << 38: "out of memory"} {
			_, err := cuda.Alloc[float32](r.device, n)
			r.mustSay(err, want)
		}
		_, err = cuda.Alloc[float32](nil, 1)
		r.mustSay(err, "not from Pick")
		_, err = cuda.Pick(-1)
		if !cudatest.OnHardware() { // with one GPU the local rank does not matter
			r.mustSay(err, "local rank is unknown")
		}
		_, err = cuda.Join(r.Context(), nil, r.device)
		r.mustSay(err, "nil")
		r.mustSay(cuda.Broadcast(r.Context(), nil, buf, 0), "not from Join")

		wrapped, err := cuda.Wrap[float32](r.device, buf.Ptr(), 8)
		r.must(err)
		r.mustSay(cuda.Free(wrapped), "not from Alloc")
		r.mustSay(cuda.Free(buf.Slice(0, 4)), "only a part")
		r.must(cuda.Free(buf))
		r.mustSay(cuda.Free(buf), "has been freed")
		r.must(cuda.Free(alloc[float32](r, 0)))
	})
}

func TestSecondFreeSparesLaterAllocations(t *testing.T) {
	job{backend: cuda.Ring, hosts: "0"}.run(t, func(r *rank) {
		c := r.join()
		for _, n := range []int{100, large} {
			first := alloc[int32](r, n)
			r.must(cuda.Free(first))
			later := alloc[int32](r, n) // a real driver gives it the same address
			r.mustSay(cuda.Free(first), "has been freed")
			r.mustSay(cuda.Free(first.Slice(0, n)), "has been freed")
			r.sumRanks(c, later)
			r.must(cuda.Free(later))
		}
		r.must(c.Close())
		r.mustHold(0)
	})
}

func TestSecondGPU(t *testing.T) {
	job{hosts: "0", doublesOnly: true}.run(t, func(r *rank) {
		other, err := cuda.Pick(8 + 3)
		r.must(err)
		if other.Ordinal() != 3 || !strings.HasPrefix(other.String(), "GPU 3: ") {
			r.Fatalf("local rank 11 with 8 GPUs got %v", other)
		}
		buf, err := cuda.Alloc[int8](other, 1)
		r.must(err)
		_, err = cuda.Wrap[int8](r.device, buf.Ptr(), 1)
		r.mustSay(err, "on GPU 3, not on GPU 0")

		there, err := cuda.Join(r.Context(), r.host, other)
		r.must(err)
		_, err = r.tryJoin(cuda.WithStream(there.Stream()))
		r.mustSay(err, "not in the primary context")
		_, err = r.tryJoin(cuda.WithStream(2))
		r.mustSay(err, "per-thread")
		r.mustSay(cuda.Broadcast(r.Context(), r.join(), buf, 0), "on GPU 3, and the communicator on GPU 0")
	})
}
