package control

import (
	"context"
	"net"

	"github.com/clusterenv/sdk/internal/control/wire"
)

// Mesh is World.
type Mesh = World

// NewSeat is NewChild.
func (w *World) NewSeat() (*Child, error) { return w.NewChild() }

// Take is Join.
func (c *Child) Take(ctx context.Context, generation uint64, ranks, ports []int) (*World, error) {
	return c.Join(ctx, generation, ranks, ports)
}

// Guard is Serve.
func (w *World) Guard(listener net.Listener, serve func(net.Conn)) (stop func()) {
	return w.Serve(listener, serve)
}

// Visit is Authenticate.
func (w *World) Visit(ctx context.Context, conn net.Conn, use func() error) error {
	return w.Authenticate(ctx, conn, use)
}

// Miss fails the world because rank has closed while this one needs it for a call.
func (w *World) Miss(rank int, call string) *wire.Fault {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.failLocked(w.closedLocked(rank, call))
}
