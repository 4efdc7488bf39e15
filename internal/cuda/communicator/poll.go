package communicator

import (
	"context"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/clusterenv/sdk/internal/cuda/driver"
)

// poll waits until done is true, the context ends or the Comm does. Nothing could
// interrupt a call that blocks in C.
func (c *Comm) poll(ctx context.Context, done func() (bool, error)) error {
	return pollWhile(ctx, c.life, func() bool { return true }, done)
}

// pollWhile spins for a short time while urgent is true. Otherwise it sleeps between tries,
// for a small part of the time so far.
func pollWhile(ctx, life context.Context, urgent func() bool, done func() (bool, error)) error {
	const (
		spinFor       = 200 * time.Microsecond
		sleepDivisor  = 32
		shortestSleep = 10 * time.Microsecond
		longestSleep  = time.Millisecond
	)
	for start := time.Now(); ; {
		if ok, err := done(); ok || err != nil {
			return err
		}
		if life.Err() != nil {
			return context.Cause(life)
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if waited := time.Since(start); waited < spinFor && urgent() {
			runtime.Gosched()
		} else {
			// time.Sleep would round a short time up to a millisecond.
			pause := unix.NsecToTimeval(int64(min(max(waited/sleepDivisor, shortestSleep), longestSleep)))
			_, _ = unix.Select(0, nil, nil, nil, &pause)
		}
	}
}

func (c *Comm) await(ctx context.Context, e driver.Event) error {
	return c.poll(ctx, func() (bool, error) { return c.gpu.Reached(e) })
}

// drain waits for the work that is now on the stream.
func (c *Comm) drain(ctx context.Context) error {
	// On a shared GPU even an event would cost this process a turn.
	if idle, err := c.gpu.Idle(c.Stream); idle || err != nil {
		return err
	}
	if err := c.gpu.Record(c.drained, c.Stream); err != nil {
		return err
	}
	return c.await(ctx, c.drained)
}

// pollBriefly is for cleaning up, which goes on after the Comm has ended.
func pollBriefly(limit time.Duration, done func() (bool, error)) error {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	return pollWhile(ctx, ctx, func() bool { return true }, done)
}
