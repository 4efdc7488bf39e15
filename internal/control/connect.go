package control

import (
	"cmp"
	"context"
	"errors"
	"net"
	"slices"
	"syscall"
	"time"

	"github.com/clusterenv/sdk/internal/control/socket"
	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/sys"
)

// A listener hangs up on a handshake when it is full, or when the job has been
// suspended. That is worth more tries, at doubling pauses, than any other error.
const (
	dialTries   = 3
	hungUpTries = 9
	firstRedial = 5 * time.Millisecond
)

// A dial is a connection in the making. The heartbeats' ticks time it.
type dial struct {
	rank, ticks int
	cancel      context.CancelCauseFunc
}

// connect opens a connection to rank, which has the peer timeout to answer.
func (w *World) connect(ctx context.Context, rank int, purpose wire.Purpose) (*socket.Greeted, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	d := &dial{rank: rank, cancel: cancel}
	w.mu.Lock()
	w.dials[d] = true
	w.mu.Unlock()
	defer func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.dials, d)
	}()

	to, dialer := w.Member(rank), socket.Dialer{Hello: w.hello, Proof: w.proof}
	dialer.Hello.Purpose = purpose
	for try := 1; ; try++ {
		g, err := dialer.Dial(ctx, to.Addrs, to.port, func(peer wire.Hello) bool { return peer.Generation == w.Generation() && peer.Rank == rank })
		if err == nil {
			return g, nil
		}
		hopeless := errors.Is(err, syscall.ECONNREFUSED) || sys.LimitReached(err) || try >= dialTries && !socket.HungUp(err)
		if hopeless || try == hungUpTries || !sys.Sleep(ctx, firstRedial<<try) {
			return nil, cmp.Or(context.Cause(ctx), err)
		}
	}
}

// probe returns nil if rank is still there.
func (w *World) probe(ctx context.Context, rank int) error {
	g, err := w.connect(ctx, rank, wire.ForProbe)
	if err == nil {
		g.Conn.Close()
	}
	return err
}

// dialEdge connects to rank in the background, unless an edge leads there or it
// is gone, and then closes done. Only Close abandons the dial: the peer may have
// accepted the edge already, and would take its end for this rank's death.
func (w *World) dialEdge(rank int) (done chan struct{}) {
	done = make(chan struct{})
	w.mu.Lock()
	defer w.mu.Unlock()
	p := w.peerLocked(rank)
	if p.met() || w.ctx.Err() != nil {
		close(done)
		return done
	}
	w.running.Go(func() {
		defer close(done)
		g, err := w.connect(w.ctx, rank, wire.ForControl)
		if err == nil {
			w.addEdge(g.Conn, g.Peer, false)
			return
		}
		w.mu.Lock()
		met := p.met() // it came, and perhaps went, meanwhile
		w.mu.Unlock()
		if !met {
			w.suspect(rank, err)
		}
	})
	return done
}

// Watch makes sure that an edge leads to rank, so that its loss, or a cut
// between the two, is noticed. The error is ctx's, or the world's fault.
func (w *World) Watch(ctx context.Context, rank int) error {
	select {
	case <-w.dialEdge(rank):
	case <-w.Failed():
	case <-ctx.Done():
	}
	return w.verdict(ctx)
}

// Dial opens a data connection to rank, and watches that rank from then on.
// The error is ctx's, or the world's fault.
func (w *World) Dial(ctx context.Context, rank int, purpose wire.Purpose) (net.Conn, error) {
	if err := w.Watch(ctx, rank); err != nil {
		return nil, err
	}
	return w.DialData(ctx, rank, purpose)
}

// DialData is Dial without the watch, and so with one connection instead of two.
func (w *World) DialData(ctx context.Context, rank int, purpose wire.Purpose) (net.Conn, error) {
	dialing, cancel := within(ctx, w.failed)
	defer cancel()
	g, err := w.connect(dialing, rank, purpose)
	switch {
	case err == nil:
		return g.Conn, nil
	case dialing.Err() != nil:
		return nil, cmp.Or(w.verdict(ctx), dialing.Err())
	}
	return nil, w.Lose(rank, err)
}

// An arrival is a data connection that a rank has dialed.
type arrival struct {
	conn    net.Conn
	rank    int
	purpose wire.Purpose
}

// arrivals are those that have yet to be taken, oldest first.
type arrivals []arrival

const anyRank = -1

func (q *arrivals) add(a arrival) {
	if a.purpose != wire.ForTransfer { // a rank dials any other again only if it gave up on its last attempt
		if abandoned := q.take(a.rank, a.purpose); abandoned.conn != nil {
			abandoned.conn.Close()
		}
	}
	*q = append(*q, a)
}

func (q *arrivals) take(rank int, purpose wire.Purpose) arrival {
	for i, a := range *q {
		if a.purpose == purpose && (a.rank == rank || rank == anyRank) {
			*q = slices.Delete(*q, i, i+1)
			return a
		}
	}
	return arrival{}
}

func (q *arrivals) close() {
	for _, a := range *q {
		a.conn.Close()
	}
	*q = nil
}

func (w *World) accept(ctx context.Context, rank int, purpose wire.Purpose) (a arrival) {
	_ = w.await(ctx, func() bool {
		a = w.arrivals.take(rank, purpose)
		return a.conn != nil || w.closed
	})
	return a
}

// Accept returns the data connection that rank has dialed, or nil if ctx ends or the World is closed first.
func (w *World) Accept(ctx context.Context, rank int, purpose wire.Purpose) net.Conn {
	return w.accept(ctx, rank, purpose).conn
}

// AcceptAny is Accept for whichever rank has dialed first.
func (w *World) AcceptAny(ctx context.Context, purpose wire.Purpose) (rank int, conn net.Conn) {
	a := w.accept(ctx, anyRank, purpose)
	return a.rank, a.conn
}

// serve gives admit the connections to listener that prove to be from this world.
func (id *identity) serve(listener net.Listener, admit func(net.Conn, wire.Hello), broken func(error)) *socket.Server {
	s := &socket.Server{
		Listener: listener, Proof: id.proof, Log: id.settings.Log, Broken: broken,
		Hello: func() wire.Hello { return id.hello },
		Admit: func(conn net.Conn, from wire.Hello) {
			if from.Generation == id.Generation() && from.Size == id.Size() {
				admit(conn, from)
			} else {
				conn.Close()
			}
		},
	}
	s.Start()
	return s
}

// Serve calls use for each connection to listener that proves to be from a rank
// of this world, and then closes it, until the returned function is called.
func (w *World) Serve(listener net.Listener, use func(net.Conn)) (stop func()) {
	admit := func(conn net.Conn, _ wire.Hello) {
		defer conn.Close()
		use(conn)
	}
	return w.serve(listener, admit, func(error) { listener.Close() }).Close
}

// Authenticate proves this rank to the Serve at the other end of conn, calls use, and closes conn.
func (w *World) Authenticate(ctx context.Context, conn net.Conn, use func() error) error {
	defer conn.Close()
	ctx, cancel := within(ctx, w.failed)
	defer cancel()
	if err := (&socket.Dialer{Hello: w.hello, Proof: w.proof}).Handshake(ctx, conn); err != nil {
		return err
	}
	return socket.During(ctx, conn, use)
}
