package communicator

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
)

// siblings are the Comms of this process.
//
// CUDA frees memory only once the device is idle, and may hold back other threads'
// launches until then. If one rank freed while a kernel waited, directly or through another
// process, for such a launch, neither would go on. Where that can happen, memory is released
// at a moment when no Comm has work on its stream.
var siblings siblingSet

type siblingSet struct {
	launching sync.RWMutex // a Comm reads it while it enqueues kernels that may wait

	mu      sync.Mutex
	comms   []*Comm
	pending []func() error
	waiting atomic.Bool // pending is not empty
}

// A sibling is what the set knows of a Comm.
type sibling struct {
	waits     bool // its kernels wait for other ranks; guarded by the set's mu
	inProcess bool // some of those are in this process; likewise
	captured  atomic.Bool
}

func (s *siblingSet) join(c *Comm) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.comms = append(s.comms, c)
}

// willWait is for a Comm whose kernels are about to wait for other ranks.
func (s *siblingSet) willWait(c *Comm, hellos []hello) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c.sibling.waits = c.size > 1
	c.sibling.inProcess = len(ranksWhere(hellos, func(h hello) bool { return h.Process == process })) > 1
}

func (s *siblingSet) leave(c *Comm) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.comms = slices.DeleteFunc(s.comms, func(other *Comm) bool { return other == c })
}

// mustPostpone reports whether waiting for the device could deadlock. It cannot if each Comm
// has one rank here and all are on one GPU, since every process calls those in the same order.
func (s *siblingSet) mustPostpone() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.mustPostponeLocked()
}

func (s *siblingSet) mustPostponeLocked() bool {
	var device *Device
	for _, c := range s.comms {
		if !c.sibling.waits {
			continue
		}
		if c.sibling.inProcess || device != nil && c.device != device {
			return true
		}
		device = c.device
	}
	return false
}

// whenIdle runs release now if it can, and otherwise in a later releaseIfIdle.
func (s *siblingSet) whenIdle(release func() error) error {
	if !s.mustPostpone() {
		return errors.Join(release(), s.releaseIfIdle())
	}
	s.later(release)
	return s.releaseIfIdle()
}

// later leaves release to releaseIfIdle.
func (s *siblingSet) later(release func() error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pending = append(s.pending, release)
	s.waiting.Store(true)
}

func (s *siblingSet) releaseIfIdle() (err error) {
	if !s.waiting.Load() {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.launching.TryLock() {
		return nil
	}
	defer s.launching.Unlock()
	// No lock keeps out the replay of a graph.
	if s.mustPostponeLocked() && slices.ContainsFunc(s.comms, func(c *Comm) bool { return c.sibling.captured.Load() }) {
		return nil
	}
	for _, c := range s.comms {
		if c.refuseCapture() != nil {
			return nil
		}
		if idle, _ := c.gpu.Idle(c.Stream); !idle { // an error is for that Comm to report
			return nil
		}
	}
	for _, release := range s.pending {
		err = errors.Join(err, release())
	}
	s.pending = nil
	s.waiting.Store(false)
	return err
}
