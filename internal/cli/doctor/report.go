package doctor

import (
	"cmp"
	"slices"

	"github.com/clusterenv/sdk/detectors"
	"github.com/clusterenv/sdk/nccltune"
)

// The sections of a report, besides those of Checks.
const (
	sectionJob       = "Job"
	sectionHosts     = "Hosts"
	sectionNetwork   = "Network"
	sectionVersions  = "Versions"
	sectionSettings  = "Settings"
	sectionLimits    = "Limits"
	sectionTuning    = "Tuning"
	sectionAllReduce = "Allreduce"
	sectionLinks     = "Links"
)

// A Report describes a job. Its JSON form is that of doctor --json.
type Report struct {
	// OK is false if any finding is an Error.
	OK          bool   `json:"ok"`
	Launcher    string `json:"launcher"`
	JobID       string `json:"job_id"`
	WorldSize   int    `json:"world_size"`
	Coordinator string `json:"coordinator"`
	Hosts       []Host `json:"hosts"`
	// Versions and Settings hold each name's values, the commonest first.
	Versions map[string][]Value `json:"versions"`
	Settings map[string][]Value `json:"settings"`
	// Tuning is rank 0's plan. Where another's differs, so do the Settings.
	Tuning    nccltune.Plan `json:"tuning"`
	AllReduce []Reduction   `json:"allreduce"`
	Links     []Link        `json:"links"`
	Checks    []Summary     `json:"checks"`
	// Findings has the gravest first.
	Findings []Finding `json:"findings"`

	hostOf []int // index in Hosts, by rank
}

// A Host is one node. Two may have the same name.
type Host struct {
	Name      string    `json:"name"`
	Ranks     []int     `json:"ranks"`
	Interface Interface `json:"interface"`
	// Limits has the CPUs of all its ranks together, and otherwise the lowest of any.
	Limits Limits `json:"limits"`

	label string // a short form of Name, for prose
}

func (h Host) crowded() bool { return len(h.Ranks) > h.Limits.CPUs }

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

// A Summary is what a Check said on some ranks.
type Summary struct {
	Section string `json:"section"`
	Text    string `json:"text"`
	Ranks   []int  `json:"ranks"`
}

// A Severity says how much a Problem matters.
type Severity string

// The severities.
const (
	Note    Severity = "note"    // worth knowing, and perhaps intended
	Warning Severity = "warning" // likely to slow or to break some jobs
	Error   Severity = "error"   // the job is broken, and doctor fails
)

func (s Severity) weight() int { return slices.Index([]Severity{Note, Warning, Error}, s) + 1 }

// A Problem is something wrong, and what to do about it.
type Problem struct {
	Severity Severity `json:"severity"`
	Text     string   `json:"text"`
	Remedy   string   `json:"remedy"`
}

// A Finding is a Problem and the ranks that have it.
type Finding struct {
	Section string `json:"section"`
	Problem
	Ranks []int `json:"ranks"`

	located bool // Text says where, so the ranks need not be shown
}

func newReport(info detectors.ClusterInfo, all []facts, reductions []Reduction, links []Link) *Report {
	r := &Report{
		Launcher:    info.Launcher,
		JobID:       all[0].JobID,
		WorldSize:   len(all),
		Coordinator: info.Coordinator(),
		Versions:    compare(all, func(f facts) map[string]string { return f.Versions }),
		Settings:    compare(all, func(f facts) map[string]string { return f.Settings }),
		Tuning:      all[0].Plan,
		AllReduce:   reductions,
		Links:       append([]Link{}, links...),
		Checks:      []Summary{},
		Findings:    []Finding{},
	}
	r.Hosts, r.hostOf = hostsOf(all)
	labelHosts(r.Hosts)
	r.diagnose()
	r.mergeOutcomes(all)
	slices.SortStableFunc(r.Findings, func(a, b Finding) int { return cmp.Compare(b.Severity.weight(), a.Severity.weight()) })
	r.OK = len(r.Findings) == 0 || r.Findings[0].Severity != Error
	return r
}

// hostsOf returns the hosts in order of their lowest rank, and each rank's index among them.
func hostsOf(all []facts) (hosts []Host, hostOf []int) {
	hostOf = make([]int, len(all))
	for i, node := range groupBy(len(all), func(rank int) int { return all[rank].Node }) {
		first := all[node.members[0]]
		host := Host{Name: first.Host, Ranks: node.members, Interface: first.Interface, Limits: first.Limits}
		var shares []cpuShare
		for _, rank := range node.members {
			hostOf[rank] = i
			lowest, l := &host.Limits, all[rank].Limits
			lowest.OpenFiles = min(lowest.OpenFiles, l.OpenFiles)
			lowest.LockedMemory = min(lowest.LockedMemory, l.LockedMemory)
			lowest.SharedMemory = min(lowest.SharedMemory, l.SharedMemory)
			shares = append(shares, all[rank].CPUs)
		}
		host.Limits.CPUs = totalCPUs(shares)
		hosts = append(hosts, host)
	}
	return hosts, hostOf
}

// mergeOutcomes adds what the ranks said of themselves, each thing once.
func (r *Report) mergeOutcomes(all []facts) {
	type key struct {
		section string
		problem Problem
	}
	findings, summaries := map[key]int{}, map[key]int{}
	for rank, f := range all {
		for _, finding := range f.Findings {
			merged := entry(&r.Findings, findings, key{finding.Section, finding.Problem}, finding)
			if !slices.Contains(merged.Ranks[max(len(merged.Ranks)-1, 0):], rank) {
				merged.Ranks = append(merged.Ranks, rank)
			}
		}
		for _, summary := range f.Summaries {
			merged := entry(&r.Checks, summaries, key{summary.Section, Problem{Text: summary.Text}}, summary)
			merged.Ranks = append(merged.Ranks, rank)
		}
	}
}

// entry returns the element of list that has key, appending fresh if there is none.
func entry[K comparable, T any](list *[]T, index map[K]int, key K, fresh T) *T {
	if _, ok := index[key]; !ok {
		index[key] = len(*list)
		*list = append(*list, fresh)
	}
	return &(*list)[index[key]]
}

type group[K comparable] struct {
	key     K
	members []int
}

// groupBy groups the numbers below n, in order of each group's first member.
func groupBy[K comparable](n int, keyOf func(int) K) (groups []group[K]) {
	index := map[K]int{}
	for i := range n {
		key := keyOf(i)
		g := entry(&groups, index, key, group[K]{key: key})
		g.members = append(g.members, i)
	}
	return groups
}

// valuesOf groups n ranks by their value, the commonest first.
func valuesOf(n int, valueOf func(rank int) string) (values []Value) {
	for _, g := range groupBy(n, valueOf) {
		values = append(values, Value{g.key, g.members})
	}
	slices.SortStableFunc(values, func(a, b Value) int { return cmp.Compare(len(b.Ranks), len(a.Ranks)) })
	return values
}

func compare(all []facts, table func(facts) map[string]string) map[string][]Value {
	values := map[string][]Value{}
	for _, f := range all {
		for name := range table(f) {
			if values[name] == nil {
				values[name] = valuesOf(len(all), func(rank int) string { return table(all[rank])[name] })
			}
		}
	}
	return values
}
