package cpu

import (
	"reflect"
	"testing"
)

func TestGroupRanks(t *testing.T) {
	on := func(node uint64, place uint32) berth { return berth{node: node, place: place, shares: true} }
	for name, tt := range map[string]struct {
		berths []berth
		want   [][]int
	}{
		"cyclic":       {[]berth{on(7, 0), on(3, 0), on(7, 0), on(3, 0)}, [][]int{{0, 2}, {1, 3}}},
		"user's order": {[]berth{on(1, 2), on(2, 0), on(3, 1), on(1, 2)}, [][]int{{1}, {2}, {0, 3}}},
		"a large node stays together": {
			[]berth{on(1, 0), on(2, 0), on(1, 0), on(1, 0), on(1, 0)}, [][]int{{0, 2, 3}, {4}, {1}},
		},
		"TCP follows the nodes": {[]berth{{node: 1}, {node: 2}, {node: 1}, {node: 2}}, [][]int{{0}, {2}, {1}, {3}}},
	} {
		if got := groupRanks(tt.berths, 3); !reflect.DeepEqual(got, tt.want) {
			t.Errorf("%s: got %v, want %v", name, got, tt.want)
		}
	}
}

func TestPlaceOf(t *testing.T) {
	order := []string{"n10", "n1.cluster", "n2"}
	for host, want := range map[string]int{"n10": 0, "n1": 1, "n2.cluster": 2, "n1.other": 3, "n": 3} {
		if got := placeOf(host, order); got != want {
			t.Errorf("%s is at %d, want %d", host, got, want)
		}
	}
}

func TestCrowding(t *testing.T) {
	cpu0, cpu1, elsewhere := site{process: 1, allowed: []byte{1}}, site{process: 2, allowed: []byte{2}}, site{kernel: 9}
	both := site{process: 1, allowed: []byte{3}}
	for name, tt := range map[string]struct {
		sites   []site
		quota   float64
		threads int
		want    bool
	}{
		"a core each":       {[]site{cpu0, cpu1, elsewhere}, 0, 1, false},
		"one core for both": {[]site{cpu0, {process: 2, allowed: []byte{1}}}, 0, 1, true},
		"a quota":           {[]site{cpu0, cpu1}, 1.5, 1, true},
		"enough threads":    {[]site{both, both}, 2, 2, false},
		"too few threads":   {[]site{both, both}, 0, 1, true},
	} {
		tt.sites[0].quota = tt.quota
		own, err := decodeSite(tt.sites[0].encode())
		if err != nil {
			t.Fatal(err)
		}
		c := crowd{own: own}
		for _, s := range tt.sites {
			c.add(s)
		}
		if got, _ := c.density(tt.threads); got > 1 != tt.want {
			t.Errorf("%s: %v ranks a CPU", name, got)
		}
	}
}

func TestSharesCoverTheBuffer(t *testing.T) {
	for n := range 700 {
		for members := 1; members < 12; members++ {
			end := 0
			for member := range members {
				lo, hi := share(n, members, member)
				if lo != end || hi < lo || lo%8 != 0 && lo != n {
					t.Fatalf("share(%d, %d, %d) = %d, %d", n, members, member, lo, hi)
				}
				end = hi
			}
			if end != n {
				t.Fatalf("%d members cover %d of %d", members, end, n)
			}
		}
	}
}
