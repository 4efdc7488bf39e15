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
func (m *Mesh) Shrink(ctx context.Context, build func(*Mesh) error) error {
	defer m.Close()
	ctx, cancel := within(ctx, m.ctx)
	defer cancel()
	for {
		seat, err := m.NewSeat()
		if err != nil {
			return err
		}
		agreed, err := m.agree(ctx, seat.Port())
		if err != nil {
			seat.Close()
			if errors.Is(err, errLeaderGone) {
				continue
			}
			return err
		}
		child, err := seat.Take(ctx, agreed.generation, agreed.ranks, agreed.ports)
		if err == nil {
			err = build(child)
		}
		// Try again unless the trouble is this rank's own.
		if fault, ok := errors.AsType[*wire.Fault](err); !ok || fault.Cause != nil || ctx.Err() != nil {
			return err
		}
	}
}

func (m *Mesh) agree(ctx context.Context, port int) (agreed decision, err error) {
	m.mu.Lock()
	leader := 0
	for leader < m.Rank() && m.peerLocked(leader).gone() {
		leader++
	}
	m.mu.Unlock()
	if leader == m.Rank() {
		agreed, err = m.lead(ctx, port)
	} else {
		agreed, err = m.follow(ctx, leader, port)
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	if m.peerLocked(m.Rank()).lost {
		return agreed, fmt.Errorf("the other ranks have given up rank %d for lost: %w", m.Rank(), ErrNoMajority)
	}
	if err != nil {
		return agreed, err
	}
	if 2*len(agreed.ranks) <= m.Size() || !slices.Contains(agreed.ranks, m.Rank()) {
		return agreed, fmt.Errorf("only %d of %d are left (%s): %w", len(agreed.ranks), m.Size(), wire.FormatRanks(agreed.ranks), ErrNoMajority)
	}
	for rank := range m.Size() {
		if _, member := slices.BinarySearch(agreed.ranks, rank); !member {
			m.peerLocked(rank).lost = true
		}
	}
	return agreed, nil
}

func (m *Mesh) lead(ctx context.Context, port int) (decision, error) {
	var awaited []int
	for rank := m.Rank() + 1; rank < m.Size(); rank++ {
		awaited = append(awaited, rank)
		m.dialEdge(rank)
	}
	err := m.await(ctx, func() bool {
		awaited = slices.DeleteFunc(awaited, func(rank int) bool {
			p := m.peerLocked(rank)
			return p.petition != 0 || p.gone()
		})
		return len(awaited) == 0 || m.peerLocked(m.Rank()).lost
	})
	if err != nil {
		return decision{}, m.gaveUp(err, awaited, "")
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	agreed := decision{newGeneration(), []int{m.Rank()}, []int{port}}
	if m.peerLocked(m.Rank()).lost {
		return agreed, nil
	}
	for rank := m.Rank() + 1; rank < m.Size(); rank++ {
		if p := m.peers[rank]; !p.gone() {
			agreed.ranks, agreed.ports = append(agreed.ranks, rank), append(agreed.ports, p.petition)
			p.petition = 0
		}
	}
	body := agreed.encode()
	for _, rank := range agreed.ranks[1:] {
		if edges := m.peers[rank].edges; len(edges) > 0 {
			m.sendLocked(edges[0], wire.FrameDecision, body)
		}
	}
	return agreed, nil
}

func (m *Mesh) follow(ctx context.Context, leader, port int) (decision, error) {
	m.dialEdge(leader)
	var body []byte
	petitioned := false
	err := m.await(ctx, func() bool {
		p := m.peerLocked(leader)
		if !petitioned && len(p.edges) > 0 {
			m.sendLocked(p.edges[0], wire.FramePetition, wire.Encoder(nil).Int(port))
			petitioned = true
		}
		body, p.decision = p.decision, nil
		return body != nil || p.gone() || m.peerLocked(m.Rank()).lost
	})
	switch {
	case err != nil:
		return decision{}, m.gaveUp(err, nil, fmt.Sprintf(" while %v", m.Claim(leader, "had not called it, or was waiting for another rank")))
	case body == nil:
		return decision{}, errLeaderGone
	}
	return decodeDecision(body, m.Size())
}

func (m *Mesh) gaveUp(cause error, awaited []int, detail string) error {
	if !errors.Is(cause, context.DeadlineExceeded) {
		return cause
	}
	return &wire.Fault{
		Kind: wire.Missing, Ranks: awaited, Who: claimOf(m.hello, "reached its deadline in Shrink"+detail), Cause: cause,
		Remedy: "every rank that is alive must call Shrink or Close",
	}
}
