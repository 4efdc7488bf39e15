package collective

import (
	"context"
	"runtime/trace"
	"sync"
	"sync/atomic"
	"time"

	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/cpu/message"
)

// Stats says what one rank has done with a [Comm] so far. Later releases may add fields.
type Stats struct {
	// Calls has the kinds of call that were made, by name, such as "AllReduce".
	Calls map[string]CallStats
	// Waited is how long calls other than for messages have waited for each rank.
	// A wait for several at once counts for each of them.
	Waited []time.Duration
}

// CallStats adds up the calls of one kind, those that failed included.
type CallStats struct {
	Count, Bytes int64
	// Time is measured, except for calls of up to 4 KiB on one host: of those the
	// waits are measured, and the rest is estimated from one call in 64.
	Time time.Duration
}

// A Call describes one that has ended. See [WithObserver]. Later releases may add fields.
type Call struct {
	Kind     string // the name of the function or method, such as "AllReduce"
	Bytes    int    // of the longer buffer, the message or the encoded values
	Start    time.Time
	Duration time.Duration
	Err      error
}

// Stats returns the totals of the calls that have ended. A Comm from Split or Shrink has its own.
func (c *Comm) Stats() Stats {
	s := Stats{Calls: map[string]CallStats{}, Waited: c.engine.Waited()}
	for kind := range numKinds {
		if total := c.counters[kind].read(); total.Count > 0 {
			s.Calls[kind.String()] = total
		}
	}
	return s
}

// A callKind is a wire.CallKind, or one of the calls that the engine does not make.
type callKind uint8

const (
	sendMessage callKind = 30 + iota
	recvMessage
	numKinds
)

func (k callKind) String() string {
	switch k {
	case sendMessage:
		return "SendMessage"
	case recvMessage:
		return "RecvMessage"
	}
	return wire.CallKind(k).String()
}

// Two readings of the clock would add a fifth to a short call through shared
// memory, so only a sample of those is clocked (BenchmarkStats).
const (
	shortBytes  = message.MaxShort
	sampleEvery = 64 // and as many are clocked to begin with
	countBits   = 16
)

// A meter counts and reports a world's calls.
type meter struct {
	observer func(Call)
	clockAll bool // there is an observer, or a network that dwarfs the clock's cost
	counters [numKinds]counter
}

// A counter adds up the calls of one kind.
type counter struct {
	// unclocked holds the bytes and, below them, the count of the short calls
	// since the last sample. One word takes one atomic operation.
	unclocked atomic.Uint64
	waited    atomic.Int64 // by all calls that were not clocked
	sampling  atomic.Bool

	mu      sync.Mutex
	total   CallStats
	samples int
	latest  [2]time.Duration // of the samples, without their waits
}

// A timing is the start of a call.
type timing struct {
	start  time.Duration // since epoch, or 0 if the call is not clocked
	waited time.Duration // the engine's total
	region *trace.Region
}

var epoch = time.Now()

// begin starts the timing of a call, which end or count must finish.
func (w *world) begin(ctx context.Context, kind callKind, bytes int) timing {
	if w.counters[kind].skipsClock(bytes) {
		return timing{waited: w.engine.TotalWait()}
	}
	return w.beginClocked(ctx, kind)
}

func (w *world) beginClocked(ctx context.Context, kind callKind) timing {
	t := timing{waited: w.engine.TotalWait()}
	if trace.IsEnabled() {
		t.region = trace.StartRegion(ctx, "collective."+kind.String())
	}
	return t.clocked()
}

// clocked returns t with the clock started, if it was not.
func (t timing) clocked() timing {
	if t.start == 0 {
		t.start = max(time.Since(epoch), 1)
	}
	return t
}

// end counts a call of the engine, and returns err.
func (w *world) end(t timing, kind callKind, bytes int, err error) error {
	w.count(t, kind, bytes, w.engine.TotalWait()-t.waited, bytes <= shortBytes, err)
	return err
}

// count adds a call to its counter. A short one, if clocked, is a sample of those that are not.
func (w *world) count(t timing, kind callKind, bytes int, waited time.Duration, short bool, err error) {
	if t.start == 0 {
		w.counters[kind].addUnclocked(bytes, waited)
		return
	}
	duration := time.Since(epoch) - t.start
	if t.region != nil {
		t.region.End()
	}
	c := &w.counters[kind]
	c.mu.Lock()
	c.total.Count++
	c.total.Bytes += int64(bytes)
	c.total.Time += duration
	if short && !w.clockAll {
		c.latest[c.samples%2] = max(duration-waited, 0)
		if c.samples++; c.samples == sampleEvery {
			c.sampling.Store(true)
		}
		c.total = c.withUnclocked(c.unclocked.Swap(0))
	}
	c.mu.Unlock()
	if w.observer != nil {
		// The wall clock may have been set since epoch, so the start is taken from now.
		now := time.Now()
		w.observer(Call{Kind: kind.String(), Bytes: bytes, Start: now.Add(t.start - now.Sub(epoch)), Duration: duration, Err: err})
	}
}

func (c *counter) skipsClock(bytes int) bool {
	return bytes <= shortBytes && c.sampling.Load() && uint16(c.unclocked.Load()) < sampleEvery-1 && !trace.IsEnabled()
}

func (c *counter) addUnclocked(bytes int, waited time.Duration) {
	c.unclocked.Add(uint64(bytes)<<countBits | 1)
	if waited != 0 {
		c.waited.Add(int64(waited))
	}
}

// withUnclocked returns the total with a value of c.unclocked added. The shorter
// of two samples stands for those calls, so that one preemption is not multiplied.
func (c *counter) withUnclocked(unclocked uint64) CallStats {
	total, count := c.total, int64(uint16(unclocked))
	total.Count += count
	total.Bytes += int64(unclocked >> countBits)
	total.Time += time.Duration(count) * min(c.latest[0], c.latest[1])
	return total
}

func (c *counter) read() CallStats {
	c.mu.Lock()
	defer c.mu.Unlock()
	total := c.withUnclocked(c.unclocked.Load())
	total.Time += time.Duration(c.waited.Load())
	return total
}
