package message

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
)

const (
	// maxUnread is the amount from which an inbox holds messages back.
	maxUnread = 64 << 20
	// senderAllowance is what a sender may have in the inbox even then, so that
	// another's flood does not keep its short messages from being read out of order.
	senderAllowance = 64 << 10
)

// An inbox holds the messages that no one has received yet.
//
// A message is blocked until there is room for it, then arriving while its data
// is read, then queued. Its stream stands still while it is blocked.
type inbox struct {
	arrivals atomic.Uint64 // counts the messages that have been queued
	length   atomic.Int32  // of queued
	sleepers atomic.Int32  // len(sleeping)
	full     atomic.Bool   // unread has reached maxUnread

	mu                        sync.Mutex
	unread                    int // the cost of what is arriving and queued
	blocked, arriving, queued list
	sleeping                  []*request // oldest first; none matches a queued message
}

// A sender is one rank's part of an inbox.
type sender struct {
	rank   int
	unread int
	queued list
}

// A request is one call of Receive.
type request struct {
	ctx       context.Context
	from, tag int
	typ       Type
	sender    *sender // nil for Any
	buffer    []byte  // for the data, if that fits

	answered bool
	message  Contents
	err      error
	done     chan struct{} // if it sleeps: closed once it is answered, or should look again
}

func (q *request) matches(rank, tag int) bool {
	return (q.from == Any || q.from == rank) && (q.tag == Any || q.tag == tag)
}

func (q *request) answer(message Contents, err error) {
	q.answered, q.message, q.err = true, message, err
}

// accept gives q the message m that it matches, or an error if the type is another.
func (q *request) accept(m *entry) bool {
	if q.typ != m.typ {
		q.answer(Contents{}, fmt.Errorf("the message from rank %d with tag %d holds elements of %v, not of %v; it stays unread until it is received with its own type",
			m.sender.rank, m.tag, m.typ, q.typ))
		return false
	}
	q.answer(m.contents(), nil)
	return true
}

// announce enters a message whose header is known, and reports whether its data
// may be read. Otherwise m.admitted is closed when it may.
func (in *inbox) announce(m *entry) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.hasRoomFor(m) {
		in.admit(m)
		return true
	}
	m.admitted = make(chan struct{})
	in.blocked.push(inInbox, m)
	return false
}

// hasRoomFor is also true of a message that a receiver waits for, unless another is on its way to that one.
func (in *inbox) hasRoomFor(m *entry) bool {
	return !in.full.Load() || m.sender.unread+m.cost() <= senderAllowance ||
		slices.ContainsFunc(in.sleeping, func(r *request) bool { return r.matches(m.sender.rank, m.tag) && in.arriving.find(inInbox, r) == nil })
}

// admitAnyway is announce for a message that has its memory already.
func (in *inbox) admitAnyway(m *entry) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.admit(m)
}

func (in *inbox) admit(m *entry) {
	in.unread += m.cost()
	in.full.Store(in.unread >= maxUnread)
	m.sender.unread += m.cost()
	in.arriving.push(inInbox, m)
}

func (in *inbox) release(m *entry) {
	in.unread -= m.cost()
	in.full.Store(in.unread >= maxUnread)
	m.sender.unread -= m.cost()
}

// admitBlocked must follow whatever can make room.
func (in *inbox) admitBlocked() {
	for m := in.blocked.first; m != nil; {
		next := m.links[inInbox].next
		if in.hasRoomFor(m) {
			in.blocked.remove(inInbox, m)
			in.admit(m)
			close(m.admitted)
		}
		m = next
	}
}

// waitsForRoom reports whether an announced message is blocked.
func (m *entry) waitsForRoom() bool {
	if m.admitted == nil {
		return false
	}
	select {
	case <-m.admitted:
		return false
	default:
		return true
	}
}

// withdraw forgets an announced message that will not be delivered.
func (in *inbox) withdraw(m *entry) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if m.waitsForRoom() {
		in.blocked.remove(inInbox, m)
		return
	}
	in.arriving.remove(inInbox, m)
	in.release(m)
	in.admitBlocked()
}

// deliver hands an arriving message, now whole, to a sleeping receiver or to the queue.
func (in *inbox) deliver(m *entry) {
	in.mu.Lock()
	defer in.mu.Unlock()
	defer in.admitBlocked()
	in.arriving.remove(inInbox, m)
	for i := 0; i < len(in.sleeping); {
		r := in.sleeping[i]
		if !r.matches(m.sender.rank, m.tag) {
			i++
			continue
		}
		accepted := r.accept(m)
		close(in.unpost(i).done)
		if accepted {
			in.release(m)
			return
		}
	}
	in.queued.push(inInbox, m)
	m.sender.queued.push(inSender, m)
	in.length.Add(1)
	in.arrivals.Add(1)
}

// take reports whether r could be answered from the queue.
func (in *inbox) take(r *request) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.takeLocked(r)
}

func (in *inbox) takeLocked(r *request) bool {
	var m *entry
	if r.sender == nil {
		m = in.queued.find(inInbox, r)
	} else {
		m = r.sender.queued.find(inSender, r)
	}
	if m != nil && r.accept(m) {
		in.dequeue(m)
		in.admitBlocked()
	}
	return m != nil
}

func (in *inbox) dequeue(m *entry) {
	in.queued.remove(inInbox, m)
	m.sender.queued.remove(inSender, m)
	in.length.Add(-1)
	in.release(m)
}

// post answers r from the queue, or leaves it for deliver. Either way r.done is closed once it is answered.
func (in *inbox) post(r *request) {
	r.done = make(chan struct{})
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.takeLocked(r) {
		close(r.done)
		return
	}
	in.sleeping = append(in.sleeping, r)
	in.sleepers.Add(1)
	in.admitBlocked()
}

// cancel withdraws a posted request, and reports false if it has been taken up: r.done is then closed soon.
func (in *inbox) cancel(r *request) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	i := slices.Index(in.sleeping, r)
	if i >= 0 {
		in.unpost(i)
	}
	return i >= 0
}

func (in *inbox) unpost(i int) *request {
	r := in.sleeping[i]
	in.sleeping = slices.Delete(in.sleeping, i, i+1)
	in.sleepers.Add(-1)
	return r
}

// clear drops the queued messages.
func (in *inbox) clear() {
	in.mu.Lock()
	defer in.mu.Unlock()
	for m := in.queued.first; m != nil; m = in.queued.first {
		in.dequeue(m)
	}
}
