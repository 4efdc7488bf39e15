package doctor

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/internal/cli/doctor/agent"
)

const (
	// probedHosts is how many hosts a rank tries before it counts its own as cut off.
	probedHosts = 8
	// leastProbe is the time below which a host's silence shows nothing.
	leastProbe = 100 * time.Millisecond
)

// A witness is rank 0 or the first deputy, after the engine has failed. The
// engine's error alone will not do: a host that is cut off finds its peers lost.
type witness struct {
	self    agent.Member
	members []agent.Member // all ranks, in order
	// reaches reports whether the host of any of these ranks answers.
	reaches func([]agent.Member) bool
}

// A verdict says where a failure of the engine lies.
type verdict struct {
	ranks []int
	// cut says why the hosts of ranks are at fault, if they are out of reach.
	cut string
	// deputyReports is set if rank 0 may be unable to report.
	deputyReports bool
}

func (e *examiner) witness(ctx context.Context) witness {
	members, _ := e.agent.Members()
	return witness{e.agent.Self(), members, func(ranks []agent.Member) bool {
		wait := min(e.timeout, time.Until(e.exitBy)) / 2 // the other ranks exit after e.timeout
		ctx, cancel := context.WithTimeout(ctx, wait)
		defer cancel()
		return wait < leastProbe || agent.AnyHostIsUp(ctx, ranks)
	}}
}

func (w witness) judge(err error) verdict {
	switch others := w.otherHosts(); {
	case others == nil || w.reaches(others):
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
	case !w.reaches(w.members[:1]):
		return verdict{[]int{first.Rank}, first.Host + " is out of reach", true}
	}
	return verdict{ranks: ranks}
}

// otherHosts returns the first rank of up to probedHosts other hosts, spread over the job.
func (w witness) otherHosts() (firsts []agent.Member) {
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
