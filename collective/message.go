package collective

import (
	"context"
	"errors"
	"fmt"

	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/cpu/message"
)

// AnyRank and AnyTag make [RecvMessage] take a message from any rank, or with any tag.
const (
	AnyRank = -1
	AnyTag  = -1
)

// A Message is what [RecvMessage] returns. Data is the caller's to keep.
type Message[T any] struct {
	From, Tag int
	Data      []T
}

// SendMessage sends data to a rank, which may be the caller's own, with a tag of
// 0 or more. It returns when data may be reused, and does not wait for the
// receiver unless that rank already holds 64 MiB of unread messages.
//
// Messages are apart from [Send], [Recv] and the collectives: any goroutine may
// send or receive one at any time. If ctx ends first, the message is not
// delivered and c stays usable.
func SendMessage[T any](ctx context.Context, c *Comm, data []T, to, tag int) error {
	bytes := bytesOf(data)
	t := c.begin(ctx, sendMessage, len(bytes))
	typ, err := messageType[T]()
	if err == nil && c.messages.SendShort(ctx, typ, bytes, len(data), to, tag) {
		return c.endShortMessage(t, sendMessage, len(bytes))
	}
	if t = t.clocked(); err == nil {
		err = c.messages.Send(ctx, typ, bytes, len(data), to, tag)
	}
	return c.endMessage(t, sendMessage, len(bytes), err)
}

// RecvMessage waits for a message from a rank and with a tag, of which either may
// be [AnyRank] or [AnyTag]. Of one sender's messages that match, it takes the
// first that was sent.
//
// If ctx ends first, the error matches ctx's and c stays usable. So it does if
// the message has elements of another type than T; that message stays unread.
// To wait for a rank that has closed, with nothing of it left to read, fails c.
func RecvMessage[T any](ctx context.Context, c *Comm, from, tag int) (Message[T], error) {
	return RecvMessageInto[T](ctx, c, nil, from, tag)
}

// RecvMessageInto is [RecvMessage] with memory to reuse, which spares the garbage
// collector. Data is the start of buf if the message fits there, and a new slice
// otherwise. All of buf may be overwritten, also by a call that fails.
func RecvMessageInto[T any](ctx context.Context, c *Comm, buf []T, from, tag int) (Message[T], error) {
	t := c.begin(ctx, recvMessage, 0)
	var m message.Contents
	typ, err := messageType[T]()
	if err == nil && c.messages.ReceiveShort(ctx, typ, bytesOf(buf), from, tag, &m) {
		return Message[T]{m.From, m.Tag, sliceOf[T](m.Data, m.Count)}, c.endShortMessage(t, recvMessage, len(m.Data))
	}
	if t = t.clocked(); err == nil {
		m, err = c.messages.Receive(ctx, typ, bytesOf(buf), from, tag)
	}
	if err = c.endMessage(t, recvMessage, len(m.Data), err); err != nil {
		return Message[T]{}, err
	}
	return Message[T]{m.From, m.Tag, sliceOf[T](m.Data, m.Count)}, nil
}

func messageType[T any]() (message.Type, error) {
	code, err := typeOf[T]()
	return message.Type{Code: code, Size: uint32(sizeOf[T]())}, err
}

// endShortMessage counts a call that did not wait, and can stand for others that are not clocked.
func (w *world) endShortMessage(t timing, kind callKind, bytes int) error {
	w.count(t, kind, bytes, true, nil)
	return nil
}

// endMessage counts any other call, and returns the public form of its error.
func (w *world) endMessage(t timing, kind callKind, bytes int, err error) error {
	if err != nil {
		if _, failed := errors.AsType[*wire.Fault](err); !failed {
			err = fmt.Errorf("%v on rank %d: %w", kind, w.engine.Rank(), err)
		}
		err = w.result(err)
	}
	w.count(t, kind, bytes, false, err)
	return err
}
