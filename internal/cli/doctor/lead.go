package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/clusterenv/sdk/internal/cli/doctor/agent"
	"github.com/clusterenv/sdk/internal/cli/doctor/network"
)

const (
	// How long one direction of a link is measured, at first and for a suspect.
	firstTransfer, thoroughTransfer = 120 * time.Millisecond, 300 * time.Millisecond
	// mostStreams bounds the connections of one measurement, of which the engine has one for each rank of a host.
	mostStreams = 8
	// leastEngineRate is the speed below which the checked allreduce would take many seconds.
	leastEngineRate = 2e6
)

var errMinority = errors.New("this deputy reaches too few hosts to report for the job")

// lead examines the job and publishes the report.
func (e *examiner) lead(ctx context.Context, leader *agent.Leader) error {
	defer leader.Resign()
	tests, cancel := context.WithDeadline(ctx, e.testsBy)
	defer cancel()

	e.Progress(fmt.Sprintf("waiting for %s", count(e.info.WorldSize, "rank")))
	leader.AwaitRanks(tests)
	members, conflicts := leader.Members()
	e.Progress("comparing hosts")
	r := e.newReport(e.gatherFacts(tests, leader, members))
	if !e.mayReport(r) {
		return errMinority
	}
	r.addConflicts(conflicts)

	e.Progress("testing the network")
	tester := newTester(leader, r, members)
	result := network.Examine(tests, len(r.Hosts), tester, network.Options{MinRate: e.MinBandwidth})
	tester.findLost(tests)
	r.addNetwork(result, e.MinBandwidth, func(host int) bool { return leader.Lost(tester.first[host]) })
	if engineCanRun(result) {
		tester.tryListeners(tests, r, sectionNCCL)
		tester.tryListeners(tests, r, sectionGloo)
	}
	absent := e.absentees(tests, leader, members, tester.first)
	r.addAbsent(absent, e.info.Rank)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}

	switch {
	case tests.Err() != nil:
		r.add(Finding{Section: sectionJob, Problem: newProblem(Error, "raise --time-limit", "the tests did not finish within %v", e.limit)})
		r.skip(sectionAllReduce, "the allreduce, for lack of time")
	case absent.any() || conflicts != nil || e.detectErr != nil || e.info.Rank != 0 || r.cannotJoin || !engineCanRun(result):
		r.skip(sectionAllReduce, "the allreduce, which needs every rank and a working network")
	default:
		e.Progress("checking allreduce")
		reported, untie := leader.Tether(tests, members)
		defer untie()
		leader.Order(tests, members, agent.Join)
		return e.leadEngine(ctx, r, reported)
	}
	err := e.publish(r)
	order := agent.Pass
	if err != nil {
		order = agent.Fail
	}
	closing, cancel := context.WithDeadline(ctx, e.exitBy)
	defer cancel()
	leader.Order(closing, append(members, conflicts...), order)
	return err
}

// gatherFacts returns the facts of the members that answer, and this rank's even if ctx has ended.
func (e *examiner) gatherFacts(ctx context.Context, leader *agent.Leader, members []agent.Member) (answered []facts) {
	all, ok := make([]facts, len(members)), make([]bool, len(members))
	agent.Each(len(members), func(i int) { ok[i] = leader.FactsOf(ctx, members[i], e.factsWait(), &all[i]) })
	for i, f := range all {
		if ok[i] {
			answered = append(answered, f)
		} else if members[i].Rank == e.info.Rank {
			answered = append(answered, e.factsAt(members[i].Addr()))
		}
	}
	return answered
}

// mayReport keeps a deputy that is itself cut off from adding a second report.
// It reports if it reaches most ranks, if rank 0 is gone from a host that is up,
// or if it has no third host to ask.
func (e *examiner) mayReport(r *Report) bool {
	attempts := e.agent.Attempts()
	return e.info.Rank == 0 || 2*len(r.ranks) > e.info.WorldSize ||
		e.agent.Self().Deputy == 1 && !e.mustNameItself() && (len(attempts) < 3 || attempts[0].Err != nil && attempts[0].HostIsUp())
}

func engineCanRun(result network.Result) bool {
	return result.Everywhere == network.Good &&
		!slices.ContainsFunc(result.Faults, func(f network.Fault) bool { return f.Rate < leastEngineRate })
}

// A tester runs the tests between the first ranks of a report's hosts.
type tester struct {
	leader *agent.Leader
	first  []agent.Member
	ranks  []int // how many each host has
}

func newTester(leader *agent.Leader, r *Report, members []agent.Member) tester {
	t := tester{leader: leader}
	for _, h := range r.Hosts {
		i, _ := slices.BinarySearchFunc(members, h.Ranks[0], func(m agent.Member, rank int) int { return m.Rank - rank })
		t.first, t.ranks = append(t.first, members[i]), append(t.ranks, len(h.Ranks))
	}
	return t
}

func (tester) Round(n int, test func(i int)) { agent.Each(n, test) }

func (t tester) Paths(ctx context.Context, from int, to []int) []network.State {
	targets := make([]agent.Member, len(to))
	for i, host := range to {
		targets[i] = t.first[host]
	}
	return t.leader.Paths(ctx, t.first[from], targets)
}

func (t tester) Speed(ctx context.Context, from, to int, thorough bool) (network.Speed, bool) {
	if t.leader.Lost(t.first[to]) {
		return network.Speed{}, false
	}
	duration := firstTransfer
	if thorough {
		duration = thoroughTransfer
	}
	// Every pair has as many streams, or their speeds could not be compared.
	return t.leader.Speed(ctx, t.first[from], t.first[to], min(slices.Min(t.ranks), mostStreams), duration)
}

// findLost pings every host if one is lost. The tests leave out the partner of a
// lost host, so they do not show whether this one is cut off from all.
func (t tester) findLost(ctx context.Context) {
	if slices.ContainsFunc(t.first, t.leader.Lost) {
		agent.Each(len(t.first), func(i int) { t.leader.Ping(ctx, t.first[i]) })
	}
}

// tryListeners tries the paths again, to the addresses at which a framework would
// listen, unless those are the engine's.
func (t tester) tryListeners(ctx context.Context, r *Report, framework string) {
	var odd *listener
	t.first = slices.Clone(t.first)
	for host, h := range r.Hosts {
		l, ok := h.listenerOf(framework)
		if !ok {
			return // it has a finding already
		}
		if l.Addr != t.first[host].Addr() {
			odd = &l
		}
		t.first[host] = t.first[host].At(l.Addr)
	}
	if odd != nil {
		r.addListenerFaults(*odd, network.Examine(ctx, len(r.Hosts), t, network.Options{PathsOnly: true}))
	}
}
