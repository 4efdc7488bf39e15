package message

import (
	"slices"
	"time"
)

// A message that its receiver already waits for is read straight into that
// receiver's memory, and never enters the inbox. Whoever finds its header stays with
// it to the end, so no other goroutine is left holding memory that is the caller's.

// A pause on a socket shorter than patience, such as a round trip, does not make a
// receiver give up reading into its buffer. It looks at its context every pollTime.
const (
	patience = 50 * time.Millisecond
	pollTime = time.Millisecond
)

// readDirectly reads the message that has h for a request that waits already, if there is
// one: polling or, if that is nil, a sleeper. With a full inbox it could not leave off halfway.
func (r *reader) readDirectly(polling *request, h *header) bool {
	in := &r.e.inbox
	if in.full.Load() {
		return false
	}
	if q := polling; q != nil {
		// Only whoever reads r queues that sender's messages, so with an empty queue none is overtaken.
		if q.answered || !q.matches(r.rank, h.tag) || q.typ != h.typ || in.length.Load() != 0 {
			return false
		}
		r.readInto(q, h)
		return true
	}
	q := in.claim(r.rank, h)
	if q != nil {
		r.readInto(q, h)
		close(q.done)
	}
	return q != nil
}

// room returns the memory for a message: buffer, if that is long enough.
func room(buffer []byte, length int) []byte {
	if length <= len(buffer) {
		return buffer[:length]
	}
	return allocate(length)
}

// claim takes up the sleeping request that the message from rank with h is for, if there is one. The caller must wake it.
func (in *inbox) claim(rank int, h *header) *request {
	if in.sleepers.Load() == 0 {
		return nil
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	i := slices.IndexFunc(in.sleeping, func(q *request) bool { return q.matches(rank, h.tag) })
	if i < 0 || in.sleeping[i].typ != h.typ {
		return nil
	}
	return in.unpost(i)
}

// readInto reads the rest of the message that has h, and answers q with it. If the
// data stops coming, or q's context ends, the message goes on through the inbox.
func (r *reader) readInto(q *request, h *header) {
	data := room(q.buffer, h.length)
	for spin, paused := r.e.spinner(), time.Duration(0); r.err == nil && r.e.check(q.ctx) == nil; {
		if r.received < h.length {
			if n := r.fetch(data[r.received:]); n > 0 {
				r.received, spin, paused = r.received+n, r.e.spinner(), 0
				continue
			}
		} else if r.fetch(r.trailer[:]) == 1 {
			if r.received = 0; r.trailer[0] == complete {
				q.answer(Contents{From: r.rank, Tag: h.tag, Count: h.count, Data: data}, nil)
			}
			return
		}
		if spin.again() {
			continue
		}
		if paused += pollTime; r.ring != nil || !q.holds(data) || paused > patience {
			break
		}
		r.socket.poll(pollTime)
	}
	r.message = &entry{header: *h, sender: r.sender, data: data}
	if q.holds(data) {
		r.message.data = allocate(h.length)
		copy(r.message.data, data[:r.received])
	}
	r.e.inbox.admitAnyway(r.message)
}

// holds reports whether data is in q's buffer.
func (q *request) holds(data []byte) bool {
	return len(data) > 0 && len(q.buffer) > 0 && &data[0] == &q.buffer[0]
}
