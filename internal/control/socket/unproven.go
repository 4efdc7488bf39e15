package socket

import (
	"container/list"
	"sync"
	"syscall"
	"time"
)

// Budget returns how many connections one task may hold: a quarter of the open file limit, and at most 4,096.
func Budget() int {
	var limit syscall.Rlimit
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) // never fails
	return int(min(max(limit.Cur/4, 4), 4096))
}

// A stage is how far a handshake has come.
type stage int

const (
	silent  stage = iota // no hello of this job yet
	greeted              // no proof yet
	stages
)

// grace is how long a handshake is safe from eviction. Ranks on a busy host need it.
var grace = [stages]time.Duration{silent: 25 * time.Millisecond, greeted: 250 * time.Millisecond}

// maxDoubt is after how many evictions, net of proofs, there is no grace left.
const maxDoubt = 32

// A handshake is an accepted connection that has yet to prove itself.
type handshake struct {
	Stream
	server *Server
	ended  chan struct{}

	// The handshakeTable's lock guards these.
	stage stage
	since time.Time
	entry *list.Element // nil once out of the table
}

// Write notes that the hello has come, since a listener says nothing before.
func (h *handshake) Write(b []byte) (int, error) {
	unproven.advance(h)
	return h.Stream.Write(b)
}

// unproven is shared by all Servers, as the open file limit is.
var unproven handshakeTable

// A handshakeTable bounds the descriptors that strangers can hold. When it is full
// the oldest handshake makes room, and a rank that is evicted dials again. Grace
// shrinks with each eviction and grows with each proof, so a queue of thousands
// of strangers is gone in one grace period, while a queue of ranks waits its turn.
type handshakeTable struct {
	mu     sync.Mutex
	queues [stages]list.List // oldest first
	doubt  int
}

func (t *handshakeTable) len() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.queues[silent].Len() + t.queues[greeted].Len()
}

func (t *handshakeTable) add(h *handshake) {
	t.mu.Lock()
	defer t.mu.Unlock()
	h.since, h.entry = time.Now(), t.queues[silent].PushBack(h)
}

func (t *handshakeTable) advance(h *handshake) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if h.stage == silent && t.removeLocked(h) {
		h.stage, h.entry = greeted, t.queues[greeted].PushBack(h)
	}
}

func (t *handshakeTable) remove(h *handshake, proved bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if proved {
		t.doubt = max(t.doubt-1, 0)
	}
	t.removeLocked(h)
}

func (t *handshakeTable) removeLocked(h *handshake) bool {
	if h.entry == nil {
		return false
	}
	t.queues[h.stage].Remove(h.entry)
	h.entry = nil
	return true
}

// evict ends the oldest handshake of the stage that has more, if its grace is over, and waits for that.
func (t *handshakeTable) evict() bool {
	h := t.interruptOldest()
	if h != nil {
		<-h.ended
	}
	return h != nil
}

func (t *handshakeTable) interruptOldest() *handshake {
	t.mu.Lock()
	defer t.mu.Unlock()
	fuller := silent
	if t.queues[greeted].Len() > t.queues[silent].Len() {
		fuller = greeted
	}
	oldest := t.queues[fuller].Front()
	if oldest == nil {
		return nil
	}
	h := oldest.Value.(*handshake)
	if time.Since(h.since) < grace[fuller]*time.Duration(maxDoubt-t.doubt)/maxDoubt {
		return nil
	}
	t.doubt = min(t.doubt+1, maxDoubt)
	t.removeLocked(h)
	// One that has read its last must succeed: its dialer may count on the connection already.
	_ = h.SetReadDeadline(time.Unix(1, 0))
	return h
}

func (t *handshakeTable) closeAll(s *Server) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for i := range t.queues {
		for entry := t.queues[i].Front(); entry != nil; entry = entry.Next() {
			if h := entry.Value.(*handshake); h.server == s {
				h.Close()
			}
		}
	}
}
