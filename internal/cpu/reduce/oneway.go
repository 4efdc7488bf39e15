package reduce

import "time"

// Of every trialPeriod copies, the last trials of each kind are timed.
const (
	trialPeriod = 128
	trials      = 2
)

// OneWay copies to memory that another core reads and never writes, so that a
// cached line has to be fetched back before each use. Cached stores still win by
// half between cores that share a cache, and lose threefold between others. No
// table tells which it is in a virtual machine, or after a thread has moved, so
// OneWay times both now and then. The zero value is ready to use.
type OneWay struct {
	cached bool
	copies int
	least  [2]float64 // nanoseconds a byte in this period's trials: as it is, and the other way
}

// Copy is [Copy] or [CopyStream]. It is meant for tens of KiB at a time.
func (w *OneWay) Copy(dst, src []byte) {
	w.copies++
	trial := w.copies - 1 - (trialPeriod - 2*trials)
	if trial < 0 {
		copyAs(w.cached, dst, src)
		return
	}
	way, start := trial/trials, time.Now()
	copyAs(w.cached == (way == 0), dst, src)
	w.record(trial, float64(time.Since(start))/float64(min(len(dst), len(src))))
}

func (w *OneWay) record(trial int, cost float64) {
	if least := &w.least[trial/trials]; trial%trials == 0 || cost < *least {
		*least = cost
	}
	if trial == 2*trials-1 {
		w.cached, w.copies = w.cached != (w.least[1] < w.least[0]), 0
	}
}

func copyAs(cached bool, dst, src []byte) {
	if cached {
		Copy(dst, src)
	} else {
		CopyStream(dst, src)
	}
}
