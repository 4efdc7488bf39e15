package collective

import (
	"context"

	"github.com/clusterenv/sdk/internal/cpu"
)

// A Request is a function that [Comm.Go] has queued.
type Request struct {
	done chan struct{}
	err  error
}

// Done is closed when the function has returned.
func (r *Request) Done() <-chan struct{} { return r.done }

// Wait waits for the function and returns its error. To stop it, cancel the
// context that was given to Go.
func (r *Request) Wait() error {
	<-r.done
	return r.err
}

// turnKey marks the context of a Request's function, and of those nested in it.
type turnKey struct{ queue *Comm }

// Go runs f in the background, after all that was queued before it, and returns
// at once. Later calls on c wait for f, so calls take effect in the order they
// were made. The buffers that f uses are f's until the Request is done.
//
// F must make its calls with the context and the Comm that it is given.
func (c *Comm) Go(ctx context.Context, f func(context.Context, *Comm) error) *Request {
	r := &Request{done: make(chan struct{})}
	previous := c.last.Swap(r)
	go func() {
		inner := &Comm{world: c.world}
		if r.err = c.await(ctx, previous); r.err == nil {
			r.err = f(context.WithValue(ctx, turnKey{c}, true), inner)
		}
		if nested := inner.last.Load(); nested != nil {
			<-nested.done
		}
		c.last.CompareAndSwap(r, nil)
		close(r.done)
	}()
	return r
}

// awaitTurn waits for what Go has queued, unless the caller is part of it.
func (c *Comm) awaitTurn(ctx context.Context) error {
	if last := c.last.Load(); last != nil && ctx.Value(turnKey{c}) == nil {
		return c.await(ctx, last)
	}
	return nil
}

func (c *Comm) await(ctx context.Context, r *Request) error {
	if r == nil {
		return nil
	}
	select {
	case <-r.done:
		return nil
	case <-ctx.Done(): // the call cannot be dropped quietly: the other ranks may be making it
		return c.result(c.engine.Abort("gave up a call that was queued", cpu.Ended(ctx)))
	}
}
