package communicator

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/clusterenv/sdk/collective"
)

const (
	// watchInterval is how often a Comm looks for a failure that no call has met.
	watchInterval = 10 * time.Millisecond
	// causeGrace is how long a symptom waits for world to report its cause.
	causeGrace = 500 * time.Millisecond
)

// Err returns the first failure, or nil.
func (c *Comm) Err() error { return context.Cause(c.life) }

// fail ends the Comm on every rank, unless it has ended. If world has an earlier cause,
// that one stands.
func (c *Comm) fail(err error) {
	c.endOnce.Do(func() {
		c.world.Abort(err)
		first := c.world.Err()
		_, aborted := errors.AsType[*collective.AbortError](first)
		if e, ok := errors.AsType[*collective.RankError](first); ok && aborted && e.Rank == c.rank {
			first = err
		}
		c.cancel(first)
	})
}

// end ends the Comm on this rank alone, for a reason that the others know or need not.
func (c *Comm) end(err error) { c.endOnce.Do(func() { c.cancel(err) }) }

// giveUp fails the Comm because a caller's context has ended. It does so through the
// proxy, which may be waiting for a late rank and can then name it.
func (c *Comm) giveUp(ctx context.Context) {
	cause := context.Cause(ctx)
	if !errors.Is(cause, ctx.Err()) {
		cause = errors.Join(ctx.Err(), cause)
	}
	c.proxy.interrupt(cause)
	<-c.life.Done()
}

// cause returns what lies behind an error from the GPU, NCCL or a group of world, which
// is often only a symptom of a failure elsewhere.
func (c *Comm) cause(ctx context.Context, symptom error) error {
	if symptom == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, causeGrace)
	defer cancel()
	_ = c.poll(ctx, func() (bool, error) { return c.world.Err() != nil, nil })
	return symptom // fail prefers world's error
}

// A callInProgress holds the context of the call that has the Comm's turn.
type callInProgress struct {
	mu   sync.Mutex
	ctx  context.Context
	late bool // the watcher has seen that ctx has ended
}

func (p *callInProgress) set(ctx context.Context) {
	p.mu.Lock()
	p.ctx, p.late = ctx, false
	p.mu.Unlock()
}

// stuck returns the context of a call that has outlived it since the last look.
func (p *callInProgress) stuck() context.Context {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.late {
		return p.ctx
	}
	p.late = p.ctx != nil && p.ctx.Err() != nil
	return nil
}

// watch finds the failures that no call meets. It also fails a call that is blocked in
// NCCL or the driver when its context ends, since only an abort brings that one back.
func (c *Comm) watch() {
	tick := time.NewTicker(watchInterval)
	defer tick.Stop()
	for {
		select {
		case <-c.life.Done():
			return
		case <-tick.C:
		}
		if err := c.world.Err(); err != nil {
			c.fail(err)
		}
		check := c.health.Load()
		if check == nil {
			continue // no kernel waits, and a call that waits on the host heeds its own context
		}
		if ctx := c.inProgress.stuck(); ctx != nil {
			c.giveUp(ctx)
		} else if err := c.cause(c.life, (*check)()); err != nil {
			c.fail(err)
		}
	}
}
