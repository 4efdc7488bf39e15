package control

import "slices"

// maxDistances keeps a rank's edges, and so its cost of joining, the same in a
// world of any size (BenchmarkJoin). News takes a few more hops instead.
// With three, the longest would often not reach past a host, which blame and Shrink count on.
const maxDistances = 4

// An overlay says which ranks are neighbours: those at one of a few distances
// around the ring, each a multiple of the one before. The first are 1 and 2, so
// the loss of a host leaves the rest connected, whether hosts hold runs of ranks
// or take turns.
//
// It holds a tree, in which every subtree is a run of ranks with its top first.
type overlay struct {
	size      int
	distances []int
}

func overlayOf(size int) overlay {
	for factor := 2; ; factor++ {
		o := overlay{size: size}
		for distance, next := 1, 2; distance < size; distance, next = next, next*factor {
			o.distances = append(o.distances, distance)
		}
		if len(o.distances) <= maxDistances {
			return o
		}
	}
}

// neighbours returns the ranks that rank has an edge to. Some may come twice.
func (o overlay) neighbours(rank int) (ranks []int) {
	for _, distance := range o.distances {
		ranks = append(ranks, (rank+distance)%o.size, (rank-distance+o.size)%o.size)
	}
	return ranks
}

// dialedBy returns the neighbours that rank dials in a world whose members are known.
// The others dial it. Each rank dials the next, so one that dies before its own dials is still missed.
func (o overlay) dialedBy(rank int) (ranks []int) {
	for _, distance := range o.distances {
		back := o.size - distance
		leftToPeer := slices.Contains(o.distances, back) && (back < distance || back == distance && rank >= back)
		if distance == 1 || !leftToPeer {
			ranks = append(ranks, (rank+distance)%o.size)
		}
	}
	return ranks
}

// parent returns the rank above rank > 0: it is behind by the longest distance that divides rank.
func (o overlay) parent(rank int) (parent int) {
	for _, distance := range o.distances {
		if rank%distance == 0 {
			parent = rank - distance
		}
	}
	return parent
}

// children returns the ranks below rank, in ascending order.
func (o overlay) children(rank int) (ranks []int) {
	for _, distance := range o.distances {
		if child := rank + distance; child < o.size && o.parent(child) == rank {
			ranks = append(ranks, child)
		}
	}
	return ranks
}
