package communicator

import "github.com/clusterenv/sdk/internal/cuda/ptx"

// A layout is the ring's view of the job from one rank.
//
// A domain is a set of ranks that can read each other's device memory: as a rule,
// one host's. A rail is a host communicator with one rank of each domain, its
// owner there. There are as many rails as the largest domain has members, so
// that every GPU's bus is used, and the members of a smaller domain take the
// rails in turn. A rank thus owns the rail of its own index, and maybe more.
type layout struct {
	domains       [][]int // ranks in ascending order; the domains by their lowest
	domain, index int     // this rank's
	rails         int
}

// newLayout makes domains of the ranks that have the same key.
func newLayout(keys []int, rank int) layout {
	var l layout
	byKey := map[int]int{}
	for r, key := range keys {
		domain, ok := byKey[key]
		if !ok {
			domain = len(l.domains)
			byKey[key] = domain
			l.domains = append(l.domains, nil)
		}
		if r == rank {
			l.domain, l.index = domain, len(l.domains[domain])
		}
		l.domains[domain] = append(l.domains[domain], r)
		l.rails = max(l.rails, len(l.domains[domain]))
	}
	return l
}

// members returns the ranks of this rank's domain.
func (l *layout) members() []int { return l.domains[l.domain] }

// alone reports whether there is no other domain.
func (l *layout) alone() bool { return len(l.domains) == 1 }

// owner returns the index of the member that owns a rail.
func (l *layout) owner(rail int) int { return rail % len(l.members()) }

// owned yields this rank's rails. All ranks take theirs in ascending order, so
// none waits in a circle.
func (l *layout) owned(yield func(rail int) bool) {
	for rail := l.index; rail < l.rails && yield(rail); rail += len(l.members()) {
		continue
	}
}

// others yields the rails that other members own. Each member starts at a
// different one, so that each GPU is read by one peer at a time.
func (l *layout) others(yield func(rail int) bool) {
	for step := range l.rails {
		if rail := (l.index + step) % l.rails; l.owner(rail) != l.index && !yield(rail) {
			return
		}
	}
}

// at yields each domain that has a member of this index, and the member's rank.
func (l *layout) at(index int) func(yield func(domain, rank int) bool) {
	return func(yield func(domain, rank int) bool) {
		for domain, ranks := range l.domains {
			if index < len(ranks) && !yield(domain, ranks[index]) {
				return
			}
		}
	}
}

// locate returns the domain of a rank, and its index there.
func (l *layout) locate(rank int) (domain, index int) {
	for domain, members := range l.domains {
		for index, member := range members {
			if member == rank {
				return domain, index
			}
		}
	}
	return -1, -1
}

// share returns the part of size bytes that travels on a rail.
func (l *layout) share(size, rail int) (at, n int) { return divide(size, l.rails, rail) }

// align is what the kernels move at a time. Pieces and shares start at multiples of it.
const align = ptx.UnitBytes

// pieceSize returns the bytes that each of n blocks may have of a room.
func pieceSize(room, n int) int { return max(room/n&^(align-1), align) }

// divide returns one of several adjacent, aligned parts that cover size. It may be empty.
func divide(size, parts, part int) (at, n int) {
	each := roundUp((size+parts-1)/parts, align)
	at = min(part*each, size)
	return at, min(each, size-at)
}
