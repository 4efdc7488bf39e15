package doctor

import (
	"context"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/clusterenv/sdk/detectors"
	"github.com/clusterenv/sdk/internal/cli/doctor/agent"
	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/launcher/address"
	"github.com/clusterenv/sdk/internal/sys/netif"
)

// An absence is what a leader knows of the ranks that it does not hear from.
type absence struct {
	missing      []int    // they never checked in
	missingHosts []string // their hosts, as far as those are known
	lost         []agent.Member
	unasked      int  // ranks that are not lost, on hosts that do not answer
	nodes        int  // in the job, or detectors.Unknown
	answering    int  // hosts, with the leader's own
	othersAreUp  bool // a host that did not check in has shown that the network reaches it
	refusal      error
	// first is this rank's attempt on the coordinator. blind says that the other
	// ranks know of no other place, so that their absence here means nothing.
	first agent.Attempt
	blind bool
}

func (a absence) any() bool { return a.missing != nil || a.lost != nil }

// A hostKey tells hosts apart, as far as the launcher does.
type hostKey struct {
	node int
	name string
}

func hostKeyOf(m agent.Member) hostKey { return hostKey{m.Node, m.Host} }

// silentHosts returns the hosts whose tested rank is lost, and whose other ranks do not
// answer either. All share one timeout, since there may be thousands.
func (e *examiner) silentHosts(ctx context.Context, leader *agent.Leader, members, tested []agent.Member) map[hostKey]bool {
	silent := map[hostKey]bool{}
	for _, m := range tested {
		silent[hostKeyOf(m)] = leader.Lost(m)
	}
	ctx, cancel := context.WithTimeout(ctx, e.timeout)
	defer cancel()
	due := slices.DeleteFunc(slices.Clone(members), func(m agent.Member) bool { return !silent[hostKeyOf(m)] })
	answered := make([]bool, len(due))
	agent.Each(len(due), func(i int) { answered[i] = leader.Ping(ctx, due[i]) })
	for i, m := range due {
		if answered[i] {
			delete(silent, hostKeyOf(m))
		}
	}
	return silent
}

// absentees finds the absent among members. Of each host, only the rank in tested
// has been asked since they gave their facts.
func (e *examiner) absentees(ctx context.Context, leader *agent.Leader, members, tested []agent.Member) absence {
	a := absence{missing: leader.Missing(), nodes: e.info.NumNodes, refusal: leader.Refused()}
	ranksOf, answering, silent := map[int][]agent.Member{}, map[hostKey]bool{}, e.silentHosts(ctx, leader, members, tested)
	for _, m := range members {
		switch ranksOf[m.Node] = append(ranksOf[m.Node], m); {
		case leader.Lost(m):
			a.lost = append(a.lost, m)
		case silent[hostKeyOf(m)]:
			a.unasked++
		default:
			answering[hostKeyOf(m)] = true
		}
	}
	if a.answering = len(answering); !a.any() {
		return a
	}
	attempts := leader.Attempts()
	a.first, a.blind = attempts[0], len(attempts) == 1 && members[0].Rank != 0
	for node, attempt := range attempts {
		a.othersAreUp = a.othersAreUp || node != max(e.info.NodeRank, 0) && attempt.Err != nil && attempt.HostIsUp()
	}

	var unseen [][]string
	for node := range max(a.nodes, 1) {
		switch present := ranksOf[node]; {
		case present != nil && len(present) < present[0].LocalSize:
			a.missingHosts = append(a.missingHosts, present[0].Host)
		case present != nil:
		case node < len(leader.Nodes) && len(leader.Nodes[node]) > 0:
			unseen = append(unseen, leader.Nodes[node])
		case node == 0 && members[0].Rank != 0:
			unseen = append(unseen, []string{a.first.Host})
		}
	}
	ctx, cancel := context.WithTimeout(ctx, e.timeout/2)
	defer cancel()
	names := make([]string, len(unseen))
	agent.Each(len(unseen), func(i int) { names[i] = nameOf(ctx, unseen[i], leader.Host) })
	a.missingHosts = append(a.missingHosts, names...)
	return a
}

// nameOf returns a name for the host that has these names or addresses. One that
// it must look up loses its domain if own, this host's name, has none.
func nameOf(ctx context.Context, known []string, own string) string {
	if i := slices.IndexFunc(known, func(text string) bool { _, err := netip.ParseAddr(text); return err != nil }); i >= 0 {
		return known[i]
	}
	names, _ := net.DefaultResolver.LookupAddr(ctx, known[0])
	if len(names) == 0 {
		return known[0]
	}
	if short, _, _ := strings.Cut(names[0], "."); !strings.Contains(own, ".") {
		return short
	}
	return strings.TrimSuffix(names[0], ".")
}

// addAbsent names the hosts of the absent ranks, or that of rank self if it is the one that is cut off.
func (r *Report) addAbsent(a absence, self int) {
	const (
		cutRemedy   = "check that host's link, routes and firewall, or leave it out"
		startRemedy = "see whether the host is up and on the network, and what the launcher printed for it; if it is only late, raise --time-limit"
	)
	own, lostRanks, lostHosts := r.names[self], []int(nil), map[string]bool{}
	for _, m := range a.lost {
		lostRanks, lostHosts[m.Host], r.names[m.Rank] = append(lostRanks, m.Rank), true, m.Host
	}
	others := append(slices.Sorted(maps.Keys(lostHosts)), a.missingHosts...)
	heard := r.WorldSize - len(a.missing) - len(a.lost) - a.unasked
	alone := a.any() && a.answering == 1 && a.nodes != 1 && !a.othersAreUp && a.refusal == nil && !slices.Contains(others, own)
	find := func(blames bool, ranks []int, hosts []string, p Problem) {
		r.add(Finding{Section: sectionHosts, Problem: p, Ranks: ranks, Hosts: append([]string{}, hosts...), blames: blames, located: true})
	}
	switch {
	case a.blind && a.first.HostIsUp():
		find(a.nodes != 1, []int{0}, a.missingHosts[:min(len(a.missingHosts), 1)], newProblem(Error, startRemedy,
			"rank 0 is not running on %s: %v", a.first.Host, a.first.Err))
		return
	case a.blind:
		find(false, []int{0, self}, append(a.missingHosts, own), newProblem(Error,
			"one of the two is cut off; if rank 0 has printed a report, that tells which",
			"%s cannot reach rank 0 at %s: %v", own, a.first.Host, a.first.Err))
		return
	case alone && (a.nodes > 2 || a.nodes == detectors.Unknown && r.WorldSize >= 3*heard):
		find(true, r.host(self).Ranks, []string{own}, newProblem(Error, cutRemedy+"; or see whether the others started at all",
			"%s is cut off: it hears from no other host", own))
		return
	case alone && a.nodes == 2 && len(others) == 1:
		find(true, append(lostRanks, a.missing...), []string{own, others[0]}, newProblem(Error,
			"check both hosts' links, routes and firewalls; with a third host, doctor could tell which is at fault",
			"%s and %s cannot reach each other", own, others[0]))
		return
	}

	// If most are absent, or this host's network is at fault, the absent are not to blame.
	blames := 2*heard >= r.WorldSize && a.refusal == nil &&
		!slices.ContainsFunc(r.Findings, func(f Finding) bool { return f.severs && slices.Equal(f.Ranks, r.host(self).Ranks) })
	if a.missing != nil {
		p := newProblem(Error, startRemedy, "%s did not check in", wire.FormatRanks(a.missing))
		if a.missingHosts != nil {
			p.Text += ", from " + list(a.missingHosts)
		} else {
			p.Text += "; the launcher does not say from which host"
		}
		if a.refusal != nil {
			p.Remedy = "a connection was refused: " + a.refusal.Error()
		}
		find(blames, a.missing, a.missingHosts, p)
	}
	if a.lost != nil {
		hosts := slices.Sorted(maps.Keys(lostHosts))
		find(blames, lostRanks, hosts, newProblem(Error, cutRemedy+"; the kernel's log there shows whether the process was killed",
			"%s on %s checked in, but then did not answer", wire.FormatRanks(lostRanks), list(hosts)))
	}
}

// mustNameItself reports whether this is the first rank of a host that has no
// network at all, and whose name the launcher has not given to the others.
func (e *examiner) mustNameItself() bool {
	interfaces, err := net.Interfaces()
	return err == nil && e.agent.Nodes == nil && e.info.LocalRank == 0 && e.info.NumNodes != 1 &&
		!address.NamesLoopback(e.info.CoordinatorAddr) && !slices.ContainsFunc(interfaces, func(i net.Interface) bool {
		return i.Flags&(net.FlagRunning|net.FlagLoopback) == net.FlagRunning && !netif.IsBridge(i.Name)
	})
}

func (e *examiner) disconnectedReport() *Report {
	r := e.newReport([]facts{e.factsAt(netip.Addr{})})
	r.add(Finding{Section: sectionHosts, Ranks: r.ranks, blames: true, located: true, Problem: newProblem(Error,
		"check its cable and its switch port, or leave it out", "%s is cut off: none of its interfaces has a link", e.agent.Host)})
	r.skip(sectionHosts, "the other hosts")
	return r
}

// addConflicts reports processes that claimed a rank that was taken, or another size.
func (r *Report) addConflicts(conflicts []agent.Member) {
	for _, m := range conflicts {
		p := newProblem(Error, "give each process its own rank and all the same size, and each job its own id",
			"a second process claims rank %d, on %s", m.Rank, m.Host)
		if m.Size != r.WorldSize {
			p = newProblem(Error, p.Remedy, "rank %d on %s counts %s, and not %d", m.Rank, m.Host, count(m.Size, "rank"), r.WorldSize)
		}
		r.add(Finding{Section: sectionJob, Problem: p, Ranks: []int{m.Rank}, Hosts: []string{m.Host}, located: true})
	}
}
