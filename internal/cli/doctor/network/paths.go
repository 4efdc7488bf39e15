package network

import (
	"cmp"
	"context"
	"maps"
	"slices"
)

// A host tries every other up to some distance along the ring, and as many try it.
// Each takes an entry in Linux's table of neighbours, which by default has 1,024
// for all interfaces together.
const (
	// networks is how many may be tried in a row: the engine's, NCCL's and Gloo's.
	networks = 3
	// nearest is the distance on the engine's network. It leaves room for the other two.
	nearest = 450
	// fewNearest is the distance on those, if all their pairs would not fit.
	fewNearest = 8
)

// targets returns the hosts that from tries, so that each pair is tried once.
// Beyond the distance near, it tries those at a power of two, as recursive doubling would.
func targets(from, hosts, near int) (to []int) {
	for distance := 1; 2*distance <= hosts; distance++ {
		opposite := 2*distance == hosts
		if (distance <= near || distance&(distance-1) == 0) && (!opposite || from < distance) {
			to = append(to, (from+distance)%hosts)
		}
	}
	return to
}

// tryPaths fills broken with the paths that fail twice.
func (e *examination) tryPaths(ctx context.Context, hosts int) {
	near := nearest
	if e.PathsOnly && networks*hosts > 2*nearest {
		near = fewNearest
	}
	due := make([][]int, hosts)
	for from := range due {
		due[from] = targets(from, hosts, near)
	}
	for try := range 2 {
		states := make([][]State, hosts)
		if slices.ContainsFunc(due, func(to []int) bool { return to != nil }) {
			e.round(ctx, hosts, func(from int) {
				if due[from] != nil {
					states[from] = e.tester.Paths(ctx, from, due[from])
				}
			})
		}
		for from, tried := range due {
			if due[from] = nil; tried != nil && states[from] == nil && ctx.Err() == nil {
				e.silent[from] = true
			}
			for i, state := range states[from] {
				if try == 0 {
					e.Paths++
				}
				if p := pairOf(from, tried[i]); state == Good {
					delete(e.broken, p)
				} else {
					e.broken[p], due[from] = state, append(due[from], tried[i])
				}
			}
		}
	}
}

// blamePaths names each host at which two or more broken paths meet, the one
// with most first. A broken path that this leaves is the fault of both its ends.
// A silent host is left out, and its paths are not held against their other ends.
func (e *examination) blamePaths(hosts int) {
	noneWorks := len(e.broken) == e.Paths
	maps.DeleteFunc(e.broken, func(p pair, _ State) bool { return e.silent[p[0]] || e.silent[p[1]] })
	if noneWorks && len(e.broken) > 2 {
		e.Everywhere = commonest(slices.Collect(maps.Values(e.broken)))
		return
	}
	others, count := make([][]int, hosts), make([]int, hosts)
	for p := range e.broken {
		others[p[0]], others[p[1]] = append(others[p[0]], p[1]), append(others[p[1]], p[0])
		count[p[0]]++
		count[p[1]]++
	}
	blamed := make([]bool, hosts)
	for hosts > 0 && slices.Max(count) >= 2 {
		worst := slices.Index(count, slices.Max(count))
		var states []State
		for _, other := range others[worst] {
			if !blamed[other] {
				count[other]--
				states = append(states, e.broken[pairOf(worst, other)])
			}
		}
		blamed[worst], count[worst] = true, 0
		e.Faults = append(e.Faults, Fault{State: commonest(states), Hosts: []int{worst}})
	}
	for host := range hosts {
		if blamed[host] || e.silent[host] {
			continue
		}
		e.hosts = append(e.hosts, host)
		for _, other := range others[host] {
			if other > host && !blamed[other] {
				e.Faults = append(e.Faults, Fault{State: e.broken[pairOf(host, other)], Hosts: []int{host, other}})
			}
		}
	}
}

func commonest(states []State) State {
	counts := map[State]int{}
	for _, s := range states {
		counts[s]++
	}
	return slices.MaxFunc(slices.Sorted(maps.Keys(counts)), func(a, b State) int { return cmp.Compare(counts[a], counts[b]) })
}
