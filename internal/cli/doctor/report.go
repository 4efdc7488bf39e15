package doctor

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/clusterenv/sdk/detectors"
	"github.com/clusterenv/sdk/internal/cli/doctor/node"
	"github.com/clusterenv/sdk/internal/cli/secrets"
	"github.com/clusterenv/sdk/internal/sys/secret"
	"github.com/clusterenv/sdk/nccltune"
)

// The sections of a report, besides those of Checks.
const (
	sectionJob       = "Job"
	sectionHosts     = "Hosts"
	sectionNetwork   = "Network"
	sectionNode      = "Node"
	sectionVersions  = "Versions"
	sectionSettings  = "Settings"
	sectionLimits    = "Limits"
	sectionTuning    = "Tuning"
	sectionNCCL      = "NCCL"
	sectionGloo      = "Gloo"
	sectionAllReduce = "Allreduce"
	sectionLinks     = "Links"
)

// A Report describes a job. Its JSON form is that of doctor --json.
type Report struct {
	// OK is false if any finding is an Error, or in a strict run a Warning.
	OK bool `json:"ok"`
	// BadHosts names the hosts that are to blame for those findings.
	BadHosts    []string `json:"bad_hosts"`
	Launcher    string   `json:"launcher"`
	JobID       string   `json:"job_id"`
	WorldSize   int      `json:"world_size"`
	Coordinator string   `json:"coordinator"`
	// Proof names the way in which the ranks prove that they belong to the job.
	Proof string `json:"proof"`
	// Hosts has those that answered, in the order of the engine's ring.
	Hosts []Host `json:"hosts"`
	// Versions and Settings hold each name's values, the commonest first.
	Versions map[string][]Value `json:"versions"`
	Settings map[string][]Value `json:"settings"`
	// Tuning is the reporting rank's plan. Where another's differs, so do the Settings.
	Tuning     nccltune.Plan `json:"tuning"`
	AllReduce  []Reduction   `json:"allreduce"`
	Links      []Link        `json:"links"`
	Checks     []Summary     `json:"checks"`
	NotChecked []Summary     `json:"not_checked"`
	// Findings has the gravest first.
	Findings []Finding `json:"findings"`

	facts      map[int]*facts // by rank
	ranks      []int          // those that have facts, ascending
	hostOf     map[int]int    // their index in Hosts
	names      map[int]string // the host of each rank, where that is known
	merged     map[mergeKey]int
	paths      int // the pairs of hosts that were tried
	cannotJoin bool
	nodeOnly   bool
}

// A Host is one node. Two may have the same name.
type Host struct {
	Name      string    `json:"name"`
	Ranks     []int     `json:"ranks"`
	Interface Interface `json:"interface"`
	// Limits has the CPUs of all its ranks together, and otherwise the lowest of any.
	Limits Limits      `json:"limits"`
	Node   []node.Part `json:"node"`
	// NCCL and Gloo say which network each will pick.
	NCCL string `json:"nccl,omitempty"`
	Gloo string `json:"gloo,omitempty"`

	label     string // a short form of Name, for prose
	listeners []listener
}

func (h Host) oversubscribed() bool { return len(h.Ranks) > h.Limits.CPUs }

// A Value is what some ranks have for a name. It is empty if they have none.
type Value struct {
	Value string `json:"value"`
	Ranks []int  `json:"ranks"`
}

// A Reduction is a checked allreduce of float32.
type Reduction struct {
	Bytes        int     `json:"bytes"`
	Microseconds float64 `json:"time_us"`
	Wrong        int64   `json:"wrong"`
}

// A Summary is a line of text that holds for some ranks.
type Summary struct {
	Section string `json:"section"`
	Text    string `json:"text"`
	Ranks   []int  `json:"ranks"`
}

// A Finding is a Problem, and the ranks and hosts that it concerns.
type Finding struct {
	Section string `json:"section"`
	Problem
	Ranks []int    `json:"ranks"`
	Hosts []string `json:"hosts"`

	blames  bool // to leave its hosts out would end the problem
	severs  bool // it is a link or path that carries next to nothing
	located bool // Text says where, so the ranks need not be shown
}

// weight puts the gravest first, and of equal severity those that name a bad host.
func (f Finding) weight() int {
	if f.blames {
		return 2*f.Severity.Weight() + 1
	}
	return 2 * f.Severity.Weight()
}

type mergeKey struct {
	section string
	problem Problem
}

// newReport starts a report from the facts of some ranks, in their order.
func (e *examiner) newReport(all []facts) *Report {
	r := &Report{
		BadHosts: []string{}, Launcher: e.info.Launcher, JobID: e.info.JobID, WorldSize: e.info.WorldSize,
		Hosts: []Host{}, Tuning: secrets.HidePlan(e.plan, e.Environ),
		AllReduce: []Reduction{}, Links: []Link{}, Checks: []Summary{}, NotChecked: []Summary{}, Findings: []Finding{},
		facts: map[int]*facts{}, hostOf: map[int]int{}, names: map[int]string{}, merged: map[mergeKey]int{},
	}
	if e.info.CoordinatorAddr != "" {
		r.Coordinator = e.info.Coordinator()
	}
	if e.proof != nil && e.info.WorldSize > 1 {
		r.Proof = e.proof.String()
	}
	if e.detectErr != nil && all != nil {
		r.add(Finding{Section: sectionJob, Problem: newProblem(Error,
			"mend the other findings first; `clusterenv detect` shows where each value comes from", "detection failed: %v", e.detectErr)})
	}
	for i, f := range all {
		r.facts[f.Rank], r.names[f.Rank], r.ranks = &all[i], f.Host, append(r.ranks, f.Rank)
		r.cannotJoin = r.cannotJoin || f.CannotJoin
	}
	r.groupHosts()
	for _, f := range all {
		for _, finding := range f.Findings {
			r.merge([]int{f.Rank}, finding)
		}
	}
	r.diagnoseHardware()
	return r
}

// groupHosts fills Hosts, in order of their lowest rank.
func (r *Report) groupHosts() {
	for i, g := range groupBy(r.ranks, func(rank int) string {
		if f := r.facts[rank]; f.Node != detectors.Unknown {
			return fmt.Sprint(f.Node)
		}
		return r.names[rank]
	}) {
		first := r.facts[g.members[0]]
		host := Host{
			Name: first.Host, Ranks: g.members, Interface: first.Interface, Limits: first.Limits,
			Node: first.Hardware.Parts, NCCL: first.NCCL, Gloo: first.Gloo, listeners: first.Listeners,
		}
		var shares []cpuShare
		for _, rank := range g.members {
			r.hostOf[rank] = i
			lowest, l := &host.Limits, r.facts[rank].Limits
			lowest.OpenFiles = min(lowest.OpenFiles, l.OpenFiles)
			lowest.LockedMemory = min(lowest.LockedMemory, l.LockedMemory)
			lowest.SharedMemory = min(lowest.SharedMemory, l.SharedMemory)
			shares = append(shares, r.facts[rank].CPUs)
		}
		host.Limits.CPUs = totalCPUs(shares)
		r.Hosts = append(r.Hosts, host)
	}
	labelHosts(r.Hosts)
}

func (r *Report) host(rank int) Host { return r.Hosts[r.hostOf[rank]] }

func (r *Report) add(f Finding) { r.Findings = append(r.Findings, f) }

// find adds a finding, if any rank has it.
func (r *Report) find(section string, ranks []int, p Problem) {
	if len(ranks) > 0 {
		r.add(Finding{Section: section, Problem: p, Ranks: ranks})
	}
}

// merge adds ranks to the finding that is equal to f, or else f.
func (r *Report) merge(ranks []int, f Finding) *Finding {
	merged := entry(&r.Findings, r.merged, mergeKey{f.Section, f.Problem}, f)
	merged.Ranks = append(merged.Ranks, ranks...)
	return merged
}

// skip records that something was not checked on any rank.
func (r *Report) skip(section, what string) {
	r.NotChecked = append(r.NotChecked, Summary{section, what, append([]int{}, r.ranks...)})
}

// addEngine adds what the ranks found once they had joined.
func (r *Report) addEngine(reductions []Reduction, outcomes []outcome) {
	r.AllReduce = reductions
	r.diagnoseAllReduce()
	summaries, first := map[[2]string]int{}, len(r.Findings)
	for rank, o := range outcomes {
		maps.Copy(r.facts[rank].Versions, o.Versions)
		if o.Link != nil {
			r.Links = append(r.Links, *o.Link)
		}
		for _, finding := range o.Findings {
			r.merge([]int{rank}, finding)
		}
		for _, summary := range o.Summaries {
			merged := entry(&r.Checks, summaries, [2]string{summary.Section, summary.Text}, summary)
			merged.Ranks = append(merged.Ranks, rank)
		}
	}
	// A check that fails as a collective fails everywhere, and then points to no host.
	failing := map[int]bool{}
	for _, f := range r.Findings[first:] {
		for _, rank := range f.Ranks {
			failing[r.hostOf[rank]] = failing[r.hostOf[rank]] || f.Severity == Error
		}
	}
	maps.DeleteFunc(failing, func(_ int, fails bool) bool { return !fails })
	for i := first; i < len(r.Findings); i++ {
		r.Findings[i].blames = 2*len(failing) <= len(r.Hosts) && 2*len(r.Findings[i].Ranks) <= len(r.ranks)
	}
}

func (r *Report) addEngineFailure(err error, v verdict) {
	p := newProblem(Error,
		"see what the launcher printed for the ranks, and their hosts' kernel logs; if the job was only slow, raise --time-limit",
		"the ranks could not join and finish their checks: %v", err)
	if v.cut != "" {
		p = newProblem(Error, "see whether the host is up, and check its link, routes and firewall", "%s, so %s", v.cut, p.Text)
	}
	r.add(Finding{Section: sectionAllReduce, Problem: p, Ranks: v.ranks, blames: v.cut != "" || 2*len(v.ranks) <= r.WorldSize, located: true})
}

// conclude draws the findings that compare ranks, and the verdict.
func (r *Report) conclude(strict bool, redactor *secret.Redactor) {
	r.Versions = r.compare(func(f *facts) map[string]string { return f.Versions })
	r.Settings = r.compare(func(f *facts) map[string]string { return f.Settings })
	r.diagnose()
	slices.SortStableFunc(r.Findings, func(a, b Finding) int { return b.weight() - a.weight() })
	r.OK, r.JobID = true, redactor.Text(r.JobID)
	for i := range r.Findings {
		f := &r.Findings[i]
		f.Text, f.Remedy = strings.ReplaceAll(redactor.Text(f.Text), "\n", "; "), redactor.Text(f.Remedy)
		f.Ranks = slices.Compact(slices.Sorted(slices.Values(f.Ranks)))
		if f.Ranks == nil {
			f.Ranks = []int{}
		}
		if f.Hosts == nil {
			f.Hosts = []string{}
			for _, g := range groupBy(f.Ranks, func(rank int) string { return r.names[rank] }) {
				f.Hosts = append(f.Hosts, g.key)
			}
		}
		if f.Severity == Error || strict && f.Severity == Warning {
			if r.OK = false; f.blames {
				r.BadHosts = append(r.BadHosts, f.Hosts...)
			}
		}
	}
	slices.SortFunc(r.BadHosts, func(a, b string) int { return cmp.Or(len(a)-len(b), cmp.Compare(a, b)) }) // node9 before node10
	r.BadHosts = slices.Compact(r.BadHosts)
}

// entry returns the element of list that has key, appending fresh if there is none.
func entry[K comparable, T any](list *[]T, index map[K]int, key K, fresh T) *T {
	if _, ok := index[key]; !ok {
		index[key] = len(*list)
		*list = append(*list, fresh)
	}
	return &(*list)[index[key]]
}

type group[K comparable, T any] struct {
	key     K
	members []T
}

// groupBy groups items, in order of each group's first member.
func groupBy[K comparable, T any](items []T, keyOf func(T) K) (groups []group[K, T]) {
	index := map[K]int{}
	for _, item := range items {
		key := keyOf(item)
		g := entry(&groups, index, key, group[K, T]{key: key})
		g.members = append(g.members, item)
	}
	return groups
}

// valuesOf groups the ranks by their value, the commonest first.
func (r *Report) valuesOf(valueOf func(rank int) string) (values []Value) {
	for _, g := range groupBy(r.ranks, valueOf) {
		values = append(values, Value{g.key, g.members})
	}
	slices.SortStableFunc(values, func(a, b Value) int { return cmp.Compare(len(b.Ranks), len(a.Ranks)) })
	return values
}

func (r *Report) compare(table func(*facts) map[string]string) map[string][]Value {
	values := map[string][]Value{}
	for _, f := range r.facts {
		for name := range table(f) {
			if values[name] == nil {
				values[name] = r.valuesOf(func(rank int) string { return table(r.facts[rank])[name] })
			}
		}
	}
	return values
}
