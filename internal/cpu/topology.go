package cpu

import (
	"cmp"
	"slices"

	"github.com/clusterenv/sdk/internal/schedule"
)

// A placement is what decides a rank's place in the ring.
type placement struct {
	node   uint64 // equal on one node of the job
	order  uint32 // in the user's order of hosts
	shares bool   // it would share memory with that node's ranks
}

// layoutOf groups the ranks that may share memory, at most limit together. The ring
// follows the user's order of hosts, and then each node's lowest rank.
func layoutOf(placements []placement, limit int) *schedule.Layout {
	type group struct{ id, order, lowest int32 }
	type node struct{ lowest, open, room int32 } // open is its latest group that shares
	nodes, hostOf := map[uint64]node{}, make([]int32, len(placements))
	var groups []group
	for rank, p := range placements {
		n, seen := nodes[p.node]
		if !seen {
			n.lowest = int32(rank)
		}
		id := int32(len(groups))
		if p.shares && n.room > 0 {
			id = n.open
		} else {
			groups = append(groups, group{id, int32(p.order), n.lowest})
		}
		if p.shares {
			n.open, n.room = id, cmp.Or(n.room, int32(limit))-1
		}
		hostOf[rank], nodes[p.node] = id, n
	}
	slices.SortFunc(groups, func(a, b group) int {
		return cmp.Or(cmp.Compare(a.order, b.order), cmp.Compare(a.lowest, b.lowest), cmp.Compare(a.id, b.id))
	})
	position := make([]int32, len(groups))
	for i, g := range groups {
		position[g.id] = int32(i)
	}
	for rank, id := range hostOf {
		hostOf[rank] = position[id]
	}
	return schedule.NewLayout(hostOf)
}
