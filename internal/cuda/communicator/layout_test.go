package communicator

import (
	"slices"
	"testing"
)

// Every way to put five ranks on three hosts.
func TestLayoutsAgree(t *testing.T) {
	const ranks, hosts = 5, 3
	for code := range hosts * hosts * hosts * hosts * hosts {
		keys := make([]int, ranks)
		for rank := range keys {
			keys[rank], code = code%hosts, code/hosts
		}
		for rank := range ranks {
			l := newLayout(keys, rank)
			if domain, index := l.locate(rank); domain != l.domain || index != l.index || l.members()[index] != rank {
				t.Fatalf("hosts %v: rank %d is misplaced in %+v", keys, rank, l)
			}
			owned, others := slices.Collect(l.owned), slices.Collect(l.others)
			if len(owned)+len(others) != l.rails || owned[0] != l.index {
				t.Fatalf("hosts %v: rank %d owns %v and leaves %v of %d rails", keys, rank, owned, others, l.rails)
			}
			for rail := range l.rails {
				if mine := l.members()[l.owner(rail)] == rank; mine != slices.Contains(owned, rail) || mine == slices.Contains(others, rail) {
					t.Fatalf("hosts %v: rank %d is wrong about rail %d", keys, rank, rail)
				}
			}
		}
	}
}

func TestSharesCoverTheBuffer(t *testing.T) {
	for rails := 1; rails <= 8; rails++ {
		l := layout{rails: rails}
		for size := range 300 {
			next := 0
			for rail := range rails {
				at, n := l.share(size, rail)
				if at != next || n < 0 || n > 0 && at%align != 0 {
					t.Fatalf("%d bytes on %d rails: share %d is %d bytes at %d", size, rails, rail, n, at)
				}
				next += n
			}
			if next != size {
				t.Fatalf("%d bytes on %d rails: the shares cover %d", size, rails, next)
			}
		}
	}
}
