package cpu

import (
	"runtime"
	"time"

	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/cpu/reduce"
	"github.com/clusterenv/sdk/internal/sys/cpus"
)

const (
	// triesPerGlance keeps the clock out of the shortest waits.
	triesPerGlance = 16
	// graceTime lets a call finish that needs nothing more of a lost rank, such
	// as one that exited, without Close, as soon as its own part was done.
	graceTime = 100 * time.Millisecond
)

var epoch = time.Now()

// A wait is one stretch without progress.
type wait struct {
	tries  int
	start  time.Duration // since epoch
	waited time.Duration
}

// hurry passes a moment, spinning at first and then yielding. It returns false
// when the wait has become long enough to sleep.
func (e *Engine) hurry(w *wait) bool {
	w.tries++
	if spinning := e.perCPU <= 1 && w.waited < spinTime; spinning && w.tries%triesPerGlance != 0 {
		reduce.Pause()
		return true
	}
	now := time.Since(epoch)
	if w.start == 0 {
		w.start = now
	}
	switch w.waited = now - w.start; {
	case w.waited >= busyTime:
		return false
	case e.goroutines:
		runtime.Gosched()
	case e.perCPU > 1 || w.waited >= spinTime:
		return e.yield(now)
	}
	return true
}

// yield gives the CPU to another thread, unless that has lately been costly. A
// rank hands it back in microseconds, but a thread that is busy with other work
// keeps it for a whole time slice, whereas it would give way to a sleeper that wakes.
func (e *Engine) yield(now time.Duration) bool {
	if now < e.yieldAgain || e.perCPU > maxYielders {
		return false
	}
	cpus.Yield()
	if lost := time.Since(epoch) - now; lost > costlyYield {
		e.yieldAgain = now + lost + min(yieldPenalty*lost, time.Second)
	}
	return true
}

// waitingFor describes a wait for rank: the collective, or the half of an exchange that is held up.
func (e *Engine) waitingFor(rank int, half wire.CallKind) wire.Call {
	awaited := e.call
	if !awaited.Kind.Collective() {
		awaited.Kind, awaited.Root = half, int32(rank)
	}
	return awaited
}

// beforeSleep returns an error if there is no point in waiting any longer for awaited.
func (e *Engine) beforeSleep(w *wait, awaited wire.Call) error {
	if e.blocked != awaited {
		e.reportBlocked(awaited)
	}
	if err := e.carryOn(); err != nil || w.waited < napTime {
		return err
	}
	return e.mesh.Diagnose(e.call, w.waited)
}

// nap returns how long to sleep before looking at the context and for faults again.
func (e *Engine) nap(w *wait) time.Duration {
	if !e.graceEnd.IsZero() {
		return napTime
	}
	return max(napTime, min(w.waited, time.Duration(e.perCPU)*napPerRank, maxNap))
}

// carryOn returns an error if the world has failed or the call's context has ended.
func (e *Engine) carryOn() error {
	if fault := e.mesh.Fault(); fault != nil {
		if e.graceEnd.IsZero() {
			e.graceEnd = time.Now().Add(graceTime)
		}
		if fault.Kind != wire.Lost || time.Now().After(e.graceEnd) {
			return fault
		}
	}
	if e.ctx.Err() != nil {
		return e.interrupted()
	}
	return nil
}

func (e *Engine) reportBlocked(awaited wire.Call) {
	e.reportMu.Lock()
	defer e.reportMu.Unlock()
	e.blocked = awaited
}

func (e *Engine) reportRefused() {
	e.reportMu.Lock()
	defer e.reportMu.Unlock()
	if e.refused.Seq != e.call.Seq-1 {
		e.refusedSince = e.call.Seq
	}
	e.refused = e.call
}

// status returns the content of a heartbeat to rank.
func (e *Engine) status(rank int) wire.Status {
	e.reportMu.Lock()
	defer e.reportMu.Unlock()
	s := wire.Status{Entered: e.entered.Load(), Blocked: e.blocked, Refused: e.refused, RefusedSince: e.refusedSince}
	if p := e.partners[rank]; p != nil {
		s.Sent, s.Received = p.sent, p.received
		s.Eager = (e.blocked.Kind == wire.Send || e.blocked.Kind == wire.Recv) && int(e.blocked.Root) == rank
	}
	return s
}
