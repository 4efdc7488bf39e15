package cuda_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/collective/cuda"
)

func (r *rank) mustBlame(err error, culprit int) {
	r.Helper()
	if e, ok := errors.AsType[*collective.RankError](err); !ok || e.Rank != culprit || e.Host != r.host.Peer(culprit).Host {
		r.Fatalf("got %v; want a RankError for rank %d", err, culprit)
	}
}

func (r *rank) eventually(what string, done func() bool) {
	r.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			r.Fatalf("still waiting for %s", what)
		}
	}
}

// eachMode returns jobs in which ranks meet on the GPUs, on the host, and in NCCL.
func eachMode(hosts string) []job {
	return []job{{backend: cuda.Ring, hosts: hosts}, {backend: cuda.Ring, hosts: hosts, gpus: 1}, {backend: cuda.NCCL, hosts: hosts}}
}

func forBackends(t *testing.T, j job, body func(*rank)) {
	jobs := eachMode(j.hosts)
	for i := range jobs {
		jobs[i].env, jobs[i].doublesOnly = j.env, j.doublesOnly
	}
	each(t, jobs, body)
}

func TestMismatch(t *testing.T) {
	each(t, append(eachMode("000"), job{backend: cuda.Ring, hosts: "001"}), func(r *rank) {
		ctx, last := r.Context(), r.size-1
		f, i := alloc[float32](r, 6), alloc[int32](r, 6)
		usual := func(c *cuda.Comm) error { return cuda.AllReduce(ctx, c, f, f, collective.Sum) }
		for _, tc := range []struct {
			usual, odd func(*cuda.Comm) error
			says       string
		}{
			{usual, func(c *cuda.Comm) error { return cuda.AllToAll(ctx, c, f, f) }, "cuda.AllToAll(2 float32 per rank) as collective 1"},
			{usual, func(c *cuda.Comm) error { return cuda.AllReduce(ctx, c, i, i, collective.Sum) }, "6 int32"},
			{usual, func(c *cuda.Comm) error { return cuda.AllReduce(ctx, c, f, f, collective.Max) }, fmt.Sprint(collective.Max)},
			{usual, func(c *cuda.Comm) error { return cuda.AllReduce(ctx, c, f.Slice(0, 0), f.Slice(0, 0), collective.Sum) }, "(0 float32"},
			{
				func(c *cuda.Comm) error { return cuda.Broadcast(ctx, c, f, 0) },
				func(c *cuda.Comm) error { return cuda.Broadcast(ctx, c, f, 1) }, "root 1",
			},
		} {
			c, call := r.join(), tc.usual
			if r.id == last {
				call = tc.odd
			}
			err := r.complete(c, call(c))
			if e, ok := errors.AsType[*collective.MismatchError](err); !ok || e.Claims[0].Rank != 0 || e.Claims[1].Rank != last {
				r.Fatalf("got %v; want a mismatch of ranks 0 and %d", err, last)
			}
			r.mustSay(err, tc.says)
			r.mustSay(c.Wait(ctx), tc.says)
			r.must(c.Close())
			r.mustHold(1)
		}
	})
}

// The rank with the bad argument must not leave the others waiting.
func TestBadArgument(t *testing.T) {
	job{backend: cuda.Ring, hosts: "00"}.run(t, func(r *rank) {
		ctx, b, freed := r.Context(), alloc[int32](r, 8), alloc[int32](r, 8)
		r.must(cuda.Free(freed))
		var c *cuda.Comm
		for _, tc := range []struct {
			call func() error
			says string
		}{
			{func() error { return cuda.AllReduce(ctx, c, b, b.Slice(0, 3), collective.Sum) }, "dst has 8 elements and src 3"},
			{func() error { return cuda.AllReduce(ctx, c, b.Slice(0, 4), b.Slice(1, 5), collective.Sum) }, "overlap"},
			{func() error { return cuda.AllReduce(ctx, c, b, b, collective.Op(99)) }, "not an operation"},
			{func() error { return cuda.AllReduce(ctx, c, b, freed, collective.Sum) }, "src: it has been freed"},
			{func() error { return cuda.ReduceScatter(ctx, c, b.Slice(0, 3), b, collective.Sum) }, "src has 8 elements; want 6"},
			{func() error { return cuda.AllGather(ctx, c, b, b.Slice(0, 4)) }, "this rank's chunk of dst"},
			{func() error { return cuda.AllToAll(ctx, c, b.Slice(0, 3), b.Slice(3, 6)) }, "cannot be divided among 2 ranks"},
			{func() error { return cuda.Broadcast(ctx, c, b, 2) }, "root is 2; want 0 to 1"},
			{func() error { return cuda.Broadcast(ctx, c, b.Slice(2, 9).Slice(0, 0), 0) }, "Slice(2, 9) of a buffer of 8"},
			{func() error { return cuda.AllReduce(ctx, c, b, b, collective.Xor) }, "Xor is not an operation on GPUs"},
			{func() error { return cuda.Gather(ctx, c, b, b.Slice(0, 3), 1) }, "dst has 8 elements; want 6"},
			{func() error { return cuda.Scatter(ctx, c, b.Slice(0, 4), b, 1) }, "this rank's chunk of src"},
			{func() error { return cuda.Send(ctx, c, b, 2) }, "to is 2; want 0 to 1"},
			{func() error { return cuda.Recv(ctx, c, b, 1) }, "its own peer only"},
			{func() error { return cuda.SendRecv(ctx, c, b, 0, b, 0) }, "receive into another buffer"},
			{func() error { return cuda.CopyIn(ctx, c, b, make([]int32, 9)) }, "dst has 8 elements and src 9"},
			{func() error { return cuda.CopyOut(ctx, c, make([]int32, 8), freed) }, "freed"},
			{func() error { return cuda.Copy(ctx, c, b.Slice(0, 4), b.Slice(1, 5)) }, "overlap"},
		} {
			c = r.join()
			r.barrier()
			if r.id == 1 {
				r.mustSay(tc.call(), tc.says)
			} else {
				err := r.complete(c, cuda.AllReduce(ctx, c, b, b, collective.Sum))
				r.mustBlame(err, 1)
				r.mustSay(err, tc.says)
			}
			r.must(c.Close())
		}
	})
}

func TestSurvivorsNameTheLostRankAndGoOn(t *testing.T) {
	for name, tc := range map[string]struct {
		hosts  string
		victim func(size int) int
	}{
		"rank 0 on one host":   {"000", func(int) int { return 0 }},
		"last rank of 2 hosts": {"0101", func(size int) int { return size - 1 }},
	} {
		t.Run(name, func(t *testing.T) {
			forBackends(t, job{hosts: tc.hosts}, func(r *rank) {
				ctx, victim := r.Context(), tc.victim(r.size)
				c, buf := r.join(cuda.WithPieces(4096, 4096)), alloc[int32](r, large)
				r.sumRanks(c, buf)
				r.barrier()
				dieSoon := sync.OnceFunc(func() { time.AfterFunc(50*time.Millisecond, r.die) }) // at some point within a call
				var err error
				for part := buf.Slice(0, 1<<15); err == nil; {
					if err = cuda.AllReduce(ctx, c, part, part, collective.Max); err == nil {
						err = c.Wait(ctx)
					}
					if err == nil && r.id == victim { // every rank has left the barrier
						dieSoon()
					}
				}
				r.mustBlame(err, victim)
				r.mustBlame(c.Err(), victim)
				r.must(c.Close())
				r.mustHold(1)

				survivors, err := r.host.Shrink(ctx)
				r.must(err)
				defer survivors.Close()
				c, err = cuda.Join(ctx, survivors, r.device, cuda.WithBackend(r.backend))
				r.must(err)
				r.sumRanks(c, buf)
				r.must(c.Close())
			})
		})
	}
}

func TestFrozenRank(t *testing.T) {
	env := func(int) []string { return []string{"CLUSTERENV_PEER_TIMEOUT=3s"} }
	forBackends(t, job{hosts: "001", env: env}, func(r *rank) {
		c, buf, pid := r.join(), alloc[int32](r, 100), []int64{int64(os.Getpid())}
		r.must(collective.Broadcast(r.Context(), r.host, pid, 1))
		if r.id == 1 {
			fmt.Println(deathNote)
			_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP)
			select {}
		}
		err := cuda.AllReduce(r.Context(), c, buf, buf, collective.Sum)
		if err == nil {
			err = c.Wait(r.Context())
		}
		if r.id == 0 {
			_ = syscall.Kill(int(pid[0]), syscall.SIGKILL)
		}
		r.mustBlame(err, 1)
		r.must(c.Close())
	})
}

func TestDeadlineNamesTheLateRank(t *testing.T) {
	forBackends(t, job{hosts: "00"}, func(r *rank) {
		c, buf := r.join(), alloc[int32](r, 100)
		r.barrier()
		if r.id == 0 {
			ctx, cancel := context.WithTimeout(r.Context(), 300*time.Millisecond)
			defer cancel()
			r.mustSay(cmp.Or(cuda.Broadcast(ctx, c, buf, 0), c.Wait(ctx)), "rank 1", "had not entered")
		}
		r.eventually("the failure", func() bool { return c.Err() != nil })
		if e, ok := errors.AsType[*collective.MissingError](c.Err()); !ok || !slices.Equal(e.Ranks, []int{1}) {
			r.Errorf("got %v; want a MissingError for rank 1", c.Err())
		}
		r.must(c.Close())
	})
}

// NCCL alone would hang here: the call is on every stream, and one never runs it.
func TestNCCLIsAbortedWithNoCallInProgress(t *testing.T) {
	job{backend: cuda.NCCL, hosts: "001", doublesOnly: true}.run(t, func(r *rank) {
		c, buf := r.join(), alloc[int32](r, 8)
		if r.id == 1 {
			r.control.Stall.Store(1)
		}
		r.must(cuda.AllReduce(r.Context(), c, buf, buf, collective.Sum))
		if r.id == 1 {
			r.must(collective.Recv(r.Context(), r.host, []int8{0}, 0))
			r.must(collective.Recv(r.Context(), r.host, []int8{0}, 2))
			r.die()
		}
		_ = collective.Send(r.Context(), r.host, []int8{0}, 1) // its death may overtake the reply
		r.eventually("the abort", func() bool { return r.control.Comms.Load() == 0 })
		r.mustBlame(cuda.CopyOut(r.Context(), c, make([]int32, 8), buf), 1)
		r.must(c.Close())
		r.mustHold(1)
	})
}

// Rank 0's kernel finishes, but it cannot know that rank 1 did not feed it garbage.
func TestNCCLResultNeedsEveryRank(t *testing.T) {
	job{backend: cuda.NCCL, hosts: "00", doublesOnly: true}.run(t, func(r *rank) {
		c, buf := r.join(), alloc[int32](r, 8)
		r.control.Stall.Store(int64(1 - r.id))
		r.must(cuda.AllReduce(r.Context(), c, buf, buf, collective.Sum))
		if r.id == 1 {
			r.eventually("rank 1 to send its part", func() bool { return r.control.NCCLSteps.Load() == 2 }) // the first is Join's
			r.control.Stall.Store(1)
		}
		r.barrier()
		if r.id == 0 {
			r.control.Stall.Store(0)
			ctx, cancel := context.WithTimeout(r.Context(), 300*time.Millisecond)
			defer cancel()
			if err := c.Wait(ctx); !errors.Is(err, context.DeadlineExceeded) {
				r.Errorf("got %v; want the deadline", err)
			}
		}
		r.barrier()
	})
}

func TestDeadlineWhileTheGPUIsBusy(t *testing.T) {
	forBackends(t, job{hosts: "001", doublesOnly: true}, func(r *rank) {
		c, buf, ctx := r.join(), alloc[int32](r, large), r.Context()
		r.barrier()
		if r.id == 1 {
			r.control.Stall.Store(1)
			var cancel func()
			ctx, cancel = context.WithTimeout(ctx, time.Second)
			defer cancel()
		}
		err := cuda.AllReduce(ctx, c, buf.Slice(0, 99), buf.Slice(0, 99), collective.Sum)
		if err == nil {
			err = c.Wait(ctx)
		}
		if r.id != 1 {
			r.mustBlame(err, 1)
		} else if !errors.Is(err, context.DeadlineExceeded) {
			r.Fatalf("got %v; want the deadline", err)
		}
		r.control.Stall.Store(0)
		r.must(c.Close())
		r.barrier()
	})
}

func TestFaultOnOneGPU(t *testing.T) {
	for name, tc := range map[string]struct {
		job
		says string
	}{
		"kernel": {job{backend: cuda.Ring}, "illegal memory access"},
		"NCCL":   {job{backend: cuda.NCCL}, "the network card is gone"},
	} {
		tc.hosts, tc.doublesOnly = "001", true
		t.Run(name, func(t *testing.T) {
			tc.run(t, func(r *rank) {
				c, buf := r.join(), alloc[int32](r, 100)
				r.barrier()
				if r.id == 1 {
					r.control.FaultKernel.Store(1)
					r.Setenv("DOUBLE_NCCL_FAIL", "2")
				}
				err := cuda.AllReduce(r.Context(), c, buf, buf, collective.Sum)
				if err == nil {
					err = c.Wait(r.Context())
				}
				r.mustSay(err, tc.says)
				if r.id != 1 {
					r.mustBlame(err, 1)
				}
				r.must(c.Close())
				r.barrier()
			})
		})
	}
}

func TestClosingFirstIsNoFault(t *testing.T) {
	forBackends(t, job{hosts: "01"}, func(r *rank) {
		c, buf := r.join(), alloc[int32](r, 100)
		r.sumRanks(c, buf)
		if r.id == 1 {
			r.must(c.Close())
		}
		r.barrier()
		if r.id == 0 {
			time.Sleep(100 * time.Millisecond) // for any false alarm to arrive
			r.must(cuda.CopyOut(r.Context(), c, make([]int32, 100), buf))
			r.mustBlame(r.complete(c, cuda.Broadcast(r.Context(), c, buf, 0)), 1)
			r.must(c.Close())
		}
	})
}

// An abort would stop the proxy thread, which may be carrying a neighbour's data.
func TestOnlyAFailureAbortsNCCL(t *testing.T) {
	job{backend: cuda.NCCL, hosts: "00", doublesOnly: true}.run(t, func(r *rank) {
		buf := alloc[int32](r, 100)
		for aborts, root := range []int{0, -1} {
			c := r.join()
			r.barrier()
			if err := r.complete(c, cuda.Broadcast(r.Context(), c, buf, root)); root == 0 {
				r.must(err)
			}
			r.must(c.Close())
			r.mustHold(1)
			if got := r.control.NCCLAborts.Load(); got != int64(aborts) {
				r.Errorf("%d aborts after a Broadcast from rank %d; want %d", got, root, aborts)
			}
		}
	})
}

func TestCloseInterruptsACall(t *testing.T) {
	forBackends(t, job{hosts: "00"}, func(r *rank) {
		c, buf := r.join(), alloc[int32](r, 100)
		r.barrier()
		if r.id == 0 {
			time.AfterFunc(100*time.Millisecond, func() { _ = c.Close() })
			if err := r.complete(c, cuda.Broadcast(r.Context(), c, buf, 0)); !errors.Is(err, collective.ErrClosed) {
				r.Errorf("got %v; want ErrClosed", err)
			}
		} else {
			r.eventually("the failure", func() bool { return c.Err() != nil })
			r.mustBlame(c.Err(), 0)
		}
		r.must(c.Close())
	})
}

// The leader's kernel is on its stream when rank 1 gives up. It runs only after rank 1 has
// closed and put its buffer to another use.
func TestLateLeaderSparesBuffersInUseAgain(t *testing.T) {
	job{backend: cuda.Ring, hosts: "00", gpus: 1, doublesOnly: true}.run(t, func(r *rank) {
		c, buf, ctx := r.join(), alloc[int32](r, 100), r.Context()
		alone, err := r.host.Split(ctx, r.id, 0)
		r.must(err)
		defer alone.Close()
		own, err := cuda.Join(ctx, alone, r.device)
		r.must(err)
		r.sumRanks(c, buf)
		r.barrier()
		if r.id == 0 {
			r.control.Stall.Store(1)
			launches := r.control.Launches.Load()
			go func() {
				r.eventually("the launch", func() bool { return r.control.Launches.Load() > launches })
				r.barrier()
			}()
			r.mustBlame(cuda.AllReduce(ctx, c, buf, buf, collective.Sum), 1)
			r.must(collective.Recv(ctx, r.host, []byte{0}, 1))
			r.control.Stall.Store(0)
			r.must(c.Close())
			r.barrier()
			return
		}
		cancelled, cancel := context.WithCancel(ctx)
		go func() {
			defer cancel()
			r.barrier()
		}()
		r.mustSay(cuda.AllReduce(cancelled, c, buf, buf, collective.Sum), "canceled")
		r.must(c.Close())
		values := slices.Repeat([]int32{7}, 100)
		r.must(r.complete(own, cuda.CopyIn(ctx, own, buf, values)))
		r.must(collective.Send(ctx, r.host, []byte{0}, 0))
		r.barrier()
		r.must(cuda.CopyOut(ctx, own, values, buf))
		if slices.Max(values) != 7 {
			r.Errorf("the leader wrote %v", values)
		}
		// The leader was too late for Close to release the memory that it had open.
		r.must(own.Close())
		r.eventually("the release", func() bool {
			r.must(cuda.Free(alloc[byte](r, 1)))
			return r.control.Allocations.Load() == 1
		})
	})
}
