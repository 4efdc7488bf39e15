package control

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"syscall"
	"time"

	"github.com/clusterenv/sdk/internal/auth"
	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/sys"
)

const (
	// addrStagger is how long one of a peer's addresses has before the next is tried too.
	addrStagger = 250 * time.Millisecond
	dialTries   = 3
)

// during runs f, and interrupts its use of conn when ctx ends.
func during(ctx context.Context, conn net.Conn, f func() error) error {
	stop := context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Unix(1, 0)) })
	err := f()
	if !stop() {
		return context.Cause(ctx)
	}
	return err
}

// sleep reports whether ctx outlasted the pause.
func sleep(ctx context.Context, pause time.Duration) bool {
	timer := time.NewTimer(pause)
	defer timer.Stop()
	select {
	case <-timer.C:
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}

// A greeted connection has exchanged hellos but no proofs.
type greeted struct {
	conn net.Conn
	wire.Greeting
	session *auth.Proof // set by prove
}

func greet(ctx context.Context, to netip.AddrPort, own wire.Hello) (g greeted, err error) {
	var dialer net.Dialer
	if g.conn, err = dialer.DialContext(ctx, "tcp", to.String()); err != nil {
		return greeted{}, err
	}
	err = g.step(ctx, func() (err error) {
		g.Greeting, err = wire.Greet(g.conn, own)
		return err
	})
	return g, err
}

func (g *greeted) prove(ctx context.Context, proof *auth.Proof) error {
	return g.step(ctx, func() (err error) {
		g.session, err = g.Prove(g.conn, proof)
		return err
	})
}

// step closes the connection if f fails.
func (g *greeted) step(ctx context.Context, f func() error) error {
	err := during(ctx, g.conn, f)
	if err != nil {
		g.conn.Close()
	}
	return err
}

// greetAny returns a connection to whichever of a member's addresses first
// answers as rank. The hello tells the rank from anything else at an address
// that means different hosts in different places.
func greetAny(ctx context.Context, to Member, rank int, own wire.Hello) (greeted, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type attempt struct {
		greeted
		err error
	}
	results := make(chan attempt)
	try := func(addr netip.Addr) {
		g, err := greet(ctx, netip.AddrPortFrom(addr, uint16(to.port)), own)
		if err == nil && (g.Peer.Generation != own.Generation || g.Peer.Rank != rank) {
			g.conn.Close()
			err = wire.ErrStranger
		}
		results <- attempt{g, err}
	}

	var winner greeted
	var failure error
	for untried, pending := to.Addrs, 0; ; {
		var stagger <-chan time.Time
		if len(untried) > 0 && ctx.Err() == nil {
			go try(untried[0])
			untried, pending, stagger = untried[1:], pending+1, time.After(addrStagger)
		}
		if pending == 0 {
			break
		}
		select {
		case <-stagger:
		case result := <-results:
			pending--
			switch {
			case result.err != nil:
				failure = cmp.Or(failure, result.err)
			case winner.conn == nil:
				winner = result.greeted
				cancel()
			default:
				result.conn.Close()
			}
		}
	}
	if winner.conn == nil {
		return greeted{}, cmp.Or(failure, context.Cause(ctx), wire.ErrMalformed)
	}
	return winner, nil
}

// connect opens a connection to rank, which has the peer timeout to answer.
func (w *World) connect(ctx context.Context, rank int, purpose wire.Purpose) (conn net.Conn, err error) {
	ctx, stop := w.withPatience(ctx)
	defer stop()
	own := w.hello
	own.Purpose = purpose
	// A listener drops a handshake that outlasts a suspension of the job, so try again.
	for range dialTries {
		var g greeted
		if g, err = greetAny(ctx, w.Member(rank), rank, own); err == nil {
			if err = g.prove(ctx, w.proof); err == nil {
				return g.conn, nil
			}
		}
		if errors.Is(err, syscall.ECONNREFUSED) || sys.LimitReached(err) || !sleep(ctx, acceptPause) {
			break
		}
	}
	return nil, cmp.Or(context.Cause(ctx), err)
}
