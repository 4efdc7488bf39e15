package control

import (
	"context"
	"net"
	"slices"
)

// A Seat is a rank's place in a world that is yet to be formed from this one.
type Seat struct {
	parent   *Mesh
	listener net.Listener
}

// NewSeat starts to listen for the ranks of a new world.
func (m *Mesh) NewSeat() (*Seat, error) {
	listener, err := m.binder.listen()
	return &Seat{m, listener}, err
}

// Port returns where the seat listens.
func (s *Seat) Port() int { return portOf(s.listener) }

// Close gives up a seat that was not taken.
func (s *Seat) Close() { s.listener.Close() }

// Take forms the new world, which shares nothing with its parent. Its members
// are the parent's ranks in the order given, with their seats at ports. The
// generation must be the same on all of them, and new.
func (s *Seat) Take(ctx context.Context, generation uint64, ranks, ports []int) (*Mesh, error) {
	parent, hello := s.parent, s.parent.hello
	hello.Generation, hello.Rank, hello.Size = generation, slices.Index(ranks, parent.Rank()), len(ranks)
	table := collectRecords(len(ranks), func(rank int) []byte {
		member := parent.Member(ranks[rank])
		member.port = ports[rank]
		return member.encode()
	})
	m := newMesh(hello, parent.proof, parent.settings, parent.binder, s.listener, table)
	if _, err := m.AllGather(ctx, nil); err != nil {
		_ = m.Settle()
		m.Close()
		return nil, err
	}
	return m, nil
}
