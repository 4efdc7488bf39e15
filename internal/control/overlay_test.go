package control

import (
	"slices"
	"testing"

	"github.com/clusterenv/sdk/internal/control/wire"
)

func overlays() (all []overlay) {
	for size := 1; size <= 300; size++ {
		all = append(all, overlayOf(size))
	}
	return append(all, overlayOf(1024), overlayOf(1297), overlayOf(wire.MaxRanks))
}

func TestOneOfTwoNeighboursDials(t *testing.T) {
	for _, o := range overlays() {
		for rank := range o.size {
			neighbours := o.neighbours(rank)
			if len(neighbours) > 8 {
				t.Fatalf("rank %d of %d has neighbours %v", rank, o.size, neighbours)
			}
			for _, peer := range append(o.dialedBy(rank), neighbours...) {
				dials, dialed := slices.Contains(o.dialedBy(rank), peer), slices.Contains(o.dialedBy(peer), rank)
				if !slices.Contains(o.neighbours(peer), rank) || dials == dialed && o.size > 2 || peer == (rank+1)%o.size && !dials {
					t.Fatalf("of %d ranks, %d dials %v and %d dials %v", o.size, rank, o.dialedBy(rank), peer, o.dialedBy(peer))
				}
			}
		}
	}
}

func TestTreeListsTheRanksInOrder(t *testing.T) {
	for _, o := range overlays() {
		next := 0
		var visit func(rank int)
		visit = func(rank int) {
			if rank != next {
				t.Fatalf("of %d ranks, %d comes in place of %d", o.size, rank, next)
			}
			next++
			for _, child := range o.children(rank) {
				if !slices.Contains(o.neighbours(rank), child) {
					t.Fatalf("of %d ranks, %d has no edge to its child %d", o.size, rank, child)
				}
				visit(child)
			}
		}
		if visit(0); next != o.size {
			t.Fatalf("the tree holds %d of %d ranks", next, o.size)
		}
	}
}

// spread returns how many ranks get news from the first that is alive, and in how many hops.
func (o overlay) spread(dead func(rank int) bool) (reached, alive, hops int) {
	heard := make([]bool, o.size)
	var front []int
	for rank := range heard {
		if heard[rank] = dead(rank); !heard[rank] {
			if alive++; alive == 1 {
				front, heard[rank] = []int{rank}, true
			}
		}
	}
	for hops = -1; len(front) > 0; hops++ {
		var next []int
		for _, rank := range front {
			reached++
			for _, peer := range o.neighbours(rank) {
				if !heard[peer] {
					next, heard[peer] = append(next, peer), true
				}
			}
		}
		front = next
	}
	return reached, alive, hops
}

func TestNewsGoesRoundALostHost(t *testing.T) {
	for _, o := range overlays() {
		for _, hosts := range []int{2, 3, 4, 5, 8} {
			for layout, dead := range map[string]func(int) bool{
				"block":  func(rank int) bool { return rank*hosts/o.size == 1 },
				"cyclic": func(rank int) bool { return rank%hosts == 1 },
			} {
				if reached, alive, _ := o.spread(dead); reached != alive {
					t.Errorf("%d ranks on %d hosts, %s: %d of %d are reached", o.size, hosts, layout, reached, alive)
				}
			}
		}
	}
}

func TestNewsTakesFewHops(t *testing.T) {
	for size, most := range map[int]int{16: 2, 1024: 12, wire.MaxRanks: 60} {
		if _, _, hops := overlayOf(size).spread(func(int) bool { return false }); hops > most {
			t.Errorf("%d ranks: %d hops, want at most %d", size, hops, most)
		}
	}
}
