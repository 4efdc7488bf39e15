package control

import (
	"context"
	"fmt"
	"slices"

	"github.com/clusterenv/sdk/internal/control/wire"
)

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
	g := &w.gather
	g.begun++
	message, err := g.collectSubtree(ctx, record)
	if err == nil && w.Rank() != 0 {
		message, err = g.tradeWithParent(ctx, message)
	}
	if err != nil {
		return Records{}, w.Quit("gave up while the world was forming", ctx.Err())
	}
	for _, child := range slices.Backward(w.overlay.children(w.Rank())) { // the last has the most below it
		g.send(child, message)
	}
	records, err := decodeRecords(message, w.Size())
	if err != nil {
		return Records{}, w.Quit("cannot read the other ranks' records", err)
	}
	g.finish(message)
	w.drain(ctx) // the caller may exit now
	return records, nil
}

// connectOverlay dials some ranks, calls dialed, and waits until an edge leads to
// each neighbour. It must precede the first all-gather, which therefore ends on no
// rank before all edges are made, so none closes on one that is in the making. It
// outlasts a fault: a neighbour that found this rank gone would take it for the cause.
func (w *World) connectOverlay(ctx context.Context, ranks []int, dialed func()) {
	ctx, cancel := w.withGrace(ctx)
	defer cancel()
	var dials []chan struct{}
	for _, rank := range ranks {
		dials = append(dials, w.dialEdge(rank))
	}
	for _, done := range dials {
		select {
		case <-done:
		case <-ctx.Done():
			return
		}
	}
	dialed()
	awaited := w.overlay.neighbours(w.Rank())
	_ = w.await(ctx, func() bool {
		awaited = slices.DeleteFunc(awaited, func(rank int) bool { return w.peerLocked(rank).met() })
		return len(awaited) == 0
	})
}

// maxOutcome bounds the records of an outcome, beyond two bytes for each rank,
// which is all that the all-gather that ends Shrink has.
const maxOutcome = 16 << 10

// An outcome is the result of the latest all-gather that any rank is known to
// have finished. A rank that dies in the middle of one lets some finish and
// leaves those below it waiting. So the outcome is flooded with the fault, and the
// survivors of Shrink go on to the new world together. Should it fail to reach
// some, the need for a majority still lets only one side go on.
type outcome struct {
	number  uint64 // of the all-gather, from 1
	message []byte // its Records
}

func (o outcome) encode() []byte { return wire.Encoder(nil).Uint(o.number).Bytes(o.message) }

// A gatherer runs a world's all-gathers, one at a time.
type gatherer struct {
	w       *World
	begun   uint64 // it belongs to the caller of AllGather
	outcome outcome
}

// collectSubtree returns the records of this rank and those below it. No rank
// can finish without them, so any fault ends it.
func (g *gatherer) collectSubtree(ctx context.Context, record []byte) ([]byte, error) {
	w, parts := g.w, [][]byte{wire.Encoder(nil).Bytes(record)}
	for _, child := range w.overlay.children(w.Rank()) {
		var part []byte
		_ = w.await(ctx, func() bool {
			part = w.peerLocked(child).records.take()
			return part != nil || w.Fault() != nil
		})
		parts = append(parts, part)
	}
	return slices.Concat(parts...), w.verdict(ctx)
}

// tradeWithParent sends a subtree's records up, and returns all ranks'. From
// here on others may finish, and then fail the world, so a fault ends the wait
// only when the parent is gone too and no outcome has come.
func (g *gatherer) tradeWithParent(ctx context.Context, subtree []byte) (message []byte, err error) {
	w := g.w
	parent := w.overlay.parent(w.Rank())
	g.send(parent, subtree)
	arrived := func() bool {
		if message == nil {
			message = w.peerLocked(parent).records.take()
		}
		// Only a failed world may use an outcome: it makes no other
		// all-gather, which could take the parent's late message for its own.
		if message == nil && g.outcome.number == g.begun && w.Fault() != nil {
			message = g.outcome.message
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

// send sends message as full frames and then a shorter one.
func (g *gatherer) send(to int, message []byte) {
	g.w.mu.Lock()
	defer g.w.mu.Unlock()
	for at := 0; at <= len(message); at += wire.MaxFrame {
		g.w.sendToLocked(to, wire.FrameRecords, message[at:min(at+wire.MaxFrame, len(message))]) // with no edge, the world has failed
	}
}

// finish records the result of this rank's all-gather.
func (g *gatherer) finish(message []byte) {
	if len(message) <= maxOutcome+2*g.w.Size() {
		g.w.mu.Lock()
		defer g.w.mu.Unlock()
		g.learnLocked(outcome{g.begun, message})
	}
}

func (g *gatherer) receiveOutcomeLocked(body []byte) error {
	d := wire.NewDecoder(body)
	if o := (outcome{d.Uint(), d.Bytes()}); d.Err() == nil {
		g.learnLocked(o)
	}
	return d.Err()
}

func (g *gatherer) learnLocked(o outcome) {
	if o.number > g.outcome.number {
		g.outcome = o
		g.spreadOutcomeLocked()
	}
}

func (g *gatherer) spreadOutcomeLocked() {
	if g.outcome.number > 0 && g.w.Fault() != nil {
		g.w.broadcastLocked(wire.FrameOutcome, g.outcome.encode())
	}
}
