package agent

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/clusterenv/sdk/internal/cli/doctor/network"
	"github.com/clusterenv/sdk/internal/control/socket"
	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/sys"
)

const (
	checkInPoll = 5 * time.Millisecond
	remindEvery = 10 * time.Second
	directly    = -1
)

// A Leader makes requests of the other ranks. It may be used concurrently.
type Leader struct {
	*Agent
	ctx  context.Context // ends at Resign
	stop context.CancelFunc

	mu      sync.Mutex
	helpers map[int]Member // the deputies and registries, by rank
	routes  map[int]int    // the helper by which a rank is reached, if not directly
	lost    map[int]bool
}

// Lead makes the agent a leader.
func (a *Agent) Lead() *Leader {
	l := &Leader{Agent: a, helpers: map[int]Member{}, routes: map[int]int{}, lost: map[int]bool{}}
	l.ctx, l.stop = context.WithCancel(a.ctx)
	return l
}

// Resign ends the leader's contact with the deputies.
func (l *Leader) Resign() { l.stop() }

// RankZeroAnswers reports whether rank 0 is alive after all. A deputy then waits for it anew.
func (l *Leader) RankZeroAnswers(ctx context.Context) bool {
	members, _ := l.Members()
	if members[0].Rank != 0 {
		return false
	}
	answered := l.Ping(ctx, members[0])
	if answered {
		l.hear()
		l.Resign()
	}
	return answered
}

// AwaitRanks returns when every rank has checked in, or the time for that is over.
func (l *Leader) AwaitRanks(ctx context.Context) {
	defer l.endCheckIn()
	// A deputy that takes over needs a moment to hear from the other.
	deadline := time.Now().Add(max(time.Until(l.CheckInBy), l.Timeout/2))
	for seen, reminded := 0, time.Now(); ; {
		l.Agent.mu.Lock()
		fresh, present := l.roster.since(seen), len(l.roster.holder)
		for _, i := range l.roster.index { // an entry may be marked after it was added
			if m := l.roster.members[i]; m.Registry && i < seen {
				fresh = append(fresh, m)
			}
		}
		seen = len(l.roster.members)
		l.Agent.mu.Unlock()
		for _, m := range fresh {
			l.enlist(m)
		}
		if present == l.self.Size || time.Now().After(deadline) || !sys.Sleep(ctx, checkInPoll+time.Duration(seen)*10*time.Microsecond) {
			return
		}
		if time.Since(reminded) > remindEvery {
			reminded = time.Now()
			l.Settings.Log.Warn("waiting for ranks to check in", "missing", wire.FormatRanks(l.Missing()), "size", l.self.Size)
		}
	}
}

// Missing returns the ranks that are not known to have checked in.
func (a *Agent) Missing() (ranks []int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for rank := range a.self.Size {
		if _, present := a.roster.holder[rank]; !present {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

// enlist keeps in contact with m if it is a deputy or a registry. Each learns
// the other's members, and a deputy that the leader is alive.
func (l *Leader) enlist(m Member) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, known := l.helpers[m.Rank]; known || m.Deputy == 0 && !m.Registry || m.Rank == l.self.Rank || m.Size != l.self.Size {
		return
	}
	l.helpers[m.Rank] = m
	l.running.Go(func() {
		sent, received := 0, 0
		for pause := firstRetry; ; pause = min(2*pause, l.Timeout/4) {
			news := l.exchangeMembers(nil, sent)
			if r, err := l.request(l.ctx, m, request{Op: opSync, Members: news, Since: received, Wait: l.Timeout}); err == nil {
				sent, received = sent+len(news), received+len(r.Members)
				l.exchangeMembers(r.Members, wire.MaxRanks)
			}
			if !sys.Sleep(l.ctx, pause) {
				return
			}
		}
	})
}

// request asks m by the route that last worked, and if that fails by any other.
func (l *Leader) request(ctx context.Context, m Member, req request) (reply, error) {
	if m.Rank == l.self.Rank {
		answered := make(chan reply, 1)
		go func() { answered <- l.answer(req, nil) }()
		select {
		case r := <-answered:
			return r, nil
		case <-ctx.Done():
			return reply{}, context.Cause(ctx)
		}
	}
	r, err := l.sendBy(ctx, l.routeTo(m), m, req)
	if err != nil && l.findRoute(ctx, m) {
		return l.sendBy(ctx, l.routeTo(m), m, req)
	}
	return r, err
}

func (l *Leader) routeTo(m Member) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	if route, ok := l.routes[m.Rank]; ok {
		return route
	}
	return directly
}

func (l *Leader) sendBy(ctx context.Context, route int, m Member, req request) (reply, error) {
	if route == directly {
		return l.send(ctx, m, req)
	}
	l.mu.Lock()
	helper := l.helpers[route]
	l.mu.Unlock()
	return l.send(ctx, helper, request{Op: opForward, Members: []Member{m}, Forward: &req, Wait: req.Wait + l.Timeout})
}

// findRoute reports whether m answers directly or through a helper, and keeps the route that answers first.
func (l *Leader) findRoute(ctx context.Context, m Member) bool {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	l.mu.Lock()
	routes := slices.DeleteFunc(append(slices.Collect(maps.Keys(l.helpers)), directly), func(route int) bool { return route == m.Rank })
	l.mu.Unlock()
	type attempt struct {
		route int
		err   error
	}
	attempts := make(chan attempt, len(routes))
	for _, route := range routes {
		go func() {
			_, err := l.sendBy(ctx, route, m, request{Op: opPing, Wait: l.Timeout})
			attempts <- attempt{route, err}
		}()
	}
	for range routes {
		if a := <-attempts; a.err == nil {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.routes[m.Rank] = a.route
			return true
		}
	}
	return false
}

// ask is request for a rank that, once it has failed to answer, is lost and is not asked again.
func (l *Leader) ask(ctx context.Context, m Member, req request) (reply, bool) {
	if l.Lost(m) {
		return reply{}, false
	}
	r, err := l.request(ctx, m, req)
	if err != nil && ctx.Err() == nil {
		l.Settings.Log.Debug("a rank did not answer", "rank", m.Rank, "request", req.Op, "reason", err)
		l.mu.Lock()
		defer l.mu.Unlock()
		l.lost[m.Rank] = true
	}
	return r, err == nil
}

// Lost reports whether m has stopped answering.
func (l *Leader) Lost(m Member) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lost[m.Rank]
}

// Each calls f for each of n indexes, as many at once as the descriptors allow.
func Each(n int, f func(i int)) {
	var calls errgroup.Group
	calls.SetLimit(socket.Budget())
	for i := range n {
		calls.Go(func() error { f(i); return nil })
	}
	_ = calls.Wait()
}

// Ping reports whether m answers.
func (l *Leader) Ping(ctx context.Context, m Member) bool {
	_, answered := l.ask(ctx, m, request{Op: opPing, Wait: l.Timeout})
	return answered
}

// FactsOf decodes m's facts into v. wait is how long m may need to collect them.
func (l *Leader) FactsOf(ctx context.Context, m Member, wait time.Duration, v any) bool {
	r, ok := l.ask(ctx, m, request{Op: opFacts, Addr: m.Addr(), Wait: wait + 2*l.Timeout})
	return ok && json.Unmarshal(r.Facts, v) == nil
}

// Paths has from try the path to each of to. It returns nil if from does not answer.
func (l *Leader) Paths(ctx context.Context, from Member, to []Member) []network.State {
	brief := make([]Member, len(to)) // among 1,000 hosts the leader sends half a million
	for i, m := range to {
		brief[i] = Member{Rank: m.Rank, Port: m.Port, Offered: m.dataAddrs()}
	}
	batches := time.Duration(1 + len(to)/socket.Budget())
	r, ok := l.ask(ctx, from, request{Op: opPaths, Members: brief, Wait: (batches*pathSteps + 1) * l.Timeout})
	if !ok || len(r.Paths) != len(to) {
		return nil
	}
	return r.Paths
}

// Speed has from send to another rank for d, on that many connections.
func (l *Leader) Speed(ctx context.Context, from, to Member, streams int, d time.Duration) (network.Speed, bool) {
	r, ok := l.ask(ctx, from, request{Op: opSpeed, Members: []Member{to}, Streams: streams, Duration: d, Wait: d + 4*l.Timeout})
	l.Settings.Log.Debug("measured a link", "from", from.Host, "to", to.Host, "rate", r.Speed.Rate, "ceiling", r.Speed.Ceiling)
	return r.Speed, ok
}

// Order gives the members an order. A rank closes its agent on it, so those that
// are reached through others go first.
func (l *Leader) Order(ctx context.Context, members []Member, order Order) {
	for _, direct := range []bool{false, true} {
		due := slices.DeleteFunc(slices.Clone(members), func(m Member) bool {
			return m.Rank == l.self.Rank || (l.routeTo(m) == directly) != direct
		})
		Each(len(due), func(i int) {
			req := request{Op: opOrder, Order: order, Wait: l.Timeout}
			if order == Join && due[i].Deputy == 1 { // it may have to report, and the last sync may be old
				req.Members = members
			}
			l.ask(ctx, due[i], req)
		})
	}
}
