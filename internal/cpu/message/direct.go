package message

import "slices"

// A message that its receiver already waits for is read straight into that
// receiver's memory, and never enters the inbox. Whoever finds its header stays with
// it to the end, so no other goroutine is left holding memory that is the caller's.

// takes reports whether q, which is polling r, may have the message that has h. Only
// whoever reads r queues that sender's messages, so with an empty queue none is overtaken.
func (q *request) takes(r *reader, h *header) bool {
	return !q.answered && q.matches(r.rank, h.tag) && q.typ == h.typ && r.e.inbox.length.Load() == 0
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
	for spin := r.e.spinner(); r.err == nil; {
		if r.received < h.length {
			if n := r.fetch(data[r.received:]); n > 0 {
				if r.received, spin = r.received+n, r.e.spinner(); r.e.check(q.ctx) != nil {
					break
				}
				continue
			}
		} else if r.fetch(r.trailer[:]) == 1 {
			if r.received = 0; r.trailer[0] == complete {
				q.answer(Contents{From: r.rank, Tag: h.tag, Count: h.count, Data: data}, nil)
			}
			return
		}
		if !spin.again() {
			break
		}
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
