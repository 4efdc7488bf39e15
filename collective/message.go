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
	t := c.beginClocked(ctx, sendMessage)
	bytes := bytesOf(data)
	code, err := typeOf[T]()
	if err == nil {
		err = c.messages.Send(ctx, message.Type{Code: code, Size: uint32(sizeOf[T]())}, bytes, len(data), to, tag)
	}
	return c.end(t, sendMessage, len(bytes), c.messageResult(sendMessage, err))
}

// RecvMessage waits for a message from a rank and with a tag, of which either may
// be [AnyRank] or [AnyTag]. Of one sender's messages that match, it takes the
// first that was sent.
//
// If ctx ends first, the error matches ctx's and c stays usable. So it does if
// the message has elements of another type than T; that message stays unread.
// To wait for a rank that has closed, with nothing of it left to read, fails c.
func RecvMessage[T any](ctx context.Context, c *Comm, from, tag int) (Message[T], error) {
	t := c.beginClocked(ctx, recvMessage)
	var m *message.Message
	code, err := typeOf[T]()
	if err == nil {
		m, err = c.messages.Receive(ctx, message.Type{Code: code, Size: uint32(sizeOf[T]())}, from, tag)
	}
	if err != nil {
		return Message[T]{}, c.end(t, recvMessage, 0, c.messageResult(recvMessage, err))
	}
	return Message[T]{From: m.From, Tag: m.Tag, Data: sliceOf[T](m.Data, m.Count)}, c.end(t, recvMessage, len(m.Data), nil)
}

// messageResult is result, with the call's name in an error that leaves the world usable.
func (w *world) messageResult(kind callKind, err error) error {
	if err == nil {
		return nil
	}
	if _, failed := errors.AsType[*wire.Fault](err); !failed {
		err = fmt.Errorf("%v on rank %d: %w", kind, w.engine.Rank(), err)
	}
	return w.result(err)
}
