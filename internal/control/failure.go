package control

import (
	"context"
	"fmt"
	"time"

	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/sys"
)

// faultGrace is how long after a fault a rank waits for what was on its way.
const faultGrace = 200 * time.Millisecond

// Fault returns the world's first fault, or nil. It costs one atomic load.
func (m *Mesh) Fault() *wire.Fault { return m.fault.Load() }

// Failed is closed once there is a fault, or the Mesh is closed.
func (m *Mesh) Failed() <-chan struct{} { return m.failed.Done() }

// Claim attributes text to rank.
func (m *Mesh) Claim(rank int, text string) wire.Claim {
	return wire.Claim{Rank: rank, Host: m.Member(rank).Host, Text: text}
}

// Fail fails the world on every rank, and returns its first fault.
func (m *Mesh) Fail(fault *wire.Fault) *wire.Fault {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.failLocked(fault)
	return m.fault.Load()
}

// Quit fails the world for a reason of this rank's own.
func (m *Mesh) Quit(what string, cause error) *wire.Fault {
	if cause != nil {
		what = fmt.Sprintf("%s: %v", what, cause)
	}
	return m.Fail(&wire.Fault{Kind: wire.Quit, Who: claimOf(m.hello, what), Cause: cause})
}

// Lose fails the world because err broke a connection to rank.
func (m *Mesh) Lose(rank int, err error) *wire.Fault {
	return m.Fail(&wire.Fault{Kind: wire.Lost, Who: m.Claim(rank, "was lost: "+describe(err))})
}

// Miss fails the world because rank has closed while this one needs it for a call.
func (m *Mesh) Miss(rank int, call string) *wire.Fault {
	own := claimOf(m.hello, "needs it for "+call)
	return m.Fail(&wire.Fault{Kind: wire.Quit, Who: m.Claim(rank, fmt.Sprintf("has closed, but %v", own))})
}

func (m *Mesh) lostLocked(rank int, text string) *wire.Fault {
	return &wire.Fault{Kind: wire.Lost, Who: wire.Claim{Rank: rank, Host: m.memberLocked(rank).Host, Text: text}}
}

// failLocked floods the first fault. Later losses are flooded too, so that the
// survivors come to agree on who is gone.
func (m *Mesh) failLocked(fault *wire.Fault) {
	news := m.fault.CompareAndSwap(nil, fault)
	expelled := m.peerLocked(m.Rank()).lost // then its word counts for nothing
	if fault.Kind == wire.Lost {
		p := m.peerLocked(fault.Who.Rank)
		news, p.lost = news || !p.lost, true
	}
	if !news {
		return
	}
	if !expelled {
		m.broadcastLocked(wire.FrameFault, fault.Encode())
	}
	if fault == m.fault.Load() {
		m.spreadOutcomeLocked()
		m.settings.Log.Debug("the world has failed", "rank", m.Rank(), "cause", fault)
	}
	if fault.Seq > 0 {
		m.answerRollLocked()
	}
	m.setFail()
	m.notifyLocked()
}

// unreachable fails the world after a dial to rank has failed, unless that was ctx's doing.
func (m *Mesh) unreachable(ctx context.Context, rank int, err error) {
	m.mu.Lock()
	departed := m.peerLocked(rank).departed
	m.mu.Unlock()
	switch {
	case ctx.Err() != nil:
	case departed:
		_ = m.Miss(rank, "a call")
	case sys.LimitReached(err):
		_ = m.Quit(fmt.Sprintf("cannot connect to rank %d", rank), sys.ExplainLimit(err))
	default:
		_ = m.Lose(rank, err)
	}
}

// verdict returns the world's fault if it has one, or else ctx's error.
func (m *Mesh) verdict(ctx context.Context) error {
	if fault := m.Fault(); fault != nil {
		return fault
	}
	return ctx.Err()
}

// withGrace returns a context that ends faultGrace after the world has failed.
func (m *Mesh) withGrace(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(m.failed, func() { sleep(ctx, faultGrace); cancel() })
	return ctx, func() { stop(); cancel() }
}

// Settle returns the world's fault, once it is safe to exit with it: the
// neighbours have been sent the cause, so they will not take the exit for one.
// For a deadline it adds the ranks that had not entered the call.
func (m *Mesh) Settle() *wire.Fault {
	ctx, cancel := context.WithTimeout(m.ctx, rollTimeout)
	defer cancel()
	fault := *m.Fault()
	if fault.Seq > 0 {
		fault.Ranks = m.callRoll(ctx, fault.Seq)
		fault.Other.Host = m.hostsOf(fault.Ranks)
	}
	m.drain(ctx)
	return &fault
}
