package cpu

import (
	"log/slog"
	"runtime"
	"slices"
	"time"

	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/cpu/reduce"
	"github.com/clusterenv/sdk/internal/sys/cpus"
)

// How a rank waits. The suites of benchmarks/ that the figures come from are named.
const (
	// triesPerTick keeps the clock out of the shortest waits.
	triesPerTick = 16
	// spinTime covers the usual gap between ranks that keep step (heap).
	spinTime = 20 * time.Microsecond
	// busyTime is when a rank stops yielding and sleeps. A wake-up costs tens
	// of microseconds, which is little beside this (heap, crowded).
	busyTime = 250 * time.Microsecond
	// maxYielders is the most ranks to a CPU for which yielding beats sleeping.
	maxYielders = 8
	// sleepTime is how soon a sleeping rank notices a fault or the end of its context.
	sleepTime = 10 * time.Millisecond
	// With hundreds of ranks to a CPU, waking that often would leave no time for
	// work. Sleeps then grow to sleepPerRank for each, up to maxSleep (BenchmarkJoin).
	sleepPerRank = 2 * time.Millisecond
	maxSleep     = 500 * time.Millisecond
)

var epoch = time.Now()

// A wait is one stretch without progress.
type wait struct {
	awaited   []int32 // the ranks that could end it
	elsewhere bool    // they are known to run on other CPUs
	tries     int
	start     time.Duration // since epoch
	waited    time.Duration
	reported  time.Duration // how long it had lasted when it was last logged
}

// tick reads the clock, and charges the time since it last did to the awaited ranks.
func (m *monitor) tick(w *wait) (now time.Duration) {
	if now = time.Since(epoch); w.start == 0 {
		w.start = now
		return now
	}
	passed := int64(now - w.start - w.waited)
	w.waited = now - w.start
	m.waitedIn[m.call.Kind].Add(passed)
	for _, rank := range w.awaited {
		m.waitedFor[rank].Add(passed)
	}
	return now
}

// spin passes a moment, spinning at first and then yielding. It returns false
// when the wait has become long enough to sleep.
func (m *monitor) spin(w *wait) bool {
	w.tries++
	spinning := (m.ranksPerCPU <= 1 || w.elsewhere) && w.waited < spinTime
	if spinning && w.tries%triesPerTick != 0 {
		reduce.Pause()
		return true
	}
	switch now := m.tick(w); {
	case w.waited >= busyTime:
		return false
	case m.fewThreads:
		runtime.Gosched()
		m.tick(w)
	case !spinning:
		return m.yield(w, now)
	}
	return true
}

// yield gives the CPU to another thread, unless it is better to sleep.
func (m *monitor) yield(w *wait, now time.Duration) bool {
	if !m.yields.Pays(now) || m.ranksPerCPU > maxYielders {
		return false
	}
	cpus.Yield()
	m.yields.Add(now, m.tick(w))
	return true
}

// sleep waits for what m.poller watches, unless there is no point in waiting any longer for blocked.
func (m *monitor) sleep(w *wait, blocked wire.Call) error {
	err := m.beforeSleep(w, blocked)
	if err == nil {
		m.poller.Sleep(m.sleepLimit(w))
		m.tick(w)
	}
	return err
}

// sleepUntil is sleep for something that another goroutine brings about. It
// leaves the thread to that goroutine, and so cannot watch anything else: it returns soon instead.
func (m *monitor) sleepUntil(done <-chan struct{}, w *wait, blocked wire.Call) error {
	m.tick(w)
	err := m.beforeSleep(w, blocked)
	if err == nil {
		select {
		case <-done:
		case <-time.After(min(max(w.waited, time.Millisecond), m.sleepLimit(w))):
		}
		m.tick(w)
	}
	return err
}

func (m *monitor) beforeSleep(w *wait, blocked wire.Call) error {
	if m.status.blocked != blocked {
		m.status.block(blocked)
	}
	if err := m.check(); err != nil || w.waited < sleepTime {
		return err
	}
	if w.waited >= max(m.longWait, 2*w.reported) {
		w.reported = w.waited
		m.logWait(w)
	}
	return m.world.Diagnose(m.call, w.waited)
}

// logWait names the ranks that have yet to enter the call or, if all have, those that this one needs next.
func (m *monitor) logWait(w *wait) {
	log := m.world.Settings().Log
	if !log.Enabled(m.ctx, slog.LevelWarn) {
		return
	}
	var ranks []int
	if m.call.Kind.Collective() {
		ranks = m.world.Absent(m.ctx, m.call.Seq)
	}
	if len(ranks) == 0 {
		for _, rank := range w.awaited {
			ranks = append(ranks, int(rank))
		}
		slices.Sort(ranks)
	}
	log.WarnContext(m.ctx, "still waiting", "rank", m.world.Rank(), "call", m.call.String(),
		"for", wire.FormatRanks(slices.Compact(ranks)), "waited", w.waited.Round(time.Millisecond))
}

// sleepLimit returns how long to sleep before looking at the context and for faults again.
func (m *monitor) sleepLimit(w *wait) time.Duration {
	if !m.graceEnd.IsZero() {
		return sleepTime
	}
	return max(sleepTime, min(w.waited, time.Duration(m.ranksPerCPU)*sleepPerRank, maxSleep))
}
