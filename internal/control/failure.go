package control

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/sys"
)

// faultGrace is how long after a fault a rank waits for what was on its way.
const faultGrace = 200 * time.Millisecond

// Fault returns the world's first fault, or nil. It costs one atomic load.
func (w *World) Fault() *wire.Fault { return w.fault.Load() }

// Failed is closed once there is a fault, or the World is closed.
func (w *World) Failed() <-chan struct{} { return w.failed.Done() }

// Claim attributes text to rank.
func (w *World) Claim(rank int, text string) wire.Claim {
	host := w.hello.Host
	if rank != w.Rank() {
		host = w.entry(rank).Host
	}
	return wire.Claim{Rank: rank, JobRank: w.jobRank(rank), Host: host, Text: text}
}

// Fail fails the world on every rank, and the worlds split from it. It returns the first fault.
func (w *World) Fail(fault *wire.Fault) *wire.Fault {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.failLocked(fault)
}

// Quit fails the world for a reason of this rank's own.
func (w *World) Quit(what string, cause error) *wire.Fault {
	if cause != nil {
		what = fmt.Sprintf("%s: %v", what, cause)
	}
	return w.Fail(&wire.Fault{Kind: wire.Quit, Who: w.Claim(w.Rank(), what), Cause: cause})
}

// Leave fails the world because this rank closes in the middle of a call. The others count it as lost.
func (w *World) Leave(cause error) *wire.Fault {
	return w.Fail(&wire.Fault{Kind: wire.Lost, Who: w.Claim(w.Rank(), "was closed during a call"), Cause: cause})
}

// Abort fails the world with the fault in cause, if that is from a world of the
// same job, and otherwise with cause itself. It does nothing after Close, and may then return nil.
func (w *World) Abort(cause error) *wire.Fault {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed {
		return w.Fault()
	}
	if fault, ok := errors.AsType[*wire.Fault](cause); ok && w.Related(fault) {
		return w.failLocked(w.inherit(fault))
	}
	return w.failLocked(&wire.Fault{Kind: wire.Aborted, Who: w.Claim(w.Rank(), cause.Error()), Cause: cause})
}

func (w *World) lost(rank int, text string) *wire.Fault {
	return &wire.Fault{Kind: wire.Lost, Who: w.Claim(rank, text)}
}

// expels reports whether fault takes its Who out of the world. A rank that
// another world has lost may only have closed that world.
func expels(fault *wire.Fault) bool {
	return fault.Who.Rank != wire.Outside && (fault.Kind == wire.Unreachable || fault.Kind == wire.Lost && !fault.Inherited)
}

// failLocked floods the first fault, which it returns. Later losses are flooded
// too, so that the survivors come to agree on who is gone.
func (w *World) failLocked(fault *wire.Fault) *wire.Fault {
	if fault.Origin == 0 {
		fault.Origin = w.hello.Instance
		if fault.JobRanks == nil {
			fault.JobRanks = w.jobRanksOf(fault.Ranks)
		}
	}
	first := w.fault.CompareAndSwap(nil, fault)
	news, expelled := first, w.peerLocked(w.Rank()).lost // then its word counts for nothing
	if expels(fault) {
		p := w.peerLocked(fault.Who.Rank)
		news, p.lost = news || !p.lost, true
	}
	if news && !expelled {
		w.broadcastLocked(wire.FrameFault, fault.Encode())
	}
	if first {
		w.gather.spreadOutcomeLocked()
		w.settings.Log.Debug("the world has failed", "rank", w.Rank(), "cause", fault)
		if fault.Seq > 0 && !fault.Inherited {
			w.stragglers.beginLocked(lastQuery)
		}
		w.failDescendants()
		w.setFail()
	}
	w.notifyLocked()
	return w.Fault()
}

func (w *World) receiveFaultLocked(body []byte) error {
	fault, err := wire.DecodeFault(body)
	if err != nil || expels(fault) && fault.Who.Rank >= w.Size() || len(fault.Ranks) > len(fault.JobRanks) {
		return wire.ErrMalformed
	}
	_ = w.failLocked(fault)
	return nil
}

// verdict returns the world's fault if it has one, or else ctx's error.
func (w *World) verdict(ctx context.Context) error {
	if fault := w.Fault(); fault != nil {
		return fault
	}
	return ctx.Err()
}

// withGrace returns a context that ends faultGrace after the world has failed.
func (w *World) withGrace(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(w.failed, func() { sys.Sleep(ctx, faultGrace); cancel() })
	return ctx, func() { stop(); cancel() }
}

// Settle returns the world's fault, once it is safe to exit with it: the
// neighbours have been sent the cause, so they will not take the exit for one.
// For a deadline it adds the ranks that had not entered the call.
func (w *World) Settle() *wire.Fault {
	ctx, cancel := context.WithTimeout(w.ctx, queryTimeout)
	defer cancel()
	fault := *w.Fault()
	if source := w.sourceOf(ctx, &fault); source != nil {
		fault = *w.inherit(source.Settle())
	} else if fault.Seq > 0 && !fault.Inherited {
		fault.Ranks = w.stragglers.await(ctx, fault.Seq)
		fault.JobRanks, fault.Other.Host = w.jobRanksOf(fault.Ranks), w.hostsOf(fault.Ranks)
	}
	w.drain(ctx)
	return &fault
}
