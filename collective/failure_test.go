package collective_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/clusterenv/sdk/collective"
)

type rankFunc = func(ctx context.Context, c *collective.Comm, n int) error

func allReduce[T collective.Elem](op collective.Op, extra int) rankFunc {
	return func(ctx context.Context, c *collective.Comm, n int) error {
		buf := make([]T, n+extra)
		return collective.AllReduce(ctx, c, buf, buf, op)
	}
}

func broadcast(root int) rankFunc {
	return func(ctx context.Context, c *collective.Comm, n int) error {
		return collective.Broadcast(ctx, c, make([]float32, n), root)
	}
}

func barrier(ctx context.Context, c *collective.Comm, _ int) error { return c.Barrier(ctx) }

var sum = allReduce[float32](collective.Sum, 0)

func mustBe[E error](t *testing.T, errs ...error) (last E) {
	t.Helper()
	for rank, err := range errs {
		var ok bool
		if last, ok = errors.AsType[E](err); !ok {
			t.Fatalf("rank %d: want a %T, got %v", rank, last, err)
		}
	}
	return last
}

func TestMismatchedCollectives(t *testing.T) {
	split := func(ctx context.Context, c *collective.Comm, _ int) error {
		_, err := c.Split(ctx, 0, 0)
		return err
	}
	for name, tt := range map[string]struct {
		most, odd rankFunc
		words     []string
	}{
		"kind":      {sum, broadcast(0), []string{"AllReduce(", "Broadcast("}},
		"barrier":   {barrier, sum, []string{"Barrier()", "AllReduce("}},
		"split":     {split, barrier, []string{"Split()", "Barrier()"}},
		"count":     {sum, allReduce[float32](collective.Sum, 1), []string{"1 float32", "0 float32"}},
		"far count": {sum, allReduce[float32](collective.Sum, 100_007), []string{"7 float32", "0 float32"}},
		"type":      {sum, allReduce[int32](collective.Sum, 0), []string{"float32", "int32"}},
		"operation": {sum, allReduce[float32](collective.Avg, 0), []string{"Sum", "Avg"}},
		"root":      {broadcast(0), broadcast(2), []string{"root 0", "root 2"}},
	} {
		for _, layout := range []string{"aaa", "abc", "abcde", "aabbb"} {
			for i, n := range []int{0, 10, 200_000} {
				t.Run(fmt.Sprintf("%s/%s/%d", name, layout, n), func(t *testing.T) {
					w, odd := newWorld(t, layout), len(layout)-1-i
					errs := w.each(func(c *collective.Comm) error {
						if c.Rank() == odd {
							return tt.odd(t.Context(), c, n)
						}
						return tt.most(t.Context(), c, n)
					})
					for rank, err := range errs {
						mustContain(t, err, tt.words...)
						if claims := mustBe[*collective.MismatchError](t, err).Claims; claims[0].Rank != odd && claims[1].Rank != odd {
							t.Errorf("rank %d is in neither of %v", odd, claims)
						}
						if later := w[rank].Barrier(t.Context()); !errors.Is(later, err) || !errors.Is(w[rank].Err(), err) {
							t.Errorf("the first cause did not stick: %v", later)
						}
					}
				})
			}
		}
	}
}

func TestMessagesThatCannotMatch(t *testing.T) {
	send := func(n, to int) rankFunc {
		return func(ctx context.Context, c *collective.Comm, _ int) error {
			return collective.Send(ctx, c, make([]float32, n), to)
		}
	}
	recv := func(n, from int) rankFunc {
		return func(ctx context.Context, c *collective.Comm, _ int) error {
			return collective.Recv(ctx, c, make([]float32, n), from)
		}
	}
	for name, tt := range map[string]struct {
		calls [2]rankFunc
		words []string
	}{
		"shorter":          {[2]rankFunc{send(3, 1), recv(5000, 0)}, []string{"Send(3 float32, to rank 1)", "Recv(5000 float32, from rank 0)"}},
		"longer":           {[2]rankFunc{send(5000, 1), recv(3, 0)}, []string{"Send(5000", "Recv(3"}},
		"both receive":     {[2]rankFunc{recv(1, 1), recv(1, 0)}, []string{"from rank 0", "from rank 1"}},
		"both send":        {[2]rankFunc{send(unbuffered/4, 1), send(unbuffered/4, 0)}, []string{"to rank 0", "to rank 1"}},
		"recv and barrier": {[2]rankFunc{recv(1, 1), barrier}, []string{"Recv(", "Barrier()"}},
		"send and barrier": {[2]rankFunc{send(unbuffered/4, 1), barrier}, []string{"Send(", "Barrier()"}},
	} {
		for _, layout := range []string{"aa", "ab"} {
			t.Run(name+"/"+layout, func(t *testing.T) {
				t.Parallel()
				for _, err := range newWorld(t, layout).each(func(c *collective.Comm) error {
					_ = tt.calls[c.Rank()](t.Context(), c, 0) // a Send may be done before the mismatch shows
					return c.Barrier(t.Context())
				}) {
					_ = mustBe[*collective.MismatchError](t, err)
					mustContain(t, err, tt.words...)
				}
			})
		}
	}
}

func TestInvalidArguments(t *testing.T) {
	ctx, buf := t.Context(), make([]int32, 12)
	w := newWorld(t, "aab")
	for want, call := range map[string]func(c *collective.Comm) error{
		"dst has 2 elements and src has 3; want the same": func(c *collective.Comm) error {
			return collective.AllReduce(ctx, c, buf[:2], buf[5:8], collective.Sum)
		},
		"dst 3 times as long": func(c *collective.Comm) error { return collective.AllGather(ctx, c, buf[:4], buf[6:8]) },
		"src 3 times as long": func(c *collective.Comm) error {
			return collective.ReduceScatter(ctx, c, buf[:2], buf[5:], collective.Sum)
		},
		"multiple of the 3 ranks": func(c *collective.Comm) error { return collective.AllToAll(ctx, c, buf[:4], buf[4:8]) },
		"overlap":                 func(c *collective.Comm) error { return collective.AllReduce(ctx, c, buf[:4], buf[1:5], collective.Sum) },
		"operation 256":           func(c *collective.Comm) error { return collective.AllReduce(ctx, c, buf, buf, 256) },
		"root is -1; want 0 to 2": func(c *collective.Comm) error { return collective.Broadcast(ctx, c, buf, -1) },
		"to is 3":                 func(c *collective.Comm) error { return collective.Send(ctx, c, buf, 3) },
		"from is -1":              func(c *collective.Comm) error { return collective.Recv(ctx, c, buf, -1) },
		"its own peer":            func(c *collective.Comm) error { return collective.Send(ctx, c, buf, c.Rank()) },
		"another buffer": func(c *collective.Comm) error {
			return collective.SendRecv(ctx, c, buf, (c.Rank()+2)%3, buf, (c.Rank()+1)%3)
		},
		"out of range": func(c *collective.Comm) error {
			_, err := collective.Alloc[int32](c, -1)
			return err
		},
		"not the start of one from Alloc": func(*collective.Comm) error { return collective.Free(buf) },
	} {
		for _, err := range w.each(call) {
			mustContain(t, err, want)
		}
		w.must(t, func(c *collective.Comm) error { return sum(ctx, c, 5) }) // all made the same mistake: nothing is lost
	}
}

func TestInvalidArgumentsOnOneRank(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, w world) {
		t.Parallel()
		mustContain(t, collective.AllReduce(t.Context(), w[2], make([]float32, 1), make([]float32, 2), collective.Sum), "dst has 1")
		for _, err := range w[:2].each(func(c *collective.Comm) error { return sum(t.Context(), c, 2) }) {
			mustContain(t, err, "rank 2 on", "invalid arguments")
		}
	})
}

func TestSharedMistakeIsNoMismatchLater(t *testing.T) {
	ctx := t.Context()
	w := newWorld(t, "aaa")
	w.must(t, func(c *collective.Comm) error {
		err := c.Barrier(ctx)
		mustContain(t, collective.Broadcast(ctx, c, []int8{}, 3), "root is 3")
		if c.Rank() == 1 {
			time.Sleep(time.Second) // the others wait in the next call, and hear of the refusal
		}
		return errors.Join(err, c.Barrier(ctx))
	})
}

func TestRankClosesWhileNeeded(t *testing.T) {
	for name, call := range map[string]rankFunc{
		"collective": sum,
		"message": func(ctx context.Context, c *collective.Comm, n int) error {
			return collective.Recv(ctx, c, make([]float32, n), 1)
		},
	} {
		t.Run(name, func(t *testing.T) {
			onEveryTransport(t, func(t *testing.T, w world) {
				w.must(t, func(c *collective.Comm) error { return sum(t.Context(), c, 1) })
				w[1].Close()
				if err := w[0].Err(); err != nil {
					t.Errorf("closing first is a fault: %v", err)
				}
				for _, err := range (world{w[0], w[2]}).each(func(c *collective.Comm) error { return call(t.Context(), c, 1) }) {
					if mustContain(t, err, "has closed"); mustBe[*collective.RankError](t, err).Rank != 1 {
						t.Errorf("blames another rank: %v", err)
					}
				}
				if err := w[1].Barrier(t.Context()); !errors.Is(err, collective.ErrClosed) {
					t.Errorf("a call after Close: %v", err)
				}
			})
		})
	}
}

func TestRankClosesBeforeItIsDialed(t *testing.T) {
	w := newWorld(t, "ab")
	w[1].Close()
	time.Sleep(50 * time.Millisecond) // for rank 0 to note the goodbye that it has read
	err := w[0].Barrier(t.Context())
	if mustContain(t, err, "has closed, but rank 0"); !errors.Is(err, collective.ErrLost) {
		t.Errorf("a rank that closed while it was needed does not count as lost: %v", err)
	}
}

func TestMessageOutlivesItsSender(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, w world) {
		if err := collective.Send(t.Context(), w[0], []int64{7, 8}, 2); err != nil {
			t.Fatal(err)
		}
		w[0].Close()
		got := make([]int64, 2)
		if err := collective.Recv(t.Context(), w[2], got, 0); err != nil || !slices.Equal(got, []int64{7, 8}) {
			t.Errorf("got %v, %v", got, err)
		}
	})
}

func TestCancelledContext(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, w world) {
		cancelled, cancel := context.WithCancelCause(t.Context())
		cancel(errors.New("the disk is full"))
		errs := w.each(func(c *collective.Comm) error {
			if c.Rank() == 1 {
				return c.Barrier(cancelled)
			}
			return c.Barrier(t.Context())
		})
		for rank, err := range errs {
			mustContain(t, err, "the disk is full")
			if mustBe[*collective.RankError](t, err).Rank != 1 || errors.Is(err, context.Canceled) != (rank == 1) {
				t.Errorf("rank %d: %v", rank, err)
			}
		}
	})
}

func TestDeadlineInRecvNamesTheSender(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, w world) {
		ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
		defer cancel()
		err := collective.Recv(ctx, w[0], make([]int8, 1), 2)
		if got := mustBe[*collective.MissingError](t, err).Ranks; !slices.Equal(got, []int{2}) || !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("missing %v: %v", got, err)
		}
	})
}

// A rank that gives up takes its buffer from Alloc back while its peer is still reading it.
func TestExporterGivesUp(t *testing.T) {
	const n = 8 << 20
	for attempt := range 10 {
		w := newWorld(t, "aa")
		ctx, cancel := context.WithCancel(t.Context())
		exported, got := alloc[int32](t, w[0], n), make([]int32, n)
		w.each(func(c *collective.Comm) error {
			if c.Rank() == 0 {
				for collective.Broadcast(ctx, c, exported, 0) == nil {
					time.AfterFunc(time.Duration(attempt)*time.Millisecond, cancel)
				}
				for i := range exported {
					exported[n-1-i] = -1
				}
			} else {
				for collective.Broadcast(t.Context(), c, got, 0) == nil {
					if got[n-1] != 0 {
						t.Error("got what was written after the call, as success")
					}
				}
			}
			return nil
		})
	}
}

func TestCloseEndsACall(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, w world) {
		request := w[0].Go(t.Context(), func(ctx context.Context, c *collective.Comm) error { return c.Barrier(ctx) })
		time.Sleep(20 * time.Millisecond)
		w[0].Close()
		if err := request.Wait(); !errors.Is(err, collective.ErrClosed) {
			t.Errorf("got %v", err)
		}
		if err := w[1].Barrier(t.Context()); !errors.Is(err, collective.ErrLost) || mustBe[*collective.RankError](t, err).Rank != 0 {
			t.Errorf("its peer got %v", err)
		}
	})
}

func TestOverlappingCallsFail(t *testing.T) {
	w := newWorld(t, "aa")
	for _, err := range together(2, func(int) error { return w[0].Barrier(t.Context()) }) {
		mustContain(t, err, "two goroutines")
	}
}
