package cuda_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/collective/cuda"
)

func everyRoute(hosts, apart string) []job {
	return append(eachMode(hosts), job{backend: cuda.Ring, hosts: apart}, job{backend: cuda.Ring, hosts: hosts, goroutines: true})
}

// Rank 1 reads the question before it answers, while rank 0 is still in its SendRecv.
// Rank 2 takes no part.
func TestAnswerToASendRecv(t *testing.T) {
	each(t, everyRoute("000", "011"), func(r *rank) {
		const n = 5000
		ctx, c, in, out := r.Context(), r.join(cuda.WithPieces(4096, 4096)), alloc[int32](r, n), alloc[int32](r, n)
		values := slices.Repeat([]int32{20}, n)
		if r.id < 2 { // NCCL's first call would wait until both directions are connected
			r.must(cuda.SendRecv(ctx, c, in, 1-r.id, out, 1-r.id))
		}
		switch r.id {
		case 0:
			r.must(cuda.CopyIn(ctx, c, out, values))
			r.must(cuda.SendRecv(ctx, c, in, 1, out, 1))
			r.must(cuda.CopyOut(ctx, c, values, in))
			if slices.Min(values) != 21 || slices.Max(values) != 21 {
				r.Fatalf("got %v; want all 21", values)
			}
		case 1:
			r.must(cuda.Recv(ctx, c, in, 0))
			r.must(cuda.CopyOut(ctx, c, values, in))
			for i := range values {
				values[i]++
			}
			r.must(cuda.CopyIn(ctx, c, out, values))
			r.must(cuda.Send(ctx, c, out, 0))
		}
		r.must(c.Close()) // the sender need not stay
	})
}

// The message is in rank 0's window, which ends with its process, until rank 1's GPU gets to it.
func TestCloseWaitsUntilMessagesAreRead(t *testing.T) {
	job{backend: cuda.Ring, hosts: "00", doublesOnly: true}.run(t, func(r *rank) {
		ctx, c, buf, values := r.Context(), r.join(), alloc[int32](r, 3), []int32{1, 2, 3}
		if r.id == 1 {
			r.control.Stall.Store(1)
			r.must(cuda.Recv(ctx, c, buf, 0))
			r.barrier()
			r.control.Stall.Store(0)
			got := make([]int32, len(values))
			if r.must(cuda.CopyOut(ctx, c, got, buf)); !slices.Equal(got, values) {
				r.Errorf("got %v; want %v", got, values)
			}
			r.must(c.Close())
			return
		}
		r.must(cuda.CopyIn(ctx, c, buf, values))
		r.must(r.complete(c, cuda.Send(ctx, c, buf, 1)))
		closed := make(chan error)
		go func() { closed <- c.Close() }()
		time.Sleep(100 * time.Millisecond)
		if err := c.Err(); err != nil {
			r.Errorf("the Comm has ended with its message unread: %v", err)
		}
		r.barrier()
		r.must(<-closed)
	})
}

func TestMessagesThatDoNotMatch(t *testing.T) {
	each(t, everyRoute("00", "01"), func(r *rank) {
		ctx, f, i, peer := r.Context(), alloc[float32](r, 6), alloc[int32](r, 6), 1-r.id
		send := func(c *cuda.Comm) error { return cuda.Send(ctx, c, f, peer) }
		recv := func(c *cuda.Comm) error { return cuda.Recv(ctx, c, f, peer) }
		for _, tc := range []struct {
			calls [2]func(*cuda.Comm) error
			says  string
		}{
			{[2]func(*cuda.Comm) error{send, func(c *cuda.Comm) error { return cuda.Recv(ctx, c, i, 0) }}, "6 int32"},
			{[2]func(*cuda.Comm) error{send, func(c *cuda.Comm) error { return cuda.Recv(ctx, c, f.Slice(0, 0), 0) }}, "0 float32"},
			{[2]func(*cuda.Comm) error{recv, recv}, "Recv"},
			{[2]func(*cuda.Comm) error{func(c *cuda.Comm) error { return cuda.Broadcast(ctx, c, f, 0) }, recv}, "Recv"},
		} {
			c := r.join()
			err := r.complete(c, tc.calls[r.id](c))
			if err == nil && r.id == 0 { // through the host, a short Send is complete at once
				r.eventually("the failure", func() bool { return c.Err() != nil })
				err = c.Err()
			}
			if _, ok := errors.AsType[*collective.MismatchError](err); !ok {
				r.Fatalf("got %v; want a MismatchError", err)
			}
			r.mustSay(err, tc.says)
			r.must(c.Close())
		}
	})
}

// Rank 1's Recv finishes, but it cannot know that rank 0 had not aborted and sent garbage.
func TestNCCLMessageNeedsItsSender(t *testing.T) {
	job{backend: cuda.NCCL, hosts: "00", doublesOnly: true}.run(t, func(r *rank) {
		c, buf := r.join(), alloc[int32](r, 8)
		r.barrier()
		if r.id == 0 {
			r.control.Stall.Store(1)
			r.must(cuda.Send(r.Context(), c, buf, 1))
			r.barrier() // the deadline must not fail rank 1's Recv
			ctx, cancel := context.WithTimeout(r.Context(), 200*time.Millisecond)
			defer cancel()
			r.mustSay(c.Wait(ctx), "deadline")
			r.eventually("the abort", func() bool { return r.control.Comms.Load() == 0 })
			r.control.Stall.Store(0)
		} else {
			r.must(cuda.Recv(r.Context(), c, buf, 0))
			r.barrier()
			r.mustBlame(c.Wait(r.Context()), 0)
		}
		r.must(c.Close())
	})
}
