package cpus

import (
	"sync/atomic"
	"time"
)

// A yield that takes longer than costlyYield stops yielding for yieldPenalty
// times as long, which bounds what busy neighbours can take that way.
const (
	costlyYield  = 700 * time.Microsecond
	yieldPenalty = 20
	maxPenalty   = time.Second
)

// A YieldRecord tells a waiter whether to yield or to sleep. A rank hands the CPU
// back in microseconds, but a thread that is busy with other work keeps it for a
// whole time slice, whereas it would give way to a sleeper that wakes.
//
// Times count from any one moment. It is safe for concurrent use.
type YieldRecord struct{ again atomic.Int64 }

// Pays reports whether no yield has been costly lately.
func (r *YieldRecord) Pays(now time.Duration) bool { return int64(now) >= r.again.Load() }

// Add records a yield.
func (r *YieldRecord) Add(start, end time.Duration) {
	if lost := end - start; lost > costlyYield {
		r.again.Store(int64(end + min(yieldPenalty*lost, maxPenalty)))
	}
}
