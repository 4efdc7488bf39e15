package control

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/clusterenv/sdk/internal/control/socket"
	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/sys"
)

// A survivor with no edge to the leader probes it this often, or once in as many
// milliseconds as there are ranks. The news of a lost leader is flooded sooner.
const leaderProbePause = 250 * time.Millisecond

// sampleGrowth is by how much a follower widens its sample after each leader that does not answer.
const sampleGrowth = 16

// ErrNoMajority reports that too few ranks are left to go on.
var ErrNoMajority = errors.New("a smaller world needs a majority of the old one, so that a cut network cannot make two")

var errLeaderGone = errors.New("the leader is gone")

// A decision is the membership of a smaller world.
type decision struct {
	generation   uint64
	ranks, ports []int
}

func (d decision) encode() []byte {
	return wire.Encoder(nil).ID(d.generation).Ints(d.ranks).Ints(d.ports)
}

func decodeDecision(body []byte, size int) (decision, error) {
	d := wire.NewDecoder(body)
	result := decision{d.ID(), d.Ints(size), d.Ints(1 << 16)}
	if len(result.ranks) != len(result.ports) {
		return decision{}, wire.ErrMalformed
	}
	return result, d.Err()
}

// A shrinkState is what a peer has said in Shrink, and has yet to be acted on.
type shrinkState struct {
	invitation *edge  // where it awaits an acceptance
	port       int    // of its acceptance
	decision   []byte // the smaller world that it has decided on
}

func (s *shrinkState) receive(e *edge, kind wire.FrameKind, body []byte) error {
	d := wire.NewDecoder(body)
	switch kind {
	case wire.FrameInvitation:
		s.invitation = e
	case wire.FrameAcceptance:
		s.port, e.accepted = d.Port(), true
	default:
		s.decision = body
	}
	return d.Err()
}

// Shrink agrees with the other survivors on who is left, forms their world and
// passes it to build, which owns it. If more ranks are lost meanwhile it starts
// again. Afterwards this rank has left the old world, whatever the outcome.
//
// The lowest rank that is not gone leads. It invites the others, and decides
// once each has accepted or is gone. A rank accepts one leader at a time and a
// decision needs a majority, so at most one world forms.
func (w *World) Shrink(ctx context.Context, build func(*World) error) error {
	defer w.Close()
	ctx, cancel := within(ctx, w.ctx)
	defer cancel()
	for s := (shrinker{w, new(atomic.Int64)}); ; {
		child, err := w.NewChild()
		if err != nil {
			return err
		}
		agreed, err := s.agree(ctx, child.Port())
		if err != nil {
			child.Close()
			if errors.Is(err, errLeaderGone) {
				continue
			}
			return err
		}
		smaller, err := child.join(ctx, nil, agreed.generation, agreed.ranks, agreed.ports)
		if err == nil {
			err = build(smaller)
		}
		// Try again unless the trouble is this rank's own.
		fault, ok := errors.AsType[*wire.Fault](err)
		if !ok || fault.Cause != nil || ctx.Err() != nil {
			return err
		}
		if fault.Kind == wire.Unreachable { // this world may have no edge between the two, and would never see it
			_ = w.Fail(w.inherit(fault))
		}
	}
}

// A shrinker runs the rounds of agreement on the survivors of a world.
type shrinker struct {
	*World
	sampled *atomic.Int64 // the size of its last sample of would-be leaders
}

func (s shrinker) agree(ctx context.Context, port int) (agreed decision, err error) {
	s.mu.Lock()
	leader := 0
	for leader < s.Rank() && s.peerLocked(leader).gone() {
		leader++
	}
	s.mu.Unlock()
	if leader == s.Rank() {
		agreed, err = s.lead(ctx, port)
	} else {
		agreed, err = s.follow(ctx, leader, port)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.peerLocked(s.Rank()).lost:
		return agreed, fmt.Errorf("the other ranks have given up rank %d for lost: %w", s.Rank(), ErrNoMajority)
	case errors.Is(err, errLeaderGone) && !s.isMajority(s.leftLocked(0)): // no other leader can do better
		agreed.ranks = s.leftLocked(0)
	case err != nil:
		return agreed, err
	}
	if !s.isMajority(agreed.ranks) {
		return agreed, fmt.Errorf("only %d of %d are left (%s): %w", len(agreed.ranks), s.Size(), wire.FormatRanks(agreed.ranks), ErrNoMajority)
	}
	for rank := range s.Size() {
		if _, member := slices.BinarySearch(agreed.ranks, rank); !member {
			s.peerLocked(rank).lost = true
		}
	}
	return agreed, nil
}

// leftLocked returns the ranks from first on that are not known to be gone.
func (s shrinker) leftLocked(first int) (ranks []int) {
	for rank := first; rank < s.Size(); rank++ {
		if p := s.peers[rank]; p == nil || !p.gone() {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

func (s shrinker) isMajority(ranks []int) bool { return 2*len(ranks) > s.Size() }

func (s shrinker) lead(ctx context.Context, port int) (decision, error) {
	s.mu.Lock()
	awaited := s.leftLocked(s.Rank() + 1)
	s.mu.Unlock()
	s.sendToEach(slices.Clone(awaited), wire.FrameInvitation, nil)
	heardFrom := func(rank int) bool { return s.peerLocked(rank).shrink.port != 0 || s.peerLocked(rank).gone() }
	agreed := decision{generation: newID(), ports: []int{port}}
	err := s.await(ctx, func() bool {
		if awaited = slices.DeleteFunc(awaited, heardFrom); len(awaited) > 0 || s.peerLocked(s.Rank()).lost {
			return s.peerLocked(s.Rank()).lost
		}
		agreed.ranks = s.leftLocked(s.Rank())
		for _, rank := range agreed.ranks[1:] {
			state := &s.peerLocked(rank).shrink
			agreed.ports, state.port = append(agreed.ports, state.port), 0
		}
		return true
	})
	if agreed.ranks == nil {
		return agreed, s.gaveUp(err, awaited, "")
	}
	if sent := s.sendToEach(agreed.ranks[1:], wire.FrameDecision, agreed.encode()); !s.isMajority(agreed.ranks) {
		sent.Wait() // this rank is about to close
	}
	return agreed, nil
}

// sendToEach sends a frame to ranks in the background.
func (s shrinker) sendToEach(ranks []int, kind wire.FrameKind, body []byte) (sent *sync.WaitGroup) {
	return s.dialEach(ranks, func(rank int) { s.send(rank, kind, body) })
}

// dialEach calls dial for ranks in the background, for no more at a time than the budget of connections allows.
func (s shrinker) dialEach(ranks []int, dial func(rank int)) (done *sync.WaitGroup) {
	var next atomic.Int64
	done = new(sync.WaitGroup)
	for range min(len(ranks), socket.Budget()) {
		done.Go(func() {
			for i := int(next.Add(1)); i <= len(ranks) && s.ctx.Err() == nil; i = int(next.Add(1)) {
				dial(ranks[i-1])
			}
		})
	}
	s.spawn(done.Wait)
	return done
}

// send sends a frame to rank. Where no edge leads there it makes a temporary one, and keeps it until an invitation is accepted.
func (s shrinker) send(rank int, kind wire.FrameKind, body []byte) {
	s.mu.Lock()
	p := s.peerLocked(rank)
	done := p.gone() || s.sendToLocked(rank, kind, body)
	s.mu.Unlock()
	if done {
		return
	}
	g, err := s.connect(s.ctx, rank, wire.ForShrink)
	if err != nil {
		s.suspect(rank, err)
		return
	}
	e := s.addEdge(g.Conn, g.Peer, true)
	s.mu.Lock()
	s.sendLocked(e, kind, body)
	s.mu.Unlock()
	_ = s.await(s.ctx, func() bool { return kind != wire.FrameInvitation || e.accepted || p.gone() })
	s.detach(e)
	_ = s.await(s.ctx, func() bool { return !slices.Contains(p.edges, e) || p.gone() })
}

func (s shrinker) follow(ctx context.Context, leader, port int) (decision, error) {
	watching, cancel := context.WithCancel(s.ctx)
	defer cancel()
	s.spawn(func() { s.watchLeader(watching, leader) })
	var body []byte
	accepted := false
	err := s.await(ctx, func() bool {
		p := s.peerLocked(leader)
		if state := &p.shrink; !accepted && state.invitation != nil {
			s.sendLocked(state.invitation, wire.FrameAcceptance, wire.Encoder(nil).Int(port))
			accepted, state.invitation = true, nil
		}
		body, p.shrink.decision = p.shrink.decision, nil
		return body != nil || p.gone() || s.peerLocked(s.Rank()).lost
	})
	switch {
	case err != nil:
		return decision{}, s.gaveUp(err, nil, fmt.Sprint(" while ", s.Claim(leader, "had not called it, or was waiting for another rank")))
	case body == nil:
		return decision{}, errLeaderGone
	}
	return decodeDecision(body, s.Size())
}

func (s shrinker) watchLeader(ctx context.Context, leader int) {
	for ctx.Err() == nil {
		s.mu.Lock()
		watched := s.peerLocked(leader).met()
		s.mu.Unlock()
		if watched {
			return
		}
		if err := s.probe(ctx, leader); err != nil && ctx.Err() == nil {
			if !errors.Is(err, syscall.ECONNREFUSED) {
				s.probeSample(leader)
			}
			s.suspect(leader, err)
		}
		sys.Sleep(ctx, max(leaderProbePause, time.Duration(s.Size())*time.Millisecond))
	}
}

// probeSample probes some of the ranks that could lead after a silent one. More may be
// silent, with no neighbour left to tell, and would each cost the peer timeout in
// turn. Followers pick at random, so together they cover many and swamp none.
func (s shrinker) probeSample(leader int) {
	s.mu.Lock()
	ranks := slices.DeleteFunc(s.leftLocked(leader+1), func(rank int) bool { return rank >= s.Rank() })
	s.mu.Unlock()
	rand.Shuffle(len(ranks), func(i, j int) { ranks[i], ranks[j] = ranks[j], ranks[i] })
	size := min(max(s.sampled.Load(), 1)*sampleGrowth, int64(len(ranks)))
	s.sampled.Store(size)
	s.dialEach(ranks[:size], func(rank int) {
		if err := s.probe(s.ctx, rank); err != nil && s.ctx.Err() == nil {
			s.suspect(rank, err)
		}
	})
}

func (s shrinker) gaveUp(cause error, awaited []int, detail string) error {
	if !errors.Is(cause, context.DeadlineExceeded) {
		return cause
	}
	return &wire.Fault{
		Kind: wire.Missing, Ranks: awaited, JobRanks: s.jobRanksOf(awaited), Cause: cause,
		Who: s.Claim(s.Rank(), "reached its deadline in Shrink"+detail), Remedy: "every rank that is alive must call Shrink or Close",
	}
}
