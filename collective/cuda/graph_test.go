package cuda_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/collective/cuda"
	"github.com/clusterenv/sdk/internal/cuda/driver"
)

// capture does what a framework would, and returns functions that replay and destroy the graph.
func (r *rank) capture(c *cuda.Comm, f func() error) (replay, destroy func()) {
	r.Helper()
	gpu, stream := r.gpu(), driver.Stream(c.Stream())
	graph, err := gpu.Capture(stream, f)
	r.must(err)
	r.barrier() // in one process, a replay must not meet another rank's capture
	return func() { r.must(gpu.Replay(graph, stream)) }, func() { r.must(gpu.DestroyGraph(graph)) }
}

// capturable has jobs whose calls can be captured on any machine.
func capturable(hosts string) []job {
	return []job{{backend: cuda.Ring, hosts: hosts, goroutines: true}, {backend: cuda.NCCL, hosts: hosts}}
}

func TestGraphs(t *testing.T) {
	each(t, append(capturable("000"), job{backend: cuda.Ring, hosts: "000", doublesOnly: true}), func(r *rank) {
		const n = 300
		ctx, c := r.Context(), r.join(cuda.WithPieces(512, 1024))
		a, b, other := alloc[int64](r, n), alloc[int64](r, n), alloc[int32](r, 100)
		// A replay triples a, whose average then passes round the ranks.
		replay, destroy := r.capture(c, func() error {
			return errors.Join(
				cuda.AllReduce(ctx, c, b, a, collective.Sum),
				cuda.AllReduce(ctx, c, b, b, collective.Avg),
				cuda.SendRecv(ctx, c, a, (r.id+2)%3, b, (r.id+1)%3),
				cuda.Copy(ctx, c, b, a),
			)
		})
		for round := range int64(3) {
			r.must(cuda.CopyIn(ctx, c, a, slices.Repeat([]int64{round + 1}, n)))
			replay()
			r.sumRanks(c, other)
			replay()
			replay()
			got := make([]int64, n)
			r.must(cuda.CopyOut(ctx, c, got, b))
			if want := 27 * (round + 1); slices.Min(got) != want || slices.Max(got) != want {
				r.Fatalf("got %v; want all %d", got, want)
			}
		}
		destroy()
		r.must(c.Close())
	})
}

// No host sees a replay, so the kernels have to find the mismatch.
func TestRanksReplayDifferentGraphs(t *testing.T) {
	job{backend: cuda.Ring, hosts: "00", goroutines: true}.run(t, func(r *rank) {
		c, buf := r.join(), alloc[int32](r, 100)
		var replays []func()
		for _, op := range []collective.Op{collective.Sum, collective.Max} {
			replay, destroy := r.capture(c, func() error { return cuda.AllReduce(r.Context(), c, buf, buf, op) })
			defer destroy()
			replays = append(replays, replay)
		}
		replays[r.id]()
		err := c.Wait(r.Context())
		if _, ok := errors.AsType[*collective.MismatchError](err); !ok {
			r.Errorf("got %v; want a MismatchError", err)
		}
		r.must(c.Close())
	})
}

func TestRankIsLostDuringAReplay(t *testing.T) {
	each(t, []job{{backend: cuda.Ring, hosts: "00", doublesOnly: true}, {backend: cuda.NCCL, hosts: "00"}}, func(r *rank) {
		c, buf := r.join(), alloc[int32](r, 100)
		replay, destroy := r.capture(c, func() error { return cuda.AllReduce(r.Context(), c, buf, buf, collective.Sum) })
		replay()
		r.must(c.Wait(r.Context()))
		r.barrier()
		if r.id == 1 {
			time.Sleep(100 * time.Millisecond)
			r.die()
		}
		replay()
		r.mustBlame(c.Wait(r.Context()), 1)
		destroy()
		r.must(c.Close())
	})
}

func TestReplayedCollectiveNeedsAClosedPeer(t *testing.T) {
	replayPastAClose(t, func(r *rank, c *cuda.Comm, buf cuda.Buffer[int32]) error {
		return cuda.AllReduce(r.Context(), c, buf, buf, collective.Sum)
	})
}

func TestReplayedRecvNeedsAClosedPeer(t *testing.T) {
	replayPastAClose(t, func(r *rank, c *cuda.Comm, buf cuda.Buffer[int32]) error {
		if r.id == 0 {
			return cuda.Recv(r.Context(), c, buf, 1)
		}
		return cuda.Send(r.Context(), c, buf, 0)
	})
}

// replayPastAClose has rank 1 close after one replay, which is no fault until rank 0 replays again.
func replayPastAClose(t *testing.T, call func(*rank, *cuda.Comm, cuda.Buffer[int32]) error) {
	each(t, append(capturable("00"), job{backend: cuda.Ring, hosts: "00", doublesOnly: true}), func(r *rank) {
		c, buf := r.join(), alloc[int32](r, 100)
		replay, destroy := r.capture(c, func() error { return call(r, c, buf) })
		replay()
		r.must(c.Wait(r.Context()))
		r.barrier()
		if r.id == 0 {
			time.Sleep(100 * time.Millisecond) // for any false alarm to arrive
			r.must(c.Wait(r.Context()))
			replay()
			r.mustBlame(c.Wait(r.Context()), 1)
		}
		destroy()
		r.must(c.Close())
	})
}

// Rank 0 sees no sign that rank 1 is done, as if that had closed in another network namespace.
func TestCloseGivesUpOnAReplayedSend(t *testing.T) {
	job{backend: cuda.Ring, hosts: "00", doublesOnly: true}.run(t, func(r *rank) {
		c, buf := r.join(cuda.WithCloseLimit(50*time.Millisecond)), alloc[int32](r, 100)
		replay, destroy := r.capture(c, func() error {
			if r.id == 0 {
				return cuda.Send(r.Context(), c, buf, 1)
			}
			return cuda.Recv(r.Context(), c, buf, 0)
		})
		if r.id == 1 {
			destroy()
			r.eventually("the failure", func() bool { return c.Err() != nil })
			r.mustBlame(c.Err(), 0)
			r.must(c.Close())
			return
		}
		replay()
		r.must(c.Wait(r.Context()))
		destroy()
		r.mustSay(c.Close(), "did not finish within 50ms of Close")
	})
}

// Rank 0's call is in flight, and so is being polled, for the whole of its capture on another stream.
func TestBackgroundWorkSparesACapture(t *testing.T) {
	each(t, []job{{backend: cuda.NCCL, hosts: "00"}, {backend: cuda.Ring, hosts: "01", doublesOnly: true}}, func(r *rank) {
		c, buf, gpu := r.join(), alloc[int32](r, 100), r.gpu()
		r.sumRanks(c, buf) // NCCL's first call would wait to connect
		if r.id == 1 {
			r.barrier()
		}
		r.must(cuda.AllReduce(r.Context(), c, buf, buf, collective.Sum))
		if r.id == 0 {
			stream, err := gpu.NewStream()
			r.must(err)
			graph, err := gpu.Capture(stream, func() error {
				time.Sleep(50 * time.Millisecond)
				return gpu.Copy(stream, driver.Ptr(buf.Ptr()), driver.Ptr(buf.Ptr()).Add(4), 4)
			})
			r.must(err)
			r.must(errors.Join(gpu.DestroyGraph(graph), gpu.DestroyStream(stream)))
			r.barrier()
		}
		r.must(c.Close())
	})
}

func TestPostponedFreeSparesACapture(t *testing.T) {
	job{backend: cuda.Ring, hosts: "00", goroutines: true, doublesOnly: true}.run(t, func(r *rank) {
		c, spare, gpu := r.join(), alloc[int32](r, large), r.gpu()
		stream, err := gpu.NewStream()
		r.must(err)
		r.barrier()
		graph, err := gpu.Capture(stream, func() error { return cuda.Free(spare) })
		r.must(err)
		r.must(errors.Join(gpu.DestroyGraph(graph), gpu.DestroyStream(stream), c.Close()))
		r.mustHold(0)
	})
}

// Another goroutine could begin a replay during the release. A rank with a process to itself has no such limit.
func TestFreeAfterACapture(t *testing.T) {
	each(t, []job{{backend: cuda.Ring, hosts: "00", goroutines: true, doublesOnly: true}, {backend: cuda.Ring, hosts: "00", doublesOnly: true}}, func(r *rank) {
		c, buf, spare := r.join(), alloc[int32](r, large), alloc[int32](r, large)
		_, destroy := r.capture(c, func() error { return cuda.Broadcast(r.Context(), c, buf, 0) })
		want := r.control.Allocations.Load()
		if !r.goroutines {
			want--
		}
		r.must(r.complete(c, cuda.Free(spare)))
		if got := r.control.Allocations.Load(); got != want {
			r.Errorf("%d allocations; want %d", got, want)
		}
		r.barrier()
		destroy()
		r.must(errors.Join(c.Close(), cuda.Free(buf)))
		r.mustHold(0)
	})
}

func TestWhatCannotBeCaptured(t *testing.T) {
	each(t, []job{{backend: cuda.Ring, hosts: "01"}, {backend: cuda.Ring, hosts: "00", gpus: 1}}, func(r *rank) {
		ctx, buf := r.Context(), alloc[int32](r, 1)
		for _, tc := range []struct {
			call func(*cuda.Comm) error
			says string
		}{
			{func(c *cuda.Comm) error { return cuda.Broadcast(ctx, c, buf, 0) }, "only if all ranks are on one host and meet on the GPUs"},
			{func(c *cuda.Comm) error { return cuda.CopyIn(ctx, c, buf, []int32{1}) }, "end the capture first"},
			{func(c *cuda.Comm) error { return c.Wait(ctx) }, "end the capture first"},
		} {
			c := r.join()
			r.barrier()
			_, err := r.gpu().Capture(driver.Stream(c.Stream()), func() error { return tc.call(c) })
			r.mustSay(err, tc.says)
			r.must(c.Close())
		}
	})
}

// The ranks make no further call, as when they wait in a framework's synchronisation.
func TestNCCLIsWatchedAfterACapture(t *testing.T) {
	job{backend: cuda.NCCL, hosts: "01", doublesOnly: true}.run(t, func(r *rank) {
		c, buf := r.join(), alloc[int32](r, 100)
		sum := func() error { return cuda.AllReduce(r.Context(), c, buf, buf, collective.Sum) }
		_, destroy := r.capture(c, sum)
		r.must(c.Wait(r.Context()))
		r.barrier()
		if r.id == 1 {
			r.Setenv("DOUBLE_NCCL_FAIL", "2")
		}
		_ = sum() // the failure may come before it returns
		r.eventually("the abort", func() bool { return r.control.Comms.Load() == 0 })
		r.mustSay(c.Err(), "the network card is gone")
		destroy()
		r.must(c.Close())
		r.barrier()
	})
}
