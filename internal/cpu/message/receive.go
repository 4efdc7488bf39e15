package message

import (
	"context"
	"fmt"
	"io"
	"time"
)

// Receive returns the first message that matches from and tag, of which either may be
// Any. Its data is in buffer if it fits. If ctx ends first it returns ctx's error, and no message is lost.
func (e *Endpoint) Receive(ctx context.Context, typ Type, buffer []byte, from, tag int) (Contents, error) {
	if tag < Any {
		return Contents{}, fmt.Errorf("tag is %d; %w, or AnyTag", tag, errNegativeTag)
	}
	q := request{ctx: ctx, from: from, tag: tag, typ: typ, buffer: buffer}
	if from != Any {
		if err := e.checkRank("from", from); err != nil {
			return Contents{}, fmt.Errorf("%w, or AnyRank", err)
		}
		q.sender = &e.peer(from).unread
	}
	for !q.answered {
		if err := e.check(ctx); err != nil {
			return Contents{}, err
		}
		if e.spin(&q); !q.answered && ctx.Err() == nil {
			q = e.sleep(q)
		}
	}
	if data := q.message.Data; len(data) <= len(buffer) && !q.holds(data) {
		q.message.Data = buffer[:copy(buffer, data)]
	}
	return q.message, q.err
}

// spin reads the streams until q is answered or it is time to sleep. They come before
// the queue, or those in shared memory would starve while it is not empty.
func (e *Endpoint) spin(q *request) {
	for spin, seen := e.spinner(), e.inbox.arrivals.Load()-1; ; {
		moved, partial := e.poll(q)
		if q.answered {
			return
		}
		if arrivals := e.inbox.arrivals.Load(); arrivals != seen {
			if seen = arrivals; e.inbox.take(q) {
				return
			}
		}
		if moved && partial {
			spin = e.spinner()
		}
		if e.check(q.ctx) != nil || !spin.again() {
			return
		}
	}
}

// poll reads from the streams that may bring q's message, unless others are reading them.
func (e *Endpoint) poll(q *request) (moved, partial bool) {
	if q.from != Any {
		if r := e.peer(q.from).reader.Load(); r != nil {
			return r.poll(q)
		}
		return false, false
	}
	for _, r := range *e.polled.Load() {
		m, p := r.poll(q)
		moved, partial = moved || m, partial || m && p
	}
	return moved, partial
}

// sleep leaves the streams to their goroutines, and waits for one of them to take q
// up. It returns q, answered or not: only this copy is shared, and so allocated.
func (e *Endpoint) sleep(q request) request {
	e.inbox.post(&q)
	for _, reader := range *e.polled.Load() {
		if reader.ring != nil && (q.from == Any || q.from == reader.rank) {
			reader.catchUp()
		}
	}
	ticker := time.NewTicker(departureCheck)
	defer ticker.Stop()
	for departed := 0; ; {
		gone := Any
		select {
		case <-q.done:
			return q
		case <-q.ctx.Done():
		case <-e.ended:
		case <-ticker.C:
			if gone = e.lastToLeave(q.ctx, q.from, &departed); gone == Any {
				continue
			}
		}
		if !e.inbox.cancel(&q) {
			<-q.done
		} else if gone != Any {
			q.answer(Contents{}, e.lose(gone, io.EOF))
		}
		return q
	}
}

// lastToLeave returns a rank if nothing more can come from it nor, where from is
// Any, from the other ranks. Otherwise it returns Any. Departed counts the ranks
// after this one that are known to have left, so that only one is watched at a time.
func (e *Endpoint) lastToLeave(ctx context.Context, from int, departed *int) int {
	if from != Any {
		if from != e.Rank && e.exhausted(ctx, from) {
			return from
		}
		return Any
	}
	for ; *departed < e.Size-1; *departed++ {
		if !e.exhausted(ctx, (e.Rank+1+*departed)%e.Size) {
			return Any
		}
	}
	if e.Size == 1 {
		return Any
	}
	return (e.Rank + *departed) % e.Size
}

// exhausted reports whether rank has closed and all that it sent has been read.
// A sender waits until its stream is registered, so none can turn up later.
func (e *Endpoint) exhausted(ctx context.Context, rank int) bool {
	if e.World.Watch(ctx, rank) != nil || !e.World.Departed(rank) {
		return false
	}
	r := e.peer(rank).reader.Load()
	return r == nil || r.finished.Load()
}
