package cpu

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/clusterenv/sdk/internal/control"
	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/sys/cpus"
	"github.com/clusterenv/sdk/internal/transport"
)

// graceTime lets a call finish that needs nothing more of a lost rank, such
// as one that exited, without Close, as soon as its own part was done.
const graceTime = 100 * time.Millisecond

// A monitor watches over the call in progress: it waits, keeps the account of
// that, tells the peers what the call waits for, and knows when to give up.
type monitor struct {
	world  *control.World
	ctx    context.Context
	call   wire.Call
	status status

	load
	takesTurns bool // on its CPUs with a few other ranks, all of which share its memory
	longWait   time.Duration
	graceEnd   time.Time
	yields     cpus.YieldRecord
	poller     transport.Poller

	waitedFor []atomic.Int64                  // nanoseconds, by rank
	waitedIn  [wire.SendRecv + 1]atomic.Int64 // and by the kind of call
}

// check returns an error if the world has failed or the call's context has ended.
func (m *monitor) check() error {
	if fault := m.world.Fault(); fault != nil {
		if m.graceEnd.IsZero() {
			m.graceEnd = time.Now().Add(graceTime)
		}
		if fault.Kind != wire.Lost || time.Now().After(m.graceEnd) {
			return fault
		}
	}
	if m.ctx.Err() != nil {
		return m.interrupted()
	}
	return nil
}

// interrupted fails the world, unless it has failed, because the call's context has ended.
func (m *monitor) interrupted() error {
	cause := Ended(m.ctx)
	if !errors.Is(m.ctx.Err(), context.DeadlineExceeded) {
		return m.world.Quit(fmt.Sprintf("gave up %v", m.call), cause)
	}
	who := m.world.Claim(m.world.Rank(), fmt.Sprintf("reached its deadline in %v", m.call))
	fault := &wire.Fault{Kind: wire.Missing, Who: who, Cause: cause}
	if m.call.Kind.Collective() {
		fault.Seq = m.call.Seq
	} else if m.status.blocked.Kind != wire.NoCall {
		fault.Ranks = []int{int(m.status.blocked.Root)}
	}
	return m.world.Fail(fault)
}

// Ended returns ctx's error, with its cause if it has another.
func Ended(ctx context.Context) error {
	if cause := context.Cause(ctx); !errors.Is(cause, ctx.Err()) {
		return fmt.Errorf("%w: %w", ctx.Err(), cause)
	}
	return context.Cause(ctx)
}

// mismatch fails the world because rank is in a call that does not fit this one.
func (m *monitor) mismatch(rank int, theirs wire.Call) error {
	return m.world.Mismatch(m.call, rank, fmt.Sprintf("called %v", theirs))
}

// beginMessage returns the number of the next message to or from rank. From the
// first on the two exchange heartbeats, which show if it can never be matched.
func (m *monitor) beginMessage(rank int, sending bool) (uint64, error) {
	m.status.mu.Lock()
	count, known := m.status.messages[rank]
	seq := &count.received
	if sending {
		seq = &count.sent
	}
	*seq++
	m.status.messages[rank] = count
	m.status.mu.Unlock()
	if !known && m.world.Watch(m.ctx, rank) != nil {
		return 0, m.interrupted()
	}
	return *seq, nil
}

// A status is what heartbeats report. The goroutine that is in a call writes it, and may read it unlocked.
type status struct {
	entered atomic.Uint64 // the number of collectives begun

	mu               sync.Mutex
	blocked, refused wire.Call
	refusedSince     uint64
	messages         map[int]messageCount // by peer
}

// A messageCount is how many messages a rank has begun with another.
type messageCount struct{ sent, received uint64 }

func (s *status) block(awaited wire.Call) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.blocked = awaited
}

func (s *status) refuse(call wire.Call) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.refused.Seq != call.Seq-1 {
		s.refusedSince = call.Seq
	}
	s.refused = call
}

// toward returns the content of a heartbeat to rank.
func (s *status) toward(rank int) wire.Status {
	s.mu.Lock()
	defer s.mu.Unlock()
	return wire.Status{
		Entered: s.entered.Load(), Sent: s.messages[rank].sent, Received: s.messages[rank].received,
		Blocked: s.blocked, Refused: s.refused, RefusedSince: s.refusedSince,
		Eager: (s.blocked.Kind == wire.Send || s.blocked.Kind == wire.Recv) && int(s.blocked.Root) == rank,
	}
}
