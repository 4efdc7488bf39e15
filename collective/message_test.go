package collective_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/clusterenv/sdk/collective"
)

// unreadLimit is what SendMessage's documentation states.
const unreadLimit = 64 << 20

// onEveryStream runs f with a sender and a receiver: through shared memory, over TCP, and the same rank.
func onEveryStream(t *testing.T, f func(t *testing.T, from, to *collective.Comm)) {
	for _, layout := range []string{"aa", "ab", "a"} {
		t.Run(layout, func(t *testing.T) {
			w := newWorld(t, layout)
			f(t, w[0], w[len(w)-1])
		})
	}
}

// patient returns a context that ends only a call that hangs.
func patient(t *testing.T) context.Context { return within(t, 2*time.Minute) }

func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

func mustSend[T any](t *testing.T, c *collective.Comm, to, tag int, data ...T) {
	t.Helper()
	if err := collective.SendMessage(patient(t), c, data, to, tag); err != nil {
		t.Fatal(err)
	}
}

func mustReceive[T any](t *testing.T, c *collective.Comm, from, tag int) collective.Message[T] {
	t.Helper()
	m, err := collective.RecvMessage[T](patient(t), c, from, tag)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func randomBytes(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{1}).Read(b)
	return b
}

// The lengths cross a slot, the read-ahead, one write, a segment and the whole ring.
func TestMessageLengths(t *testing.T) {
	lengths := []int{2015, 2016, 4095, 4096, 4097, 32 << 10, 32<<10 + 1, 32<<10 + 120, 256 << 10, 3<<20 + 5}
	for n := range 300 {
		lengths = append(lengths, n)
	}
	content := randomBytes(4 << 20)
	onEveryStream(t, func(t *testing.T, from, to *collective.Comm) {
		for _, batch := range []int{1, len(lengths)} { // in step, and all before the first is received
			for part := range slices.Chunk(lengths, batch) {
				for _, n := range part {
					mustSend(t, from, to.Rank(), n, content[n%97:][:n]...)
				}
				for _, n := range part {
					m := mustReceive[byte](t, to, collective.AnyRank, collective.AnyTag)
					if m.From != from.Rank() || m.Tag != n || !bytes.Equal(m.Data, content[n%97:][:n]) {
						t.Fatalf("the message of %d bytes came from %d with tag %d and %d bytes, or with others", n, m.From, m.Tag, len(m.Data))
					}
				}
			}
		}
	})
}

func TestMessagesAreMatchedBySenderAndTag(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, w world) {
		for i := range 6 {
			for _, c := range w {
				mustSend(t, c, 0, i%3, 10*c.Rank()+i)
			}
		}
		var got []int
		for _, want := range [][2]int{{2, 2}, {1, 1}, {2, collective.AnyTag}, {0, 2}, {2, 2}, {1, 1}, {1, collective.AnyTag}} {
			got = append(got, mustReceive[int](t, w[0], want[0], want[1]).Data...)
		}
		if want := []int{22, 11, 20, 2, 25, 14, 10}; !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
		got = nil
		for range 4 {
			got = append(got, mustReceive[int](t, w[0], collective.AnyRank, 0).Data...)
		}
		if slices.Sort(got); !slices.Equal(got, []int{0, 3, 13, 23}) {
			t.Errorf("the rest with tag 0 are %v", got)
		}
	})
}

func TestMessagesFromManyGoroutinesDuringCollectives(t *testing.T) {
	const tags, each = 3, 300
	content := randomBytes(100 << 10)
	length := func(i int) int { return []int{4, 50, 9, 5000, 700, 90 << 10, 20}[i%7] }
	for _, layout := range []string{"aaa", "aab", "abcdefg"} { // the last has more sockets than a receiver polls
		ctx := patient(t)
		newWorld(t, layout).must(t, func(c *collective.Comm) error {
			count := each / c.Size()
			return errors.Join(together(2*tags+1, func(g int) (err error) {
				next := make([]int, c.Size())
				for i := 0; i < count*c.Size() && err == nil; i++ {
					switch tag := g / 2; {
					case g == 2*tags:
						err = sum(ctx, c, 3)
					case g%2 == 0:
						err = collective.SendMessage(ctx, c, content[i/c.Size():][:length(i/c.Size())], i%c.Size(), tag)
					default:
						var m collective.Message[byte]
						m, err = collective.RecvMessage[byte](ctx, c, collective.AnyRank, tag)
						if n := next[m.From]; err == nil && (m.Tag != tag || !bytes.Equal(m.Data, content[n:][:length(n)])) {
							err = fmt.Errorf("message %d from rank %d with tag %d is another", n, m.From, tag)
						}
						next[m.From]++
					}
				}
				return err
			})...)
		})
	}
}

func TestReceiveFromAnyStarvesNoSender(t *testing.T) {
	w := newWorld(t, "aaa")
	for _, busy := range []int{1, 2, 1} {
		mustSend(t, w[3-busy], 0, 0, 1)
		mustSend(t, w[busy], 0, 0, 1)
		for turns := 0; mustReceive[int](t, w[0], collective.AnyRank, 0).From == busy; turns++ {
			if mustSend(t, w[busy], 0, 0, 1); turns > 100 {
				t.Fatalf("rank %d keeps the other's message from being received", busy)
			}
			time.Sleep(time.Duration(turns) * time.Millisecond) // in case its stream's goroutine is about to deliver it
		}
		mustReceive[int](t, w[0], busy, 0)
	}
}

// The pauses find the receiver spinning, about to sleep, and asleep.
func TestMessageWakesItsReceiver(t *testing.T) {
	for _, layout := range []string{"aa", "ab"} {
		ctx := patient(t)
		newWorld(t, layout).must(t, func(c *collective.Comm) error {
			for i := range 400 {
				if i%2 == c.Rank() {
					for start := time.Now(); time.Since(start) < time.Duration(i)*time.Microsecond; {
						_ = c.Err()
					}
					if err := collective.SendMessage(ctx, c, []int{i}, 1-c.Rank(), 0); err != nil {
						return err
					}
				} else if m, err := collective.RecvMessage[int](ctx, c, 1-c.Rank(), 0); err != nil || m.Data[0] != i {
					return fmt.Errorf("message %d is %v: %w", i, m.Data, err)
				}
			}
			return nil
		})
	}
}

func TestReceiveThatTimesOutLosesNothing(t *testing.T) {
	onEveryStream(t, func(t *testing.T, from, to *collective.Comm) {
		if _, err := collective.RecvMessage[int](within(t, 5*time.Millisecond), to, 0, 0); !errors.Is(err, context.DeadlineExceeded) || to.Err() != nil {
			t.Fatalf("got %v, and the Comm has %v", err, to.Err())
		}
		const count = 200
		ctx, sent := patient(t), make(chan error, 1)
		go func() {
			var err error
			for i := 0; i < count && err == nil; i++ {
				time.Sleep(time.Duration(i) * time.Microsecond)
				err = collective.SendMessage(ctx, from, []int{i}, to.Rank(), 0)
			}
			sent <- err
		}()
		for i := 0; i < count && ctx.Err() == nil; {
			m, err := collective.RecvMessage[int](within(t, 200*time.Microsecond), to, 0, 0)
			if err == nil && m.Data[0] == i {
				i++
			} else if !errors.Is(err, context.DeadlineExceeded) {
				t.Fatalf("message %d is %v: %v", i, m.Data, err)
			}
		}
		if err := errors.Join(<-sent, ctx.Err()); err != nil {
			t.Fatal(err)
		}
	})
}

// flood sends messages of 1 MiB with tag 0 until one has to wait, and returns how many it sent.
func flood(t *testing.T, from *collective.Comm, to int) (sent int) {
	data := make([]int, 1<<20/8)
	for ; sent < 2*unreadLimit>>20; sent++ {
		ctx := patient(t)
		if sent >= unreadLimit>>20 {
			ctx = within(t, 100*time.Millisecond)
		}
		data[0], data[len(data)-1] = sent, sent
		if err := collective.SendMessage(ctx, from, data, to, 0); errors.Is(err, context.DeadlineExceeded) && sent >= unreadLimit>>20 {
			return sent
		} else if err != nil {
			t.Fatalf("with %d MiB unread: %v", sent, err)
		}
	}
	t.Fatalf("%d MiB are unread, and the sender still does not wait", sent)
	return sent
}

func TestUnreadMessagesAreBounded(t *testing.T) {
	onEveryStream(t, func(t *testing.T, from, to *collective.Comm) {
		for i := range flood(t, from, to.Rank()) {
			if m := mustReceive[int](t, to, 0, 0); m.Data[0] != i || m.Data[len(m.Data)-1] != i {
				t.Fatalf("message %d is %d", i, m.Data[0])
			}
		}
		mustSend(t, from, to.Rank(), 1, -1)
		if m := mustReceive[int](t, to, 0, collective.AnyTag); m.Tag != 1 {
			t.Errorf("the message whose context ended was delivered, with %d elements", len(m.Data))
		}
	})
}

func TestOneSendersFloodDoesNotStopAnother(t *testing.T) {
	w := newWorld(t, "aaab")
	flood(t, w[1], 0)
	for _, from := range w[2:] {
		mustSend(t, from, 0, 1, 1)
		mustSend(t, from, 0, 2, 2)
		mustReceive[int](t, w[0], from.Rank(), 2)

		ctx, sent := patient(t), make(chan error, 1)
		go func() { sent <- collective.SendMessage(ctx, from, make([]byte, 8<<20), 0, 3) }()
		if m := mustReceive[byte](t, w[0], collective.AnyRank, 3); len(m.Data) != 8<<20 || <-sent != nil {
			t.Errorf("got %d bytes", len(m.Data))
		}
	}
}

func TestMessageOfAnotherTypeStaysUnread(t *testing.T) {
	onEveryStream(t, func(t *testing.T, from, to *collective.Comm) {
		time.AfterFunc(20*time.Millisecond, func() { _ = collective.SendMessage(t.Context(), from, []float32{1.5}, to.Rank(), 7) })
		for range 2 { // asleep when it comes, and from the queue
			_, err := collective.RecvMessage[int32](patient(t), to, collective.AnyRank, collective.AnyTag)
			mustContain(t, err, "RecvMessage", "rank 0 with tag 7", "float32, not of int32")
		}
		if m := mustReceive[float32](t, to, 0, 7); m.Data[0] != 1.5 {
			t.Errorf("got %v", m)
		}
		mustSend(t, from, to.Rank(), 0, make([]struct{}, 3)...)
		if m := mustReceive[struct{}](t, to, 0, 0); len(m.Data) != 3 {
			t.Errorf("got %d elements of no size; want 3", len(m.Data))
		}
	})
}

func TestInvalidMessages(t *testing.T) {
	ctx, c := patient(t), newWorld(t, "aa")[0]
	receive := func(from, tag int) error { _, err := collective.RecvMessage[int](ctx, c, from, tag); return err }
	_, withPointers := collective.RecvMessage[[]int](ctx, c, 1, 0)
	for want, err := range map[string]error{
		"to is 2; want a rank from 0 to 1": collective.SendMessage(ctx, c, []int{}, 2, 0),
		"to is -1":                         collective.SendMessage(ctx, c, []int{}, collective.AnyRank, 0),
		"tag is -1; want a tag of 0":       collective.SendMessage(ctx, c, []int{}, 1, collective.AnyTag),
		"string holds a pointer":           collective.SendMessage(ctx, c, []string{""}, 1, 0),
		"[]int holds a pointer":            withPointers,
		"from is -2":                       receive(-2, 0),
		"tag is -2":                        receive(1, -2),
	} {
		mustContain(t, err, want, "Message on rank 0")
	}
	if err := c.Err(); err != nil {
		t.Error(err)
	}
}

func TestMessagesOutliveTheirSender(t *testing.T) {
	for _, layout := range []string{"aa", "ab"} {
		for _, from := range []int{0, collective.AnyRank} {
			w := newWorld(t, layout)
			for tag := range 3 {
				mustSend(t, w[0], 1, tag, make([]byte, tag*100<<10)...)
			}
			w[0].Close()
			for tag := range 3 {
				if m := mustReceive[byte](t, w[1], from, 2-tag); len(m.Data) != (2-tag)*100<<10 {
					t.Errorf("%s: got %d bytes with tag %d", layout, len(m.Data), m.Tag)
				}
			}
			_, err := collective.RecvMessage[byte](patient(t), w[1], from, 0)
			if mustContain(t, err, "rank 0", "has closed"); !errors.Is(err, collective.ErrLost) {
				t.Errorf("%s: got %v", layout, err)
			}
		}
	}
}

func TestRankThatClosesDoesNotEndAReceiveFromAny(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, w world) {
		t.Parallel()
		mustSend(t, w[0], 1, 0, 1) // which is never read
		w[1].Close()
		time.AfterFunc(200*time.Millisecond, func() { _ = collective.SendMessage(t.Context(), w[2], []int{5}, 0, 0) })
		if m := mustReceive[int](t, w[0], collective.AnyRank, 0); m.From != 2 {
			t.Errorf("got %v", m)
		}
	})
}

func TestMessageToARankThatHasClosed(t *testing.T) {
	for _, layout := range []string{"aa", "ab"} {
		for _, connected := range []bool{false, true} {
			w, ctx := newWorld(t, layout), patient(t)
			if connected {
				mustSend(t, w[0], 1, 0, 1)
			}
			w[1].Close()
			var err error
			for err == nil { // until the news has come
				err = collective.SendMessage(ctx, w[0], []int{1}, 1, 0)
			}
			if mustBe[*collective.RankError](t, err).Rank != 1 || !errors.Is(err, collective.ErrLost) {
				t.Errorf("%s: got %v", layout, err)
			}
			if err := collective.SendMessage(ctx, w[1], []int{1}, 0, 0); !errors.Is(err, collective.ErrClosed) {
				t.Errorf("%s: after Close: %v", layout, err)
			}
		}
	}
}

func TestFailureEndsMessagesAndShrinkBringsNewOnes(t *testing.T) {
	for _, layout := range []string{"aaa", "abc"} {
		w, ctx := newWorld(t, layout), patient(t)
		flood(t, w[0], 1)
		time.AfterFunc(20*time.Millisecond, func() { w[2].Abort(errors.New("out of disk")); w[2].Close() })
		w[:2].must(t, func(c *collective.Comm) error {
			var err error
			if c.Rank() == 0 {
				err = collective.SendMessage(ctx, c, make([]byte, 16<<20), 1, 0)
			} else {
				_, err = collective.RecvMessage[byte](ctx, c, 2, 0)
			}
			mustContain(t, err, "rank 2", "out of disk")

			if c, err = c.Shrink(ctx); err != nil {
				return err
			}
			defer c.Close()
			sendErr := collective.SendMessage(ctx, c, []int8{7}, 1-c.Rank(), 0)
			_, err = collective.RecvMessage[int8](ctx, c, collective.AnyRank, collective.AnyTag)
			return errors.Join(sendErr, err, c.Barrier(ctx))
		})
		w.close()
	}
}

func TestCloseEndsAReceive(t *testing.T) {
	c := newWorld(t, "aa")[0]
	time.AfterFunc(10*time.Millisecond, func() { c.Close() })
	if _, err := collective.RecvMessage[int](patient(t), c, 1, 0); !errors.Is(err, collective.ErrClosed) {
		t.Errorf("got %v", err)
	}
}
