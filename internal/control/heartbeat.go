package control

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/settings"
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
func (m *Mesh) pace() (interval time.Duration, limit int) {
	timeout := m.settings.PeerTimeout
	interval = max(min(timeout/4, slowestTick), time.Millisecond)
	return interval, int(timeout/interval) + 2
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

func (m *Mesh) errSilent() error {
	return fmt.Errorf("it has been silent for %v (%s), so it is frozen or the network is cut",
		m.settings.PeerTimeout, settings.PeerTimeoutVar)
}

func (m *Mesh) keepWatch() {
	interval, limit := m.pace()
	for range ticks(m.ctx, interval) {
		m.mu.Lock()
		for _, e := range m.edgesLocked() {
			m.beatLocked(e)
			if e.silence++; e.silence == limit {
				m.failLocked(m.lostLocked(e.rank, "was lost: "+m.errSilent().Error()))
				m.notifyLocked() // even if the loss is no news
			}
		}
		m.mu.Unlock()
	}
}

// hearsLocked reports whether more may come from rank. The news of its loss does
// not settle that, since it can overtake what rank sent last.
func (m *Mesh) hearsLocked(rank int) bool {
	_, limit := m.pace()
	return slices.ContainsFunc(m.peerLocked(rank).edges, func(e *edge) bool { return e.silence < limit })
}

// withPatience returns a context that ends after the peer timeout, counted as silence is.
func (m *Mesh) withPatience(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		interval, limit := m.pace()
		for count := range ticks(ctx, interval) {
			if count == limit {
				cancel(m.errSilent())
			}
		}
	}()
	return ctx, func() { cancel(nil); <-done }
}

// SetStatus sets the function that tells what to put in a heartbeat to a peer.
// It must not call the Mesh.
func (m *Mesh) SetStatus(status func(peer int) wire.Status) { m.status.Store(&status) }

func (m *Mesh) statusFor(rank int) wire.Status {
	if status := m.status.Load(); status != nil {
		return (*status)(rank)
	}
	return wire.Status{}
}

func (m *Mesh) beatLocked(e *edge) {
	s := m.statusFor(e.rank)
	s.Eager = s.Eager || m.settings.PeerTimeout < eagerTimeout
	e.quiet++
	due := e.quiet >= ticksPerBeat || s.Eager || m.peers[e.rank].status.Eager || s.Refused.Seq != e.refused
	if due && len(e.queue) == 0 {
		e.quiet, e.refused = 0, s.Refused.Seq
		m.sendLocked(e, wire.FrameBeat, s.Encode())
	}
}

// Survey calls visit with the latest status of each peer that an edge leads or
// led to, and with whether it has closed. Visit must not call the Mesh.
func (m *Mesh) Survey(visit func(rank int, status wire.Status, departed bool)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for rank, p := range m.peers {
		visit(rank, p.status, p.departed)
	}
}

// answers reports whether rank is still there.
func (m *Mesh) answers(ctx context.Context, rank int) bool {
	if rank == m.Rank() {
		return true
	}
	conn, err := m.connect(ctx, rank, wire.ForProbe)
	if err == nil {
		conn.Close()
	}
	return err == nil
}
