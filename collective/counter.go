package collective

import (
	"runtime/trace"
	"sync"
	"sync/atomic"
	"time"

	"github.com/clusterenv/sdk/internal/cpu/message"
)

// Two readings of the clock would add a fifth to a short call through shared
// memory, so only a sample of those is clocked (BenchmarkStats).
const (
	shortBytes   = message.MaxShort
	firstSamples = 64 // come one after another
	sampleEvery  = 256
)

// A recent is the calls of one kind since one was last clocked, in one word that takes one atomic operation.
type recent uint64

const (
	countMask  recent = 1<<15 - 1
	sampling   recent = 1 << 15 // if not set, the next short call is a sample
	bytesShift        = 16
)

// endsInSample reports whether the last of the calls is to be clocked, even if it is short.
func (r recent) endsInSample() bool { return uint16(r-sampling) >= sampleEvery }

// needsClock reports whether a call is clocked even if it is no sample.
func needsClock(bytes int) bool { return bytes > shortBytes || trace.IsEnabled() }

// A counter adds up the calls of one kind. Its time leaves out their waits, and never falls.
type counter struct {
	recent atomic.Uint64

	mu        sync.Mutex
	total     CallStats
	samples   int
	sampledAt int64         // total.Count at the latest sample
	latest    time.Duration // of the samples
	estimate  time.Duration // of each recent call
}

// add counts a call.
func (c *counter) add(bytes int) recent { return recent(c.recent.Add(uint64(bytes)<<bytesShift | 1)) }

// next returns the count that add would.
func (c *counter) next() recent { return recent(c.recent.Load()) + 1 }

// addTime records the time of a call that has been added. The shorter of two
// samples stands for the calls that follow, so that one preemption is not multiplied.
func (c *counter) addTime(busy time.Duration, sample bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if sample {
		c.samples++
	}
	// Calls that are no samples also start the recent ones afresh, and could put the next sample off for ever.
	overdue := !sample && c.total.Count-c.sampledAt >= sampleEvery
	fresh := sampling
	if overdue || c.samples < firstSamples {
		fresh = 0
	}
	c.total = c.with(recent(c.recent.Swap(uint64(fresh))))
	if c.total.Time += max(busy-c.estimate, 0); !sample {
		return
	}
	if c.samples >= firstSamples {
		c.estimate = min(c.latest, busy)
	}
	c.latest, c.sampledAt = busy, c.total.Count
}

// with returns the total with r added.
func (c *counter) with(r recent) CallStats {
	total, count := c.total, int64(r&countMask)
	total.Count += count
	total.Bytes += int64(r >> bytesShift)
	total.Time += time.Duration(count) * c.estimate
	return total
}

func (c *counter) read() CallStats {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.with(recent(c.recent.Load()))
}
