package control

import (
	"context"
	"net"

	"github.com/clusterenv/sdk/internal/control/wire"
)

// A linkKey identifies a data connection. There is at most one for each.
type linkKey struct {
	rank    int
	purpose wire.Purpose
}

// Dial opens a data connection to rank, and watches that rank from then on.
// The error is ctx's, or the world's fault.
func (m *Mesh) Dial(ctx context.Context, rank int, purpose wire.Purpose) (net.Conn, error) {
	if err := m.Watch(ctx, rank); err != nil {
		return nil, err
	}
	ctx, cancel := within(ctx, m.failed)
	defer cancel()
	conn, err := m.connect(ctx, rank, purpose)
	if err != nil {
		m.unreachable(ctx, rank, err)
		return nil, m.verdict(ctx)
	}
	return conn, nil
}

func (m *Mesh) addLink(conn net.Conn, key linkKey) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if abandoned := m.links[key]; abandoned != nil {
		abandoned.Close()
	}
	m.links[key] = conn
	m.notifyLocked()
}

// Accept returns the data connection that rank has dialed, or nil if ctx ends first.
func (m *Mesh) Accept(ctx context.Context, rank int, purpose wire.Purpose) net.Conn {
	_ = m.await(ctx, func() bool { return m.links[linkKey{rank, purpose}] != nil })
	return m.TryAccept(rank, purpose)
}

// TryAccept is Accept without the wait.
func (m *Mesh) TryAccept(rank int, purpose wire.Purpose) net.Conn {
	m.mu.Lock()
	defer m.mu.Unlock()
	key := linkKey{rank, purpose}
	conn := m.links[key]
	delete(m.links, key)
	return conn
}

// Guard serves listener, and calls serve for each connection that proves to be
// from a rank of this world, until the returned function is called.
func (m *Mesh) Guard(listener net.Listener, serve func(net.Conn)) (stop func()) {
	d := &door{
		listener: listener, proof: m.proof, log: m.settings.Log,
		hello:  func() wire.Hello { return m.hello },
		broken: func(error) { listener.Close() },
		admit: func(conn net.Conn, from wire.Hello) {
			defer conn.Close()
			if from.Generation == m.hello.Generation {
				serve(conn)
			}
		},
	}
	d.open()
	return d.close
}

// Visit proves this rank to the Guard at the other end of conn, calls use, and closes conn.
func (m *Mesh) Visit(ctx context.Context, conn net.Conn, use func() error) error {
	defer conn.Close()
	ctx, cancel := within(ctx, m.failed)
	defer cancel()
	return during(ctx, conn, func() error {
		greeting, err := wire.Greet(conn, m.hello)
		if err == nil {
			_, err = greeting.Prove(conn, m.proof)
		}
		if err != nil {
			return err
		}
		return use()
	})
}
