package message

import (
	"context"

	"github.com/clusterenv/sdk/internal/cpu/reduce"
)

// A short message through shared memory takes a few hundred nanoseconds, of which
// the inbox would be half. The functions here write one straight into a ring and
// take it straight out. Where they report false, Send or Receive must do the call.

// shortTries is how often ReceiveShort looks: for a few microseconds, with no clock.
const shortTries = 128

// SendShort is Send, if that can be done at once with one write to a ring.
func (e *Endpoint) SendShort(ctx context.Context, typ Type, data []byte, count, to, tag int) bool {
	if len(data) > MaxShort || to < 0 || to >= e.Size || tag < 0 || e.check(ctx) != nil {
		return false
	}
	w := &e.peer(to).writer
	if !w.turn.tryLock() {
		return false
	}
	var space []byte
	if w.ring != nil && w.broken.Load() == nil {
		space = w.ring.reserve(headerBytes + len(data) + 1)
	}
	if space != nil {
		copy(space[headerBytes:], data)
		space[len(space)-1] = complete
		appendHeader(space[:0], typ, tag, count)
		if w.ring.commit(len(space)) {
			w.socket.ringDoorbell()
		}
	}
	w.turn.unlock()
	return space != nil
}

// ReceiveShort is Receive, if the very next message is a short one that matches, and soon comes through a ring.
func (e *Endpoint) ReceiveShort(ctx context.Context, typ Type, buffer []byte, from, tag int, into *Contents) bool {
	if from < Any || from >= e.Size || e.check(ctx) != nil {
		return false
	}
	readers, first := *e.polled.Load(), 0
	if from != Any {
		readers = []*reader{e.peer(from).reader.Load()}
	} else if len(readers) > 1 {
		first = int(e.rotation.Add(1) % uint32(len(readers)))
	}
	for range shortTries {
		for i := range readers {
			if i += first; i >= len(readers) {
				i -= len(readers)
			}
			r := readers[i]
			if r == nil || r.ring == nil || !r.mu.TryLock() {
				return false
			}
			taken, empty := r.takeShort(typ, buffer, tag, into)
			r.mu.Unlock()
			if !empty {
				return taken
			}
		}
		if e.Oversubscribed || len(readers) == 0 {
			break
		}
		reduce.Pause()
	}
	return false
}

// takeShort reports whether it took a message from the ring, and else whether there was just nothing to read.
func (r *reader) takeShort(typ Type, buffer []byte, tag int, into *Contents) (taken, empty bool) {
	// Only the holder of r.mu queues this sender's messages, so none can be overtaken.
	if r.err != nil || r.message != nil || r.received != 0 || r.e.inbox.length.Load() != 0 {
		return false, false
	}
	next := r.ring.peek()
	if len(next) <= headerBytes {
		return false, next == nil
	}
	var h header
	if !h.parse((*[headerBytes]byte)(next)) || h.length > MaxShort || len(next) != headerBytes+h.length+1 ||
		next[len(next)-1] != complete || h.typ != typ || tag != Any && tag != h.tag {
		return false, false
	}
	*into = Contents{From: r.rank, Tag: h.tag, Count: h.count, Data: room(buffer, h.length)}
	copy(into.Data, next[headerBytes:])
	if r.ring.consume(len(next)) {
		r.socket.ringDoorbell()
	}
	return true, false
}
