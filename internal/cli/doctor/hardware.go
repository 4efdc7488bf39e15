package doctor

import (
	"maps"
	"slices"

	"github.com/clusterenv/sdk/internal/cli/doctor/node"
)

// fewestForMajority is the fewest hosts among which one can stand out.
const fewestForMajority = 3

// diagnoseHardware adds what the checks of each node found, and compares the nodes.
func (r *Report) diagnoseHardware() {
	hostsWith := map[node.Problem]map[int]bool{}
	for _, rank := range r.ranks {
		for _, p := range r.facts[rank].Hardware.Problems {
			if hostsWith[p] == nil {
				hostsWith[p] = map[int]bool{}
			}
			hostsWith[p][r.hostOf[rank]] = true
		}
	}
	skipped := map[string]int{}
	for _, h := range r.Hosts {
		seen := map[node.Problem]bool{}
		for _, rank := range h.Ranks {
			for _, p := range r.facts[rank].Hardware.Problems {
				if seen[p] {
					continue
				}
				if seen[p] = true; p.MayBeIntended && len(r.Hosts) >= fewestForMajority && 2*len(hostsWith[p]) > len(r.Hosts) {
					p.Severity = Note
				}
				r.merge(h.Ranks, Finding{Section: sectionNode, Problem: p.Problem, blames: true})
			}
		}
		for _, part := range h.Node {
			if text := part.Name + " (" + part.Text + ")"; !part.Checked {
				s := entry(&r.NotChecked, skipped, text, Summary{Section: sectionNode, Text: text})
				s.Ranks = append(s.Ranks, h.Ranks...)
			}
		}
	}
	for _, s := range r.NotChecked {
		slices.Sort(s.Ranks)
	}
	r.compareTraits()
}

// compareTraits makes it an error for a host to have less working hardware than most.
func (r *Report) compareTraits() {
	traitsOf := func(rank int) map[string]node.Trait { return r.facts[r.host(rank).Ranks[0]].Hardware.Traits }
	names := map[string]bool{}
	for _, h := range r.Hosts {
		for name := range traitsOf(h.Ranks[0]) {
			names[name] = true
		}
	}
	for _, name := range slices.Sorted(maps.Keys(names)) {
		values := r.valuesOf(func(rank int) string { return traitsOf(rank)[name].Value })
		usual, isUsual := traitsOf(values[0].Ranks[0])[name], r.isMajority(values[0].Ranks)
		rest := slices.DeleteFunc(values, func(v Value) bool {
			less := v.Value != "" && traitsOf(v.Ranks[0])[name].Amount < usual.Amount && isUsual
			if less {
				r.add(Finding{Section: sectionNode, Ranks: v.Ranks, blames: true, Problem: newProblem(Error,
					"run `clusterenv doctor --node` there, and leave the host out until it is repaired",
					"%s is %s, and %s on most hosts", name, v.Value, usual.Value)})
			}
			return less
		})
		r.diagnoseDifference(sectionNode, name, rest, sameHardwareRemedy)
	}
}

// isMajority reports whether ranks are on more than half of the hosts, of which there are enough.
func (r *Report) isMajority(ranks []int) bool {
	return len(r.Hosts) >= fewestForMajority && 2*len(groupBy(ranks, func(rank int) int { return r.hostOf[rank] })) > len(r.Hosts)
}
