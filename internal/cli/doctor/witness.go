package doctor

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/internal/cli/doctor/agent"
	"github.com/clusterenv/sdk/internal/sys"
)

const (
	// probedHosts is how many hosts a rank tries before it counts its own as cut off.
	probedHosts = 8
	// leastProbe is the time below which a host's silence shows nothing.
	leastProbe = 100 * time.Millisecond
	// watchInterval is how often a witness looks for a failure that no call has met.
	watchInterval = 50 * time.Millisecond
)

// A witness is rank 0 or the first deputy, which judge a failure of the engine. The
// engine's error alone will not do: a host that is cut off finds its peers lost.
type witness struct {
	self    agent.Member
	members []agent.Member // all ranks, in order
	// These report whether any other host answers, and whether rank 0's does. Each keeps its first result.
	reachesOthers, reachesFirst func() bool
}

// newWitness takes a function that reports whether the host of any of some ranks answers.
func newWitness(self agent.Member, members []agent.Member, reaches func([]agent.Member) bool) *witness {
	w := &witness{self: self, members: members}
	w.reachesOthers = sync.OnceValue(func() bool { others := w.otherHosts(); return others == nil || reaches(others) })
	w.reachesFirst = sync.OnceValue(func() bool { return hostKeyOf(self) == hostKeyOf(members[0]) || reaches(members[:1]) })
	return w
}

// A verdict says where a failure of the engine lies.
type verdict struct {
	ranks []int
	// cut says why the hosts of ranks are at fault, if they are out of reach.
	cut string
	// deputyReports is set if rank 0 may be unable to report.
	deputyReports bool
}

// witness returns nil if this rank is none.
func (e *examiner) witness(ctx context.Context) *witness {
	if e.info.Rank != 0 && e.agent.Self().Deputy != 1 {
		return nil
	}
	members, _ := e.agent.Members()
	return newWitness(e.agent.Self(), members, func(ranks []agent.Member) bool {
		wait := e.witnessWait()
		ctx, cancel := context.WithTimeout(ctx, wait)
		defer cancel()
		return wait < leastProbe || agent.AnyHostIsUp(ctx, ranks)
	})
}

// watch tries the other hosts as soon as failure returns an error. A check may be stuck in
// a C library until the other ranks have exited, and a finished pod's address answers no more.
func (w *witness) watch(ctx context.Context, failure func() error) {
	for failure() == nil {
		if !sys.Sleep(ctx, watchInterval) {
			return
		}
	}
	if w.reachesOthers() {
		w.reachesFirst()
	}
}

func (w *witness) judge(err error) verdict {
	switch others := w.otherHosts(); {
	case w.reachesOthers():
	case len(others) == 1:
		return verdict{[]int{w.self.Rank, others[0].Rank}, w.self.Host + " and " + others[0].Host + " cannot reach each other", true}
	default:
		return verdict{ranks: []int{w.self.Rank}, cut: w.self.Host + " is cut off: it reaches no other host"}
	}

	ranks, first := culprits(err), w.members[0]
	if _, bothAlive := errors.AsType[*collective.PathError](err); bothAlive {
		return verdict{ranks: ranks}
	}
	lost := func(m agent.Member) bool { return errors.Is(err, collective.ErrLost) && slices.Contains(ranks, m.Rank) }
	switch {
	case hostKeyOf(w.self) == hostKeyOf(first):
		return verdict{ranks: ranks, deputyReports: lost(first)}
	case slices.ContainsFunc(w.members, func(m agent.Member) bool { return hostKeyOf(m) == hostKeyOf(first) && lost(m) }):
		// When a host dies, the error names any one of its ranks.
		return verdict{ranks: ranks, deputyReports: true}
	case !w.reachesFirst():
		return verdict{[]int{first.Rank}, first.Host + " is out of reach", true}
	}
	return verdict{ranks: ranks}
}

// otherHosts returns the first rank of up to probedHosts other hosts, spread over the job.
func (w *witness) otherHosts() (firsts []agent.Member) {
	hosts := slices.DeleteFunc(groupBy(w.members, hostKeyOf), func(g group[hostKey, agent.Member]) bool { return g.key == hostKeyOf(w.self) })
	n := min(len(hosts), probedHosts)
	for i := range n {
		firsts = append(firsts, hosts[i*len(hosts)/n].members[0])
	}
	return firsts
}

// culprits returns the ranks to which a failure of the engine points.
func culprits(err error) []int {
	if path, ok := errors.AsType[*collective.PathError](err); ok {
		return slices.Sorted(slices.Values([]int{path.Ends[0].JobRank(), path.Ends[1].JobRank()}))
	}
	if missing, ok := errors.AsType[*collective.MissingError](err); ok {
		return missing.JobRanks()
	}
	if rank, ok := errors.AsType[*collective.RankError](err); ok && errors.Is(err, collective.ErrLost) {
		return []int{rank.JobRank()}
	}
	return nil
}
