package control

import (
	"context"
	"net"
	"slices"

	"github.com/clusterenv/sdk/internal/control/wire"
)

// An arrival is a data connection that a rank has dialed, and that has yet to be taken.
type arrival struct {
	conn    net.Conn
	rank    int
	purpose wire.Purpose
}

// Dial opens a data connection to rank, and watches that rank from then on.
// The error is ctx's, or the world's fault.
func (w *World) Dial(ctx context.Context, rank int, purpose wire.Purpose) (net.Conn, error) {
	if err := w.Watch(ctx, rank); err != nil {
		return nil, err
	}
	dialing, cancel := within(ctx, w.failed)
	defer cancel()
	conn, err := w.connect(dialing, rank, purpose)
	switch {
	case err == nil:
		return conn, nil
	case dialing.Err() != nil:
		return nil, w.verdict(dialing)
	}
	return nil, w.Lose(rank, err)
}

func (w *World) addArrival(a arrival) {
	w.mu.Lock()
	defer w.mu.Unlock()
	// A rank dials again only if it gave up on its last attempt.
	if abandoned := w.takeLocked(a.rank, a.purpose); abandoned.conn != nil {
		abandoned.conn.Close()
	}
	w.arrivals = append(w.arrivals, a)
	w.notifyLocked()
}

const anyRank = -1

func (w *World) takeLocked(rank int, purpose wire.Purpose) arrival {
	for i, a := range w.arrivals {
		if a.purpose == purpose && (a.rank == rank || rank == anyRank) {
			w.arrivals = slices.Delete(w.arrivals, i, i+1)
			return a
		}
	}
	return arrival{}
}

func (w *World) accept(ctx context.Context, rank int, purpose wire.Purpose) (a arrival) {
	_ = w.await(ctx, func() bool {
		a = w.takeLocked(rank, purpose)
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

// TryAccept is Accept without the wait.
func (w *World) TryAccept(rank int, purpose wire.Purpose) net.Conn {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.takeLocked(rank, purpose).conn
}

// Serve serves listener, and calls serve for each connection that proves to be
// from a rank of this world, until the returned function is called.
func (w *World) Serve(listener net.Listener, serve func(net.Conn)) (stop func()) {
	d := &door{
		listener: listener, proof: w.proof, log: w.settings.Log,
		hello:  func() wire.Hello { return w.hello },
		broken: func(error) { listener.Close() },
		admit: func(conn net.Conn, from wire.Hello) {
			defer conn.Close()
			if from.Generation == w.hello.Generation {
				serve(conn)
			}
		},
	}
	d.open()
	return d.close
}

// Authenticate proves this rank to the Serve at the other end of conn, calls use, and closes conn.
func (w *World) Authenticate(ctx context.Context, conn net.Conn, use func() error) error {
	defer conn.Close()
	ctx, cancel := within(ctx, w.failed)
	defer cancel()
	return during(ctx, conn, func() error {
		greeting, err := wire.Greet(conn, w.hello)
		if err == nil {
			_, err = greeting.Prove(conn, w.proof)
		}
		if err != nil {
			return err
		}
		return use()
	})
}
