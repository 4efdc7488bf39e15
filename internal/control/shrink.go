package control

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/clusterenv/sdk/internal/control/wire"
)

// ErrNoMajority reports that too few ranks are left to go on.
var ErrNoMajority = errors.New("a smaller world needs a majority of the old one, so that a cut network cannot make two")

var errLeaderGone = errors.New("the leader is gone")

// A decision is the membership of a smaller world.
type decision struct {
	generation   uint64
	ranks, ports []int
}

func (d decision) encode() []byte {
	e := wire.Encoder(nil).Uint(d.generation)
	for i, rank := range d.ranks {
		e = e.Int(rank).Int(d.ports[i])
	}
	return e
}

func decodeDecision(body []byte, size int) (decision, error) {
	d := wire.NewDecoder(body)
	result := decision{generation: d.Uint()}
	for d.More() {
		result.ranks, result.ports = append(result.ranks, d.Below(size)), append(result.ports, d.Port())
	}
	return result, d.Err()
}

// Shrink agrees with the other survivors on who is left, forms their world and
// passes it to build, which owns it. If more ranks are lost meanwhile it starts
// again. Afterwards this rank has left the old world, whatever the outcome.
//
// The lowest rank that is not gone leads. Every other survivor petitions it,
// and it decides once each rank has petitioned or is gone. A rank petitions one
// leader at a time and a decision needs a majority, so at most one world forms.
func (w *World) Shrink(ctx context.Context, build func(*World) error) error {
	defer w.Close()
	ctx, cancel := within(ctx, w.ctx)
	defer cancel()
	for {
		seat, err := w.NewChild()
		if err != nil {
			return err
		}
		agreed, err := w.agree(ctx, seat.Port())
		if err != nil {
			seat.Close()
			if errors.Is(err, errLeaderGone) {
				continue
			}
			return err
		}
		child, err := seat.join(ctx, nil, agreed.generation, agreed.ranks, agreed.ports)
		if err == nil {
			err = build(child)
		}
		// Try again unless the trouble is this rank's own.
		if fault, ok := errors.AsType[*wire.Fault](err); !ok || fault.Cause != nil || ctx.Err() != nil {
			return err
		}
	}
}

func (w *World) agree(ctx context.Context, port int) (agreed decision, err error) {
	w.mu.Lock()
	leader := 0
	for leader < w.Rank() && w.peerLocked(leader).gone() {
		leader++
	}
	w.mu.Unlock()
	if leader == w.Rank() {
		agreed, err = w.lead(ctx, port)
	} else {
		agreed, err = w.follow(ctx, leader, port)
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	if w.peerLocked(w.Rank()).lost {
		return agreed, fmt.Errorf("the other ranks have given up rank %d for lost: %w", w.Rank(), ErrNoMajority)
	}
	if err != nil {
		return agreed, err
	}
	if 2*len(agreed.ranks) <= w.Size() || !slices.Contains(agreed.ranks, w.Rank()) {
		return agreed, fmt.Errorf("only %d of %d are left (%s): %w", len(agreed.ranks), w.Size(), wire.FormatRanks(agreed.ranks), ErrNoMajority)
	}
	for rank := range w.Size() {
		if _, member := slices.BinarySearch(agreed.ranks, rank); !member {
			w.peerLocked(rank).lost = true
		}
	}
	return agreed, nil
}

func (w *World) lead(ctx context.Context, port int) (decision, error) {
	var awaited []int
	for rank := w.Rank() + 1; rank < w.Size(); rank++ {
		awaited = append(awaited, rank)
		w.dialEdge(rank)
	}
	err := w.await(ctx, func() bool {
		awaited = slices.DeleteFunc(awaited, func(rank int) bool {
			p := w.peerLocked(rank)
			return p.petition != 0 || p.gone()
		})
		return len(awaited) == 0 || w.peerLocked(w.Rank()).lost
	})
	if err != nil {
		return decision{}, w.gaveUp(err, awaited, "")
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	agreed := decision{newGeneration(), []int{w.Rank()}, []int{port}}
	if w.peerLocked(w.Rank()).lost {
		return agreed, nil
	}
	for rank := w.Rank() + 1; rank < w.Size(); rank++ {
		if p := w.peers[rank]; !p.gone() {
			agreed.ranks, agreed.ports = append(agreed.ranks, rank), append(agreed.ports, p.petition)
			p.petition = 0
		}
	}
	body := agreed.encode()
	for _, rank := range agreed.ranks[1:] {
		if edges := w.peers[rank].edges; len(edges) > 0 {
			w.sendLocked(edges[0], wire.FrameDecision, body)
		}
	}
	return agreed, nil
}

func (w *World) follow(ctx context.Context, leader, port int) (decision, error) {
	w.dialEdge(leader)
	var body []byte
	petitioned := false
	err := w.await(ctx, func() bool {
		p := w.peerLocked(leader)
		if !petitioned && len(p.edges) > 0 {
			w.sendLocked(p.edges[0], wire.FramePetition, wire.Encoder(nil).Int(port))
			petitioned = true
		}
		body, p.decision = p.decision, nil
		return body != nil || p.gone() || w.peerLocked(w.Rank()).lost
	})
	switch {
	case err != nil:
		return decision{}, w.gaveUp(err, nil, fmt.Sprintf(" while %v", w.Claim(leader, "had not called it, or was waiting for another rank")))
	case body == nil:
		return decision{}, errLeaderGone
	}
	return decodeDecision(body, w.Size())
}

func (w *World) gaveUp(cause error, awaited []int, detail string) error {
	if !errors.Is(cause, context.DeadlineExceeded) {
		return cause
	}
	return &wire.Fault{
		Kind: wire.Missing, Ranks: awaited, Who: w.Claim(w.Rank(), "reached its deadline in Shrink"+detail), Cause: cause,
		Remedy: "every rank that is alive must call Shrink or Close",
	}
}
