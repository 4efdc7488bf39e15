package collective

import (
	"context"
	"runtime/trace"
	"time"

	"github.com/clusterenv/sdk/internal/control/wire"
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
	// waits are measured, and the rest is estimated from one call in 256.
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

// Stats returns the totals so far, which may include part of a call in progress.
// A Comm from Split or Shrink has its own.
func (c *Comm) Stats() Stats {
	s := Stats{Calls: map[string]CallStats{}, Waited: c.engine.Waited()}
	for kind := range numKinds {
		if total := c.counters[kind].read(); total.Count > 0 {
			total.Time += c.waitedIn(kind)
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

// A meter counts and reports a world's calls.
type meter struct {
	observer func(Call)
	clockAll bool // there is an observer, or a network that dwarfs the clock's cost
	counters [numKinds]counter
}

// waitedIn returns how long the calls of a kind have waited, which the engine measures for its own.
func (w *world) waitedIn(kind callKind) time.Duration {
	if kind >= sendMessage {
		return 0
	}
	return w.engine.WaitedIn(wire.CallKind(kind))
}

// A timing is the start of a call.
type timing struct {
	start  time.Duration // since epoch, or 0 if the call is not clocked
	waited time.Duration // by its kind
	region *trace.Region
}

var epoch = time.Now()

// begin starts the timing of a call, which end or count must finish.
func (w *world) begin(ctx context.Context, kind callKind, bytes int) timing {
	if needsClock(bytes) || w.counters[kind].next().endsInSample() {
		return w.beginClocked(ctx, kind)
	}
	return timing{}
}

func (w *world) beginClocked(ctx context.Context, kind callKind) timing {
	t := timing{waited: w.waitedIn(kind)}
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
	w.count(t, kind, bytes, bytes <= shortBytes, err)
	return err
}

// count adds a call to its counter. A short one, if clocked, is a sample of those that are not.
func (w *world) count(t timing, kind callKind, bytes int, short bool, err error) {
	if w.counters[kind].add(bytes); t.start != 0 {
		w.stopClock(t, kind, bytes, short, err)
	}
}

// stopClock records and reports a call that has been clocked, and added to its counter.
func (w *world) stopClock(t timing, kind callKind, bytes int, short bool, err error) {
	duration := time.Since(epoch) - t.start
	if t.region != nil {
		t.region.End()
	}
	w.counters[kind].addTime(max(duration-(w.waitedIn(kind)-t.waited), 0), short && !w.clockAll)
	if w.observer != nil {
		// The wall clock may have been set since epoch, so the start is taken from now.
		now := time.Now()
		w.observer(Call{Kind: kind.String(), Bytes: bytes, Start: now.Add(t.start - now.Sub(epoch)), Duration: duration, Err: err})
	}
}
