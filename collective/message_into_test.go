package collective_test

import (
	"bytes"
	"context"
	"errors"
	"testing"
	"time"

	"github.com/clusterenv/sdk/collective"
)

// The delays have the message come before its receiver, while that spins, and while it sleeps.
func TestMessageIsInTheBufferIfItFits(t *testing.T) {
	content := randomBytes(1<<20 + 1)
	onEveryStream(t, func(t *testing.T, from, to *collective.Comm) {
		for _, n := range []int{1, 4096, 4097, 1 << 20} {
			for _, delay := range []time.Duration{-2 * time.Millisecond, 0, 2 * time.Millisecond} {
				for spare := -1; spare <= 1; spare++ {
					ctx, buf, sent := patient(t), make([]byte, n+spare, n+2), make(chan error, 1)
					time.AfterFunc(delay, func() { sent <- collective.SendMessage(ctx, from, content[1:][:n], to.Rank(), n) })
					time.Sleep(-delay)
					m, err := collective.RecvMessageInto(ctx, to, buf, from.Rank(), collective.AnyTag)
					if err := errors.Join(err, <-sent); err != nil {
						t.Fatal(err)
					}
					if inBuf := &m.Data[0] == &buf[:1][0]; inBuf != (spare >= 0) || m.Tag != n || !bytes.Equal(m.Data, content[1:][:n]) {
						t.Fatalf("%d bytes, %v late, into %d: got %d with tag %d; in the buffer: %v", n, delay, len(buf), len(m.Data), m.Tag, inBuf)
					}
				}
			}
		}
	})
}

// Both ends give up in the middle of messages. The receiver has its buffer back
// at once, and gets exactly the messages whose sending succeeded.
func TestInterruptedMessagesLeaveTheBufferAlone(t *testing.T) {
	const count, length = 40, 2 << 20
	content := randomBytes(length + count)
	onEveryStream(t, func(t *testing.T, from, to *collective.Comm) {
		ctx := patient(t)
		// persist repeats call, with deadlines that grow from a fraction of a message's time.
		persist := func(call func(context.Context) error) error {
			for limit := 20 * time.Microsecond; ; limit += limit / 2 {
				brief, cancel := context.WithTimeout(ctx, limit)
				err := call(brief)
				if cancel(); !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil {
					return err
				}
			}
		}
		err := errors.Join(together(2, func(end int) (err error) {
			buf := make([]byte, length)
			for i := 0; i < count && err == nil; i++ {
				err = persist(func(ctx context.Context) error {
					if end == 0 {
						return collective.SendMessage(ctx, from, content[i:][:length], to.Rank(), i)
					}
					defer clear(buf)
					m, err := collective.RecvMessageInto(ctx, to, buf, from.Rank(), collective.AnyTag)
					if err == nil && (m.Tag != i || !bytes.Equal(m.Data, content[i:][:length])) {
						t.Errorf("message %d has tag %d, or other data", i, m.Tag)
					}
					return err
				})
			}
			return err
		})...)
		if err != nil {
			t.Fatal(err)
		}
	})
}

func TestFullInboxTakesOneMessageForEachReceiver(t *testing.T) {
	w := newWorld(t, "aaaa")
	data := make([]byte, unreadLimit+1)
	for _, from := range w[1:] {
		mustSend(t, from, 0, 0, 1)
		mustReceive[int](t, w[0], from.Rank(), 0)
	}
	mustSend(t, w[1], 0, 1, data...)
	ctx, sent := patient(t), make(chan error, 2)
	for _, from := range w[2:] {
		go func() { sent <- collective.SendMessage(ctx, from, data, 0, 2) }()
	}
	mustReceive[byte](t, w[0], collective.AnyRank, 2)
	if err := <-sent; err != nil {
		t.Fatal(err)
	}
	select {
	case err := <-sent:
		t.Fatalf("a full inbox took a message that nobody waits for: %v", err)
	case <-time.After(100 * time.Millisecond):
	}
	mustReceive[byte](t, w[0], collective.AnyRank, 2)
	if err := <-sent; err != nil {
		t.Fatal(err)
	}
}
