package communicator

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/internal/cuda/driver"
)

// closeGrace bounds each of Close's waits for what may never come.
const closeGrace = 5 * time.Second

// A backend runs calls on which the ranks agree.
type backend interface {
	// staged reports whether this rank cannot use the call's buffers directly.
	staged(*Call) bool
	// run enqueues a call that moves data. If staged is true, it is so on all ranks.
	run(ctx context.Context, call *Call, staged bool) error
	// wait returns once the calls that have reached the stream can be trusted.
	wait(context.Context) error
	// close is called once the Comm has ended, even if the start failed.
	close() error
}

// A Comm is a communicator on device memory.
type Comm struct {
	Backend Backend
	Reason  string // why that back end, and how it was set up
	Stream  driver.Stream

	world      *collective.Comm
	rank, size int
	device     *Device
	gpu        driver.Context
	cfg        Config

	life    context.Context // its cause is the first failure
	fail    context.CancelCauseFunc
	watched chan struct{} // closed when watch has returned

	mu      sync.Mutex // serialises calls, and guards the rest
	backend backend
	stage   stage
	vote    [5]uint64

	closeOnce sync.Once
}

// Rank returns this process's rank.
func (c *Comm) Rank() int { return c.rank }

// Size returns the number of ranks.
func (c *Comm) Size() int { return c.size }

// do runs f in its turn, with a context that also ends when the Comm fails. An
// error from f fails the Comm.
func (c *Comm) do(ctx context.Context, f func(context.Context) error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.doLocked(ctx, f)
}

func (c *Comm) doLocked(ctx context.Context, f func(context.Context) error) error {
	err := cmp.Or(c.Err(), c.world.Err(), context.Cause(ctx))
	if err == nil {
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		defer context.AfterFunc(c.life, func() { cancel(c.report()) })()
		err = f(ctx)
	}
	if err == nil {
		return nil
	}
	c.fail(err)
	c.tell()
	return c.Err()
}

// Run enqueues a collective.
func (c *Comm) Run(ctx context.Context, call Call) error {
	return c.do(ctx, func(ctx context.Context) error {
		if err := call.check(c.device, c.rank, c.size); err != nil {
			return err
		}
		staged, err := c.agree(ctx, &call, c.backend.staged(&call))
		if err != nil || call.Src.Size == 0 {
			return err
		}
		return cause(ctx, c.backend.run(ctx, &call, staged))
	})
}

// Wait returns once the stream's work so far is done and can be trusted.
func (c *Comm) Wait(ctx context.Context) error { return c.do(ctx, c.wait) }

func (c *Comm) wait(ctx context.Context) error {
	if err := c.backend.wait(ctx); err != nil {
		return err
	}
	return cause(ctx, c.stage.drain(ctx, c.Stream))
}

// Close waits for the work of a healthy Comm, and releases what it safely can.
// It interrupts a call in progress.
func (c *Comm) Close() (err error) {
	c.closeOnce.Do(func() {
		defer func() { <-c.watched }()
		if !c.mu.TryLock() {
			c.fail(collective.ErrClosed)
			c.mu.Lock()
		}
		defer c.mu.Unlock()
		if c.Err() == nil {
			err = c.doLocked(context.Background(), c.wait)
		}
		healthy := c.Err() == nil
		c.fail(knownToAll{collective.ErrClosed})
		c.tell()

		// World goes first, so that a peer that has begun another call learns of it.
		released := c.world.Close()
		if c.backend != nil {
			released = errors.Join(released, c.backend.close())
		}
		released = errors.Join(released, c.stage.close())
		if healthy {
			err = released // after a failure these are only its echoes
		}
	})
	return err
}
