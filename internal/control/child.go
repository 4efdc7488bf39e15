package control

import (
	"context"
	"net"
	"slices"

	"github.com/clusterenv/sdk/internal/control/socket"
)

// A Child is this rank's part in a world that is yet to be formed from some ranks of another.
type Child struct {
	source   *World
	listener net.Listener
}

// NewChild starts to listen for the ranks of a new world.
func (w *World) NewChild() (*Child, error) {
	listener, err := w.ports.Listen()
	return &Child{w, listener}, err
}

// Port returns where the child listens.
func (c *Child) Port() int { return socket.PortOf(c.listener) }

// Close gives up a child that has not joined.
func (c *Child) Close() { c.listener.Close() }

// Join forms the new world, which has its own connections, and fails when its
// parent does. Its members are the parent's ranks in the order given, listening
// at ports. The generation must be the same on all of them, and new.
func (c *Child) Join(ctx context.Context, generation uint64, ranks, ports []int) (*World, error) {
	return c.join(ctx, c.source, generation, ranks, ports)
}

// join is Join for a world that fails with parent, which may be nil.
func (c *Child) join(ctx context.Context, parent *World, generation uint64, ranks, ports []int) (*World, error) {
	source, id := c.source, c.source.identity
	id.hello.Generation, id.hello.Rank, id.hello.Size = generation, slices.Index(ranks, source.Rank()), len(ranks)
	w := newWorld(id, lineage{source.family, parent, source.jobRanksOf(ranks)})
	w.complete(collectRecords(len(ranks), func(rank int) []byte {
		member := source.Member(ranks[rank])
		member.port = ports[rank]
		return member.encode()
	}))
	if failed := w.failedAncestor(); failed != nil {
		w.failWith(failed)
	}
	w.start(c.listener)
	w.connectOverlay(ctx, w.overlay.dialedBy(w.Rank()), func() {})
	if _, err := w.AllGather(ctx, nil); err != nil {
		defer w.Close()
		return nil, w.Settle()
	}
	return w, nil
}
