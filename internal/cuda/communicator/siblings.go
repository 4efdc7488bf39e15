package communicator

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
)

// siblings are the Comms whose kernels wait for other ranks of this process.
//
// CUDA frees memory only once the device is idle, and may hold back other threads'
// launches until then. If one rank freed while a sibling's kernel waited for it, neither
// would go on. So memory is released at a moment when no sibling has work on its stream.
var siblings siblingSet

type siblingSet struct {
	launching sync.RWMutex // a sibling reads it for the length of a call

	mu      sync.Mutex
	comms   []*Comm
	pending []func() error
	waiting atomic.Bool // pending is not empty
}

func (s *siblingSet) join(c *Comm) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.comms, c.hasSiblings = append(s.comms, c), true
}

func (s *siblingSet) leave(c *Comm) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.comms = slices.DeleteFunc(s.comms, func(other *Comm) bool { return other == c })
}

// whenIdle runs release now if it can, and otherwise in a later releaseIfIdle.
func (s *siblingSet) whenIdle(release func() error) error {
	s.mu.Lock()
	alone := len(s.comms) == 0
	s.mu.Unlock()
	if alone {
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
