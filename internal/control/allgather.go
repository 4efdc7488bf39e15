package control

import (
	"context"
	"fmt"
	"slices"

	"github.com/clusterenv/sdk/internal/control/wire"
)

// introduce connects a new mesh to its neighbours and completes its table.
func (w *World) introduce(ctx context.Context, record []byte) error {
	own := w.Member(w.Rank())
	own.Record = record
	table, err := w.AllGather(ctx, own.encode())
	if err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.table = table
	return nil
}

// AllGather returns every rank's record. Every rank must call it, and must
// Close after an error, for which ranks below it may be waiting. If ctx ends the
// world fails.
//
// The records climb the overlay's tree, and their message descends it. So a rank
// sends two messages on average, in a world of any size.
func (w *World) AllGather(ctx context.Context, record []byte) (Records, error) {
	if len(record) > maxRecord {
		return Records{}, w.Quit("cannot send its record", fmt.Errorf("%d bytes is more than %d", len(record), maxRecord))
	}
	w.gathers++
	message, err := w.gatherSubtree(ctx, record)
	if err == nil && w.Rank() != 0 {
		message, err = w.tradeWithParent(ctx, message)
	}
	if err != nil {
		return Records{}, w.Quit("gave up while the ranks were being introduced", ctx.Err())
	}
	for _, child := range slices.Backward(w.overlay.children(w.Rank())) { // the last has the most below it
		w.sendRecords(child, message)
	}
	records, err := decodeRecords(message, w.Size())
	if err != nil {
		return Records{}, w.Quit("cannot read the other ranks' records", err)
	}
	w.finishGather(message)
	w.drain(ctx) // the caller may exit now
	return records, nil
}

// gatherSubtree returns the records of this rank and those below it. No rank
// can finish without them, so any fault ends it.
func (w *World) gatherSubtree(ctx context.Context, record []byte) ([]byte, error) {
	if err := w.meetNeighbours(ctx); err != nil {
		return nil, err
	}
	ctx, cancel := within(ctx, w.failed)
	defer cancel()
	parts := [][]byte{wire.Encoder(nil).Bytes(record)}
	for _, child := range w.overlay.children(w.Rank()) {
		var part []byte
		if err := w.await(ctx, func() bool { part = w.peerLocked(child).records.take(); return part != nil }); err != nil {
			return nil, err
		}
		parts = append(parts, part)
	}
	return slices.Concat(parts...), w.verdict(ctx)
}

// tradeWithParent sends a subtree's records up, and returns all ranks'. From
// here on others may finish, and then fail the world, so a fault ends the wait
// only when the parent is gone too and no outcome has come.
func (w *World) tradeWithParent(ctx context.Context, subtree []byte) (message []byte, err error) {
	parent := w.overlay.parent(w.Rank())
	w.sendRecords(parent, subtree)
	arrived := func() bool {
		if message == nil {
			message = w.peerLocked(parent).records.take()
		}
		if message == nil {
			message = w.heardOutcomeLocked()
		}
		return message != nil
	}
	hopeful, cancel := w.withGrace(ctx)
	defer cancel()
	if err = w.await(ctx, func() bool { return arrived() || !w.hearsLocked(parent) }); err == nil {
		err = w.await(hopeful, arrived)
	}
	return message, err
}

// meetNeighbours waits until an edge leads to each neighbour. No rank can finish
// before all have, so none closes on an edge that is still being made. It outlasts
// a fault: a neighbour that found this rank gone would take it for the cause.
func (w *World) meetNeighbours(ctx context.Context) error {
	ctx, cancel := w.withGrace(ctx)
	defer cancel()
	var dials []chan struct{}
	for _, rank := range w.overlay.dialedBy(w.Rank()) {
		dials = append(dials, w.dialEdge(rank))
	}
	for _, done := range dials {
		select {
		case <-done:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	awaited := w.overlay.neighbours(w.Rank())
	return w.await(ctx, func() bool {
		awaited = slices.DeleteFunc(awaited, func(rank int) bool { return w.peerLocked(rank).met() })
		return len(awaited) == 0
	})
}

// sendRecords sends message as full frames and then a shorter one. It always
// uses a peer's first edge, which keeps them in order.
func (w *World) sendRecords(to int, message []byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	edges := w.peerLocked(to).edges
	if len(edges) == 0 {
		return // the world has failed
	}
	for at := 0; at <= len(message); at += wire.MaxFrame {
		w.sendLocked(edges[0], wire.FrameRecords, message[at:min(at+wire.MaxFrame, len(message))])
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
