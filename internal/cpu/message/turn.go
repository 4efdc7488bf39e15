package message

import "sync/atomic"

// A turn is a lock for which a goroutine can stop waiting.
type turn struct {
	held    atomic.Bool
	waiters atomic.Int32
	freed   chan struct{} // with room for one
}

func (t *turn) tryLock() bool { return t.held.CompareAndSwap(false, true) }

// lock reports false if either channel is closed first.
func (t *turn) lock(cancelled, ended <-chan struct{}) bool {
	if t.tryLock() {
		return true
	}
	t.waiters.Add(1)
	defer t.waiters.Add(-1)
	for !t.tryLock() {
		select {
		case <-t.freed:
		case <-cancelled:
			return false
		case <-ended:
			return false
		}
	}
	return true
}

// unlock may be called by another goroutine than the one that locked.
func (t *turn) unlock() {
	if t.held.Store(false); t.waiters.Load() > 0 {
		signal(t.freed)
	}
}

// signal puts a value in c, unless it is full.
func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
