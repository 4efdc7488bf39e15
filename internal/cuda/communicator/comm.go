package communicator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/cuda/driver"
	"github.com/clusterenv/sdk/internal/settings"
)

// closeGrace bounds each of Close's waits for what may never come.
const closeGrace = 5 * time.Second

// A backend moves the data. When the Comm ends, it must end its kernels' waits unasked.
type backend interface {
	// run enqueues a call that has passed prepare, and sees to its comparison.
	run(context.Context, *Call) error
	// confirm returns once the results can be trusted. The stream has been drained, and
	// the proxy has completed its tasks.
	confirm(context.Context) error
	// flush enqueues a wait until no peer needs what this rank has sent. Close calls it.
	flush() error
	// close is called once the Comm has ended, even if the start failed. It must quiesce the stream.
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

	life       context.Context // its cause is the first failure
	cancel     context.CancelCauseFunc
	endOnce    sync.Once
	background sync.WaitGroup               // goroutines that end with life
	health     atomic.Pointer[func() error] // looks for a failure on the GPU, if kernels wait
	inProgress callInProgress
	proxy      proxy
	sibling    sibling

	mu          sync.Mutex // serialises calls, and guards the rest
	backend     backend
	call        Call // the current one; here it costs no allocation
	collectives uint64
	comparer    comparer // the proxy's, unless the ring's ranks meet on the host
	drained     driver.Event
	copier      copier
	resources   resources

	closeOnce     sync.Once
	closedHealthy atomic.Bool // Close has found all work complete; set before it ends life
}

// Rank returns the caller's rank.
func (c *Comm) Rank() int { return c.rank }

// Size returns the number of ranks.
func (c *Comm) Size() int { return c.size }

// do runs f in its turn. An error from f fails the Comm.
func (c *Comm) do(ctx context.Context, f func() error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.doLocked(ctx, f)
}

func (c *Comm) doLocked(ctx context.Context, f func() error) error {
	if c.life.Err() != nil {
		return c.Err()
	}
	err := ctx.Err()
	if err == nil {
		c.inProgress.set(ctx)
		err = f()
		c.inProgress.set(nil) //nolint:staticcheck // there is no call, and so no context
	}
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		c.giveUp(ctx)
	default:
		c.fail(err)
	}
	return c.Err()
}

// Run enqueues a collective or a message.
func (c *Comm) Run(ctx context.Context, call Call) error {
	return c.do(ctx, func() (err error) {
		c.call = call
		if err := c.call.prepare(c.device, c.rank, c.size); err != nil {
			return err
		}
		if call.Kind == wire.SendRecv && call.To == c.rank {
			return c.copy(call.Dst.Ptr, call.Src.Ptr, call.Src.Size)
		}
		if c.size > 1 {
			if c.call.captured, err = c.gpu.Capturing(c.Stream); err != nil {
				return err
			}
		}
		siblings.launching.RLock()
		defer siblings.launching.RUnlock()
		if c.call.captured {
			c.sibling.captured.Store(true)
		}
		return c.cause(ctx, c.backend.run(ctx, &c.call))
	})
}

func (c *Comm) copy(dst, src driver.Ptr, size int) error {
	if size == 0 || dst == src {
		return nil
	}
	return c.gpu.Copy(c.Stream, dst, src, size)
}

// Wait returns once the stream's work so far is done and can be trusted.
func (c *Comm) Wait(ctx context.Context) error {
	return c.do(ctx, func() error { return c.wait(ctx) })
}

func (c *Comm) wait(ctx context.Context) error {
	if err := c.refuseCapture(); err != nil {
		return err
	}
	err := c.drain(ctx)
	if err == nil {
		err = c.awaitProxy(ctx, c.proxy.submitted)
	}
	if err == nil {
		err = c.backend.confirm(ctx)
	}
	// An abort empties the stream too, but only after the Comm has ended.
	return cmp.Or(c.cause(ctx, err), c.Err(), siblings.releaseIfIdle())
}

// refuseCapture is for the calls that need the host.
func (c *Comm) refuseCapture() error {
	capturing, err := c.gpu.Capturing(c.Stream)
	if capturing {
		return errors.New("the stream is capturing a graph, which this call cannot be part of; end the capture first")
	}
	return err
}

// Close waits for the work of a healthy Comm, and releases what it safely can.
// It interrupts a call in progress.
func (c *Comm) Close() (err error) {
	c.closeOnce.Do(func() {
		if !c.mu.TryLock() {
			c.fail(collective.ErrClosed)
			c.mu.Lock()
		}
		defer c.mu.Unlock()
		if c.Err() == nil {
			ctx, cancel := c.closeContext()
			defer cancel()
			err = c.doLocked(ctx, func() error { return c.finish(ctx) })
		}
		c.closedHealthy.Store(c.Err() == nil)
		c.end(collective.ErrClosed)
		c.background.Wait()

		// World goes first, so that a peer that has begun another call learns of it.
		released := c.world.Close()
		if c.backend != nil {
			released = errors.Join(released, c.backend.close())
		} else {
			released = errors.Join(released, c.quiesce())
		}
		siblings.leave(c)
		released = errors.Join(released, siblings.whenIdle(c.resources.release))
		if c.closedHealthy.Load() {
			err = released // after a failure these are only its echoes
		}
	})
	return err
}

// closeContext bounds Close's wait if a graph may have been replayed. The proxy sees no
// replay, so nothing else may tell that a peer in another network namespace has closed.
func (c *Comm) closeContext() (context.Context, context.CancelFunc) {
	if !c.sibling.captured.Load() {
		return context.WithCancel(context.Background())
	}
	return context.WithTimeoutCause(context.Background(), c.cfg.CloseLimit, fmt.Errorf(
		"the stream's work did not finish within %v of Close (WithTimeout, or %s); all ranks must replay their graphs alike: %w",
		c.cfg.CloseLimit, settings.TimeoutVar, context.DeadlineExceeded))
}

// finish waits for the Comm's work, and until its process may exit.
func (c *Comm) finish(ctx context.Context) error {
	if err := c.refuseCapture(); err != nil {
		return err
	}
	siblings.launching.RLock()
	err := c.backend.flush()
	siblings.launching.RUnlock()
	if err != nil {
		return c.cause(ctx, err)
	}
	return c.wait(ctx)
}

// quiesce waits a while for the stream of a Comm that has ended. If it fails, the GPU may
// yet touch the Comm's memory, and leaking that is the safe choice.
func (c *Comm) quiesce() error {
	if c.drained == 0 || c.resources.abandoned {
		return nil
	}
	err := c.refuseCapture()
	if err == nil {
		err = c.gpu.Record(c.drained, c.Stream)
	}
	if err == nil {
		err = pollBriefly(closeGrace, func() (bool, error) { return c.gpu.Reached(c.drained) })
	}
	if err != nil {
		c.resources.abandoned = true
		return fmt.Errorf("waiting for the stream: %w", err)
	}
	return nil
}
