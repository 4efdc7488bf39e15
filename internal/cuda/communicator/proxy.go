package communicator

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/clusterenv/sdk/internal/control/wire"
)

const (
	// queueDepth is how many calls a rank may be ahead of its peers, or of its GPU, before
	// the next one waits. CUDA's own queue of launches is about as deep.
	queueDepth = 1024
	// compareBatch is the most collectives that one round over the host compares.
	compareBatch = 32
)

// A proxy is the goroutine that does a Comm's work on the host, in the order of the
// calls and beside the work on the GPU. If a task fails, so does the Comm.
type proxy struct {
	tasks     chan task
	submitted uint64 // guarded by the Comm's mu
	completed atomic.Uint64
	interrupt context.CancelCauseFunc
}

// A task is work to run if it has any, and otherwise a call to compare.
type task struct {
	work       func(context.Context) error
	signatures [2]wire.Call // the second is for a SendRecv
}

func (t *task) isCollective() bool { return t.work == nil && t.signatures[0].Kind.Collective() }

func (c *Comm) startProxy() {
	ctx, interrupt := context.WithCancelCause(c.life)
	c.proxy.tasks, c.proxy.interrupt = make(chan task, queueDepth), interrupt
	c.background.Go(func() { c.fail(c.runProxy(passedOn{ctx})) })
}

// passedOn is a context that was cancelled with the cause of a caller's, and has that
// one's error. At a deadline the host engine then finds out which ranks are late.
type passedOn struct{ context.Context }

func (p passedOn) Err() error {
	if p.Context.Err() != nil && errors.Is(context.Cause(p.Context), context.DeadlineExceeded) {
		return context.DeadlineExceeded
	}
	return p.Context.Err()
}

func (c *Comm) runProxy(ctx context.Context) error {
	var (
		tasks []task
		batch []wire.Call
		err   error
	)
	for {
		if tasks, err = take(ctx, c.proxy.tasks, tasks, compareBatch); err != nil {
			return err
		}
		done := 1
		switch t := &tasks[0]; {
		case t.work != nil:
			err = c.cause(ctx, t.work(ctx))
		case t.isCollective():
			for batch = batch[:0]; len(batch) < len(tasks) && tasks[len(batch)].isCollective(); {
				batch = append(batch, tasks[len(batch)].signatures[0])
			}
			done, _, err = c.comparer.collectives(ctx, batch, compareBatch, false)
		case t.signatures[1].Kind == wire.NoCall:
			err = c.comparer.message(ctx, t.signatures[:1])
		default:
			err = c.comparer.message(ctx, t.signatures[:])
		}
		if err != nil {
			return err
		}
		tasks = tasks[:copy(tasks, tasks[done:])]
		c.proxy.completed.Add(uint64(done))
	}
}

// take adds what is ready in a queue to have, up to limit, and waits only if have is empty.
func take[T any](ctx context.Context, queue <-chan T, have []T, limit int) ([]T, error) {
	if len(have) == 0 {
		select {
		case item := <-queue:
			have = append(have, item)
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
	for len(have) < limit && len(queue) > 0 {
		have = append(have, <-queue)
	}
	return have, nil
}

// submit queues a task. It waits only if the queue is full.
func (c *Comm) submit(ctx context.Context, t task) error {
	if len(c.proxy.tasks) == queueDepth {
		if err := c.poll(ctx, func() (bool, error) { return len(c.proxy.tasks) < queueDepth, nil }); err != nil {
			return err
		}
	}
	c.proxy.tasks <- t
	c.proxy.submitted++
	return nil
}

// compareBeside has the proxy compare a call.
func (c *Comm) compareBeside(ctx context.Context, call *Call) error {
	var t task
	switch call.Kind {
	case wire.Send:
		t.signatures[0] = call.sent()
	case wire.Recv:
		t.signatures[0] = call.received()
	case wire.SendRecv:
		t.signatures = [2]wire.Call{call.sent(), call.received()}
	default:
		t.signatures[0] = c.number(call)
	}
	return c.submit(ctx, t)
}

// number returns the signature of the Comm's next collective.
func (c *Comm) number(call *Call) wire.Call {
	c.collectives++
	s := call.signature()
	s.Seq = c.collectives
	return s
}

// awaitProxy waits until the first n tasks are complete.
func (c *Comm) awaitProxy(ctx context.Context, n uint64) error {
	return c.poll(ctx, func() (bool, error) { return c.proxy.completed.Load() >= n, nil })
}
