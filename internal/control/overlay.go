package control

import "slices"

// Each distance is an edge that every rank must make, and a tenth of the time of
// Join (BenchmarkJoin). With fewer, news takes more hops: up to half the factor for each.
const (
	minDistances = 3
	maxFactor    = 32
)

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

// overlayOf returns the overlay with the fewest distances, and of those the one with the least factor.
func overlayOf(size int) overlay {
	count := max(len(distancesBelow(size, maxFactor)), minDistances)
	for factor := 2; ; factor++ {
		if distances := distancesBelow(size, factor); len(distances) <= count {
			return overlay{size, distances}
		}
	}
}

func distancesBelow(size, factor int) (distances []int) {
	for distance, next := 1, 2; distance < size; distance, next = next, next*factor {
		distances = append(distances, distance)
	}
	return distances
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
