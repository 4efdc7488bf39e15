package message

import (
	"runtime"
	"time"

	"github.com/clusterenv/sdk/internal/cpu/reduce"
	"github.com/clusterenv/sdk/internal/sys/cpus"
)

const (
	// spinTime covers a round trip over a fast network. A yield before the answer
	// wakes the stream's goroutine, which costs a fifth more (exchange-tcp).
	spinTime = 100 * time.Microsecond
	// yieldTime is when a wait turns to sleep. A wake-up costs a fraction of it.
	yieldTime = 300 * time.Microsecond
	// triesPerClock keeps the clock out of the shortest waits.
	triesPerClock = 16
)

var epoch = time.Now()

// A spinner passes the time before a sleep is worth its cost.
type spinner struct {
	yielding bool
	tries    int
	start    time.Duration // since epoch
}

func (e *Endpoint) spinner() spinner { return spinner{yielding: e.Oversubscribed} }

// again waits a moment, or returns false if it is time to sleep.
func (s *spinner) again() bool {
	if s.tries++; !s.yielding && s.tries%triesPerClock != 0 {
		reduce.Pause()
		return true
	}
	now := time.Since(epoch)
	if s.start == 0 {
		s.start = now
	}
	if now-s.start > yieldTime {
		return false
	}
	if s.yielding = s.yielding || now-s.start > spinTime; s.yielding {
		return yield(now)
	}
	return true
}

var yields cpus.YieldRecord

// yield lets the other end run, be it a goroutine or a process, unless it is better to sleep.
func yield(now time.Duration) bool {
	if !yields.Pays(now) {
		return false
	}
	runtime.Gosched()
	cpus.Yield()
	yields.Add(now, time.Since(epoch))
	return true
}
