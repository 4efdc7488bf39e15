package cpu

import (
	"cmp"
	"slices"
)

// groupRanks returns the ranks that may share memory, in ring order: by the
// user's order of hosts, then by each node's lowest rank.
func groupRanks(berths []berth, limit int) [][]int {
	lowest, open := map[uint64]int{}, map[uint64]int{} // by node: its lowest rank, and its group that has room
	var groups [][]int
	for rank, b := range berths {
		if _, seen := lowest[b.node]; !seen {
			lowest[b.node] = rank
		}
		if i, ok := open[b.node]; ok && b.shares && len(groups[i]) < limit {
			groups[i] = append(groups[i], rank)
			continue
		}
		if b.shares {
			open[b.node] = len(groups)
		}
		groups = append(groups, []int{rank})
	}
	slices.SortStableFunc(groups, func(a, b []int) int {
		x, y := berths[a[0]], berths[b[0]]
		return cmp.Or(cmp.Compare(x.place, y.place), cmp.Compare(lowest[x.node], lowest[y.node]))
	})
	return groups
}

// A topology says which ranks share memory. A host, in this package, is such a
// group: a rank that shares with no other is a host of its own.
type topology struct {
	rank, size int
	hosts      [][]int // ranks, ascending, in ring order
	host       int     // this rank's index in hosts
	local      []int   // hosts[host]
	hostOf     []int32 // by rank
	position   []int32 // by rank: its index when the hosts' ranks are listed in order
	maxLanes   int     // the ranks of the smallest host
}

func newTopology(rank, size int, hosts [][]int) topology {
	t := topology{rank: rank, size: size, hosts: hosts, hostOf: make([]int32, size), position: make([]int32, size), maxLanes: size}
	next := int32(0)
	for host, ranks := range hosts {
		t.maxLanes = min(t.maxLanes, len(ranks))
		for _, r := range ranks {
			t.hostOf[r], t.position[r] = int32(host), next
			next++
		}
	}
	t.host = int(t.hostOf[rank])
	t.local = hosts[t.host]
	return t
}
