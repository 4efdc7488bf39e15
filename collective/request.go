package collective

import (
	"bytes"
	"context"
	"runtime"

	"github.com/clusterenv/sdk/internal/cpu"
)

// A Request is a function that [Comm.Go] has queued.
type Request struct {
	done chan struct{}
	err  error

	inner     *Comm  // what the function is given
	goroutine string // that runs the function
}

// Done is closed when the function has returned.
func (r *Request) Done() <-chan struct{} { return r.done }

// Wait waits for the function and returns its error. To stop it, cancel the
// context that was given to Go.
func (r *Request) Wait() error {
	<-r.done
	return r.err
}

// A requestKey is in the context of a Request's function, and of those nested in it.
type requestKey struct{ request *Request }

// Go runs f in the background, after all that was queued before it, and returns
// at once. Later calls on c wait for f, so calls take effect in the order they
// were made. The buffers that f uses are f's until the Request is done.
//
// The calls that f makes on c, or on the Comm that it is given, do not wait for
// f. A goroutine that f starts must use the context or the Comm that f is given.
func (c *Comm) Go(ctx context.Context, f func(context.Context, *Comm) error) *Request {
	c = c.queueOf(ctx)
	r := &Request{done: make(chan struct{}), inner: &Comm{world: c.world}}
	previous := c.last.Swap(r)
	go func() {
		if r.err = c.await(ctx, previous); r.err == nil {
			r.goroutine = currentGoroutine()
			c.running.Store(r)
			r.err = f(context.WithValue(ctx, requestKey{r}, true), r.inner)
			if nested := r.inner.last.Load(); nested != nil {
				<-nested.done
			}
			c.running.Store(nil)
		}
		c.last.CompareAndSwap(r, nil)
		close(r.done)
	}()
	return r
}

// queueOf returns the Comm behind whose Requests the caller's call belongs: that
// of the innermost running function that the caller is part of, or else c.
func (c *Comm) queueOf(ctx context.Context) *Comm {
	var caller string
	for r := c.running.Load(); r != nil; r = r.inner.running.Load() {
		within := ctx.Value(requestKey{r}) != nil
		if !within && caller == "" {
			caller = currentGoroutine()
		}
		if within || caller == r.goroutine {
			c = r.inner
		}
	}
	return c
}

// currentGoroutine returns the "goroutine 7 " with which a stack trace begins.
// Nothing else tells a function that uses the outer Comm and the outer context
// from the code that queued it, and it would wait for itself.
func currentGoroutine() string {
	var trace [32]byte
	name, _, _ := bytes.Cut(trace[:runtime.Stack(trace[:], false)], []byte("["))
	return string(name)
}

// awaitTurn waits for what Go has queued ahead of the caller.
func (c *Comm) awaitTurn(ctx context.Context) error {
	if c.last.Load() == nil {
		return nil
	}
	return c.awaitQueue(ctx)
}

func (c *Comm) awaitQueue(ctx context.Context) error {
	return c.await(ctx, c.queueOf(ctx).last.Load())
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
