package control

import (
	"errors"
	"slices"
	"time"

	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/sys"
)

const (
	// slowestTick keeps the verdict within two seconds of the peer timeout.
	slowestTick = 500 * time.Millisecond
	// A heartbeat goes out on every tick only if either end is eager, or there is
	// news. Otherwise many ranks on one machine would do little else (BenchmarkJoin).
	ticksPerBeat = 10
	// formingTicks is how many ticks pass at a time while a world forms.
	formingTicks = 3
	// eagerTimeout is the peer timeout below which that would be too seldom.
	eagerTimeout = 5 * ticksPerBeat * slowestTick
)

// errSilent is the cause where a peer has not answered for the peer timeout.
var errSilent = errors.New("silent")

// A heartbeat is the liveness state of one edge.
type heartbeat struct {
	silence int    // ticks since the last frame came
	quiet   int    // and since the last heartbeat was sent
	refused uint64 // the Refused.Seq of that heartbeat
}

// pace returns the length of a tick, and how many silent ones make a peer lost.
//
// Silence is counted in ticks that this process has lived through, not read
// from a clock, so a job that is suspended and resumed blames nobody.
func (id *identity) pace() (interval time.Duration, limit int) {
	interval = tickFor(id.settings.PeerTimeout)
	return interval, int(id.settings.PeerTimeout/interval) + 1
}

func tickFor(peerTimeout time.Duration) time.Duration {
	return max(min(peerTimeout/4, slowestTick), time.Millisecond)
}

// HeartbeatInterval returns the longest time between heartbeats, and so about
// how far apart the two sides of a cut network may notice it.
func HeartbeatInterval(peerTimeout time.Duration) time.Duration {
	if peerTimeout < eagerTimeout {
		return tickFor(peerTimeout)
	}
	return ticksPerBeat * slowestTick
}

func (w *World) keepWatch() {
	interval, limit := w.pace()
	for {
		// Until there is a status to report, wake seldom: on a busy host that slows Join.
		ticks := 1
		if w.status.Load() == nil && w.settings.PeerTimeout >= eagerTimeout {
			ticks = formingTicks
		}
		if !sys.Sleep(w.ctx, time.Duration(ticks)*interval) {
			return
		}
		w.mu.Lock()
		for _, e := range w.edges {
			e.quiet, e.silence = e.quiet+ticks, e.silence+ticks
			if w.beatLocked(e); e.silence >= limit && e.silence-ticks < limit {
				w.running.Go(func() { w.suspect(e.rank, errSilent) })
				w.notifyLocked()
			}
		}
		for d := range w.dials {
			if d.ticks += ticks; d.ticks >= limit || w.peerLocked(d.rank).lost {
				d.cancel(errSilent)
			}
		}
		w.notices.expireLocked()
		w.mu.Unlock()
	}
}

// hearsLocked reports whether more may come from rank. The news of its loss does
// not settle that, since it can overtake what rank sent last.
func (w *World) hearsLocked(rank int) bool {
	_, limit := w.pace()
	return slices.ContainsFunc(w.peerLocked(rank).edges, func(e *edge) bool { return e.silence < limit })
}

// SetStatus sets the function that tells what to put in a heartbeat to a peer.
// It must not call the World.
func (w *World) SetStatus(status func(peer int) wire.Status) { w.status.Store(&status) }

func (w *World) statusFor(rank int) wire.Status {
	if status := w.status.Load(); status != nil {
		return (*status)(rank)
	}
	return wire.Status{}
}

func (w *World) beatLocked(e *edge) {
	s := w.statusFor(e.rank)
	s.Eager = s.Eager || w.settings.PeerTimeout < eagerTimeout
	due := e.quiet >= ticksPerBeat || s.Eager || e.peer.status.Eager || s.Refused.Seq != e.refused
	if due && len(e.queue) == 0 {
		e.quiet, e.refused = 0, s.Refused.Seq
		w.sendLocked(e, wire.FrameHeartbeat, s.Encode())
	}
}
