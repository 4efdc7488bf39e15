package message

import (
	"context"
	"fmt"
	"io"
	"time"
)

// Receive returns the first message that matches from and tag, of which either
// may be Any. If ctx ends first it returns ctx's error, and no message is lost.
func (e *Endpoint) Receive(ctx context.Context, typ Type, from, tag int) (Contents, error) {
	if tag < Any {
		return Contents{}, fmt.Errorf("tag is %d; %w, or AnyTag", tag, errNegativeTag)
	}
	r := request{from: from, tag: tag, typ: typ}
	if from != Any {
		if err := e.checkRank("from", from); err != nil {
			return Contents{}, fmt.Errorf("%w, or AnyRank", err)
		}
		r.sender = &e.peer(from).unread
	}
	if err := e.check(ctx); err != nil {
		return Contents{}, err
	}

	// The streams are read before the queue, or those in shared memory would starve while it is not empty.
	spin, seen := e.spinner(), e.inbox.arrivals.Load()-1
	for {
		moved, partial := e.poll(from)
		if arrivals := e.inbox.arrivals.Load(); arrivals != seen {
			if seen = arrivals; e.inbox.take(&r) {
				return r.message, r.err
			}
		}
		if moved && partial {
			if err := e.check(ctx); err != nil {
				return Contents{}, err
			}
			spin = e.spinner()
		} else if !spin.again() {
			return e.sleep(ctx, r)
		}
	}
}

// poll reads from the streams that may bring a message from the given rank, unless others are reading them.
func (e *Endpoint) poll(from int) (moved, partial bool) {
	if from != Any {
		if r := e.peer(from).reader.Load(); r != nil {
			return r.poll()
		}
		return false, false
	}
	for _, r := range *e.polled.Load() {
		m, p := r.poll()
		moved, partial = moved || m, partial || m && p
	}
	return moved, partial
}

// sleep leaves the streams to their goroutines, and waits for one of them to answer r.
func (e *Endpoint) sleep(ctx context.Context, r request) (Contents, error) {
	e.inbox.post(&r)
	for _, reader := range *e.polled.Load() {
		if reader.ring != nil && (r.from == Any || r.from == reader.rank) {
			reader.catchUp()
		}
	}
	ticker := time.NewTicker(departureCheck)
	defer ticker.Stop()
	for departed := 0; ; {
		gone := Any
		select {
		case <-r.done:
			return r.message, r.err
		case <-ctx.Done():
		case <-e.ended:
		case <-ticker.C:
			if gone = e.lastToLeave(ctx, r.from, &departed); gone == Any {
				continue
			}
		}
		switch {
		case !e.inbox.cancel(&r):
			return r.message, r.err
		case gone != Any:
			return Contents{}, e.lose(gone, io.EOF)
		}
		return Contents{}, e.check(ctx)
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
