package control

import (
	"context"
	"fmt"
	"slices"

	"github.com/clusterenv/sdk/internal/control/wire"
)

// introduce connects a new mesh to its neighbours and completes its table.
func (m *Mesh) introduce(ctx context.Context, record []byte) error {
	own := m.Member(m.Rank())
	own.Record = record
	table, err := m.AllGather(ctx, own.encode())
	if err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.table = table
	return nil
}

// AllGather returns every rank's record. Every rank must call it, and must
// Close after an error, for which ranks below it may be waiting. If ctx ends the
// world fails.
//
// The records climb the overlay's tree, and their message descends it. So a rank
// sends two messages on average, in a world of any size.
func (m *Mesh) AllGather(ctx context.Context, record []byte) (Records, error) {
	if len(record) > maxRecord {
		return Records{}, m.Quit("cannot send its record", fmt.Errorf("%d bytes is more than %d", len(record), maxRecord))
	}
	m.gathers++
	message, err := m.gatherSubtree(ctx, record)
	if err == nil && m.Rank() != 0 {
		message, err = m.tradeWithParent(ctx, message)
	}
	if err != nil {
		return Records{}, m.Quit("gave up while the ranks were being introduced", ctx.Err())
	}
	for _, child := range slices.Backward(m.overlay.children(m.Rank())) { // the last has the most below it
		m.sendRecords(child, message)
	}
	records, err := decodeRecords(message, m.Size())
	if err != nil {
		return Records{}, m.Quit("cannot read the other ranks' records", err)
	}
	m.finishGather(message)
	m.drain(ctx) // the caller may exit now
	return records, nil
}

// gatherSubtree returns the records of this rank and those below it. No rank
// can finish without them, so any fault ends it.
func (m *Mesh) gatherSubtree(ctx context.Context, record []byte) ([]byte, error) {
	if err := m.meetNeighbours(ctx); err != nil {
		return nil, err
	}
	ctx, cancel := within(ctx, m.failed)
	defer cancel()
	parts := [][]byte{wire.Encoder(nil).Bytes(record)}
	for _, child := range m.overlay.children(m.Rank()) {
		var part []byte
		if err := m.await(ctx, func() bool { part = m.peerLocked(child).records.take(); return part != nil }); err != nil {
			return nil, err
		}
		parts = append(parts, part)
	}
	return slices.Concat(parts...), m.verdict(ctx)
}

// tradeWithParent sends a subtree's records up, and returns all ranks'. From
// here on others may finish, and then fail the world, so a fault ends the wait
// only when the parent is gone too and no outcome has come.
func (m *Mesh) tradeWithParent(ctx context.Context, subtree []byte) (message []byte, err error) {
	parent := m.overlay.parent(m.Rank())
	m.sendRecords(parent, subtree)
	arrived := func() bool {
		if message == nil {
			message = m.peerLocked(parent).records.take()
		}
		if message == nil {
			message = m.heardOutcomeLocked()
		}
		return message != nil
	}
	hopeful, cancel := m.withGrace(ctx)
	defer cancel()
	if err = m.await(ctx, func() bool { return arrived() || !m.hearsLocked(parent) }); err == nil {
		err = m.await(hopeful, arrived)
	}
	return message, err
}

// meetNeighbours waits until an edge leads to each neighbour. No rank can finish
// before all have, so none closes on an edge that is still being made. It outlasts
// a fault: a neighbour that found this rank gone would take it for the cause.
func (m *Mesh) meetNeighbours(ctx context.Context) error {
	ctx, cancel := m.withGrace(ctx)
	defer cancel()
	var dials []chan struct{}
	for _, rank := range m.overlay.dialedBy(m.Rank()) {
		dials = append(dials, m.dialEdge(rank))
	}
	for _, done := range dials {
		select {
		case <-done:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	awaited := m.overlay.neighbours(m.Rank())
	return m.await(ctx, func() bool {
		awaited = slices.DeleteFunc(awaited, func(rank int) bool { return m.peerLocked(rank).met() })
		return len(awaited) == 0
	})
}

// sendRecords sends message as full frames and then a shorter one. It always
// uses a peer's first edge, which keeps them in order.
func (m *Mesh) sendRecords(to int, message []byte) {
	m.mu.Lock()
	defer m.mu.Unlock()
	edges := m.peerLocked(to).edges
	if len(edges) == 0 {
		return // the world has failed
	}
	for at := 0; at <= len(message); at += wire.MaxFrame {
		m.sendLocked(edges[0], wire.FrameRecords, message[at:min(at+wire.MaxFrame, len(message))])
	}
}

// An inbox holds the one message of an all-gather that a peer can have under way.
type inbox struct {
	message []byte
	whole   bool
}

func (in *inbox) add(frame []byte, size int) error {
	if in.whole || len(in.message)+len(frame) > maxMessage(size) {
		return wire.ErrMalformed
	}
	if in.whole = len(frame) < wire.MaxFrame; in.message == nil {
		in.message = frame
	} else {
		in.message = append(in.message, frame...)
	}
	return nil
}

// take empties the inbox and returns its message, or returns nil if that is not whole.
func (in *inbox) take() (message []byte) {
	if in.whole {
		message, *in = in.message, inbox{}
	}
	return message
}
