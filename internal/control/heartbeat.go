package control

import (
	"context"
	"errors"
	"iter"
	"slices"
	"time"

	"github.com/clusterenv/sdk/internal/control/wire"
)

const (
	// slowestTick keeps the verdict within two seconds of the peer timeout.
	slowestTick = 500 * time.Millisecond
	// A heartbeat goes out on every tick only if either end is eager, or there is
	// news. Otherwise many ranks on one machine would do little else (BenchmarkJoin).
	ticksPerBeat = 10
	// eagerTimeout is the peer timeout below which that would be too seldom.
	eagerTimeout = 5 * ticksPerBeat * slowestTick
)

// pace returns the length of a tick, and how many silent ones make a peer lost.
//
// Silence is counted in ticks that this process has lived through, not read
// from a clock, so a job that is suspended and resumed blames nobody.
func (w *World) pace() (interval time.Duration, limit int) {
	timeout := w.settings.PeerTimeout
	interval = max(min(timeout/4, slowestTick), time.Millisecond)
	return interval, int(timeout/interval) + 1
}

// ticks counts intervals from 1 until ctx ends. Those that pass in one gap count as one.
func ticks(ctx context.Context, interval time.Duration) iter.Seq[int] {
	return func(yield func(int) bool) {
		ticker := time.NewTicker(interval)
		defer ticker.Stop()
		for count := 1; ; count++ {
			select {
			case <-ticker.C:
				if !yield(count) {
					return
				}
			case <-ctx.Done():
				return
			}
		}
	}
}

// errSilent is the cause where a peer has not answered for the peer timeout.
var errSilent = errors.New("silent")

func (w *World) keepWatch() {
	interval, limit := w.pace()
	for range ticks(w.ctx, interval) {
		w.mu.Lock()
		for _, e := range w.edgesLocked() {
			w.beatLocked(e)
			if e.silence++; e.silence == limit {
				w.running.Go(func() { w.suspect(e.rank, errSilent) })
				w.notifyLocked()
			}
		}
		w.mu.Unlock()
	}
}

// hearsLocked reports whether more may come from rank. The news of its loss does
// not settle that, since it can overtake what rank sent last.
func (w *World) hearsLocked(rank int) bool {
	_, limit := w.pace()
	return slices.ContainsFunc(w.peerLocked(rank).edges, func(e *edge) bool { return e.silence < limit })
}

// withPatience returns a context that ends after the peer timeout, counted as silence is.
func (w *World) withPatience(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		interval, limit := w.pace()
		for count := range ticks(ctx, interval) {
			if count == limit {
				cancel(errSilent)
			}
		}
	}()
	return ctx, func() { cancel(nil); <-done }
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
	e.quiet++
	due := e.quiet >= ticksPerBeat || s.Eager || w.peers[e.rank].status.Eager || s.Refused.Seq != e.refused
	if due && len(e.queue) == 0 {
		e.quiet, e.refused = 0, s.Refused.Seq
		w.sendLocked(e, wire.FrameBeat, s.Encode())
	}
}

// Survey calls visit with the latest status of each peer that an edge leads or
// led to, and with whether it has closed. Visit must not call the World.
func (w *World) Survey(visit func(rank int, status wire.Status, departed bool)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for rank, p := range w.peers {
		visit(rank, p.status, p.departed)
	}
}

// answers reports whether rank is still there.
func (w *World) answers(ctx context.Context, rank int) bool {
	if rank == w.Rank() {
		return true
	}
	conn, err := w.connect(ctx, rank, wire.ForProbe)
	if err == nil {
		conn.Close()
	}
	return err == nil
}
