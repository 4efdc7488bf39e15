// Package socket opens the connections of a job: it picks ports and addresses,
// and runs the handshake at both ends. It knows nothing of what they then carry.
package socket

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"syscall"
	"time"

	"github.com/clusterenv/sdk/internal/auth"
	"github.com/clusterenv/sdk/internal/control/wire"
)

const (
	// addrStagger is how long one of a peer's addresses has before the next is tried too.
	addrStagger = 250 * time.Millisecond
	// otherVersionTimeout ends the wait for a proof that another release may never send.
	otherVersionTimeout = 2 * time.Second
)

// A Dialer opens connections as one rank.
type Dialer struct {
	Hello   wire.Hello
	Proof   *auth.Proof
	Control func(network, address string, c syscall.RawConn) error // as in net.Dialer
}

// A Greeted connection has been through the handshake.
type Greeted struct {
	Conn    net.Conn
	Peer    wire.Hello
	Session *auth.Proof // for the world's later connections

	greeting wire.Greeting
}

// Dial connects to whichever of addrs first answers at port with a hello that
// accept takes. The hello tells a peer from anything else at an address that
// means different hosts in different places.
func (d *Dialer) Dial(ctx context.Context, addrs []netip.Addr, port int, accept func(peer wire.Hello) bool) (*Greeted, error) {
	g, err := first(ctx, addrs, func(ctx context.Context, addr netip.Addr) (*Greeted, error) {
		dialer := net.Dialer{KeepAlive: -1, Control: d.Control}
		conn, err := dialer.DialContext(ctx, "tcp", netip.AddrPortFrom(addr, uint16(port)).String())
		if err != nil {
			return nil, err
		}
		return d.greet(ctx, conn, accept)
	})
	if err != nil {
		return nil, err
	}
	return g, d.prove(ctx, g)
}

// Handshake is Dial for a connection that is open. It closes conn if it fails.
func (d *Dialer) Handshake(ctx context.Context, conn net.Conn) error {
	g, err := d.greet(ctx, conn, func(wire.Hello) bool { return true })
	if err != nil {
		return err
	}
	return d.prove(ctx, g)
}

func (d *Dialer) greet(ctx context.Context, conn net.Conn, accept func(wire.Hello) bool) (*Greeted, error) {
	g := &Greeted{Conn: conn}
	err := During(ctx, conn, func() (err error) {
		if g.greeting, err = wire.Greet(NewStream(conn), d.Hello); err == nil && !accept(g.greeting.Peer) {
			return wire.ErrStranger
		}
		return err
	})
	if err != nil {
		conn.Close()
		return nil, err
	}
	g.Peer = g.greeting.Peer
	return g, nil
}

func (d *Dialer) prove(ctx context.Context, g *Greeted) error {
	otherVersion := g.Peer.Version != d.Hello.Version
	if otherVersion {
		var cancel func()
		ctx, cancel = context.WithTimeout(ctx, otherVersionTimeout)
		defer cancel()
	}
	err := During(ctx, g.Conn, func() (err error) {
		g.Session, err = g.greeting.Prove(NewStream(g.Conn), d.Proof)
		return err
	})
	if err == nil {
		return nil
	}
	g.Conn.Close()
	if otherVersion {
		return errOtherVersion(d.Hello, g.Peer)
	}
	return err
}

func errOtherVersion(own, peer wire.Hello) error {
	return fmt.Errorf("%w: the other end speaks wire version %d, and this end %d; build every rank with the same release",
		auth.ErrRefused, peer.Version, own.Version)
}

// first returns the first attempt that succeeds, or else the first error.
func first(ctx context.Context, addrs []netip.Addr, attempt func(context.Context, netip.Addr) (*Greeted, error)) (*Greeted, error) {
	if len(addrs) == 1 {
		return attempt(ctx, addrs[0])
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type result struct {
		g   *Greeted
		err error
	}
	results := make(chan result)
	var winner *Greeted
	var failure error
	for pending := 0; ; {
		var stagger <-chan time.Time
		if len(addrs) > 0 && ctx.Err() == nil {
			go func(addr netip.Addr) {
				g, err := attempt(ctx, addr)
				results <- result{g, err}
			}(addrs[0])
			addrs, pending, stagger = addrs[1:], pending+1, time.After(addrStagger)
		}
		if pending == 0 {
			break
		}
		select {
		case <-stagger:
		case r := <-results:
			pending--
			switch {
			case r.err != nil:
				failure = cmp.Or(failure, r.err)
			case winner == nil:
				winner = r.g
				cancel()
			default:
				r.g.Conn.Close()
			}
		}
	}
	if winner == nil {
		return nil, cmp.Or(failure, context.Cause(ctx), errors.New("the peer has no address"))
	}
	return winner, nil
}

// During runs f, and interrupts its use of conn when ctx ends.
func During(ctx context.Context, conn net.Conn, f func() error) error {
	stop := context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Unix(1, 0)) })
	err := f()
	if !stop() {
		return context.Cause(ctx)
	}
	return err
}

// HungUp reports whether err says that the other end closed the connection.
func HungUp(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}
