package communicator

// A layout is the ring's view of the job from one rank.
//
// An island is a set of ranks that can read each other's device memory: as a rule,
// one host's. A rail is a host communicator with one rank of each island, its
// carrier there. There are as many rails as the largest island has members, so
// that every GPU's bus is used, and the members of a smaller island take the
// rails in turn. A rank thus carries the rail of its own index, and maybe more.
type layout struct {
	islands       [][]int // ranks in ascending order; the islands by their lowest
	island, index int     // this rank's
	rails         int
}

// newLayout makes islands of the ranks that have the same key.
func newLayout(keys []int, rank int) layout {
	var l layout
	byKey := map[int]int{}
	for r, key := range keys {
		island, ok := byKey[key]
		if !ok {
			island = len(l.islands)
			byKey[key] = island
			l.islands = append(l.islands, nil)
		}
		if r == rank {
			l.island, l.index = island, len(l.islands[island])
		}
		l.islands[island] = append(l.islands[island], r)
		l.rails = max(l.rails, len(l.islands[island]))
	}
	return l
}

// members returns the ranks of this rank's island.
func (l *layout) members() []int { return l.islands[l.island] }

// alone reports whether there is no other island.
func (l *layout) alone() bool { return len(l.islands) == 1 }

// carrier returns the index of the member that carries a rail.
func (l *layout) carrier(rail int) int { return rail % len(l.members()) }

// carried yields this rank's rails. All ranks take theirs in ascending order, so
// none waits in a circle.
func (l *layout) carried(yield func(rail int) bool) {
	for rail := l.index; rail < l.rails && yield(rail); rail += len(l.members()) {
		continue
	}
}

// others yields the rails that other members carry. Each member starts at a
// different one, so that each GPU is read by one peer at a time.
func (l *layout) others(yield func(rail int) bool) {
	for step := range l.rails {
		if rail := (l.index + step) % l.rails; l.carrier(rail) != l.index && !yield(rail) {
			return
		}
	}
}

// at yields each island that has a member of this index, and the member's rank.
func (l *layout) at(index int) func(yield func(island, rank int) bool) {
	return func(yield func(island, rank int) bool) {
		for island, ranks := range l.islands {
			if index < len(ranks) && !yield(island, ranks[index]) {
				return
			}
		}
	}
}

// railRanks returns a rail's carriers, by island.
func (l *layout) railRanks(rail int) []int {
	ranks := make([]int, len(l.islands))
	for island, members := range l.islands {
		ranks[island] = members[rail%len(members)]
	}
	return ranks
}

// locate returns the island of a rank, and its index there.
func (l *layout) locate(rank int) (island, index int) {
	for island, members := range l.islands {
		for index, member := range members {
			if member == rank {
				return island, index
			}
		}
	}
	return -1, -1
}

// share returns the part of size bytes that travels on a rail. The parts are
// adjacent and aligned, cover size, and may be empty.
func (l *layout) share(size, rail int) (at, n int) {
	each := (size + l.rails*align - 1) / (l.rails * align) * align
	at = min(rail*each, size)
	return at, min(each, size-at)
}
