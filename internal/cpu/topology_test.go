package cpu

import (
	"reflect"
	"testing"
)

func TestLayoutOf(t *testing.T) {
	on := func(node uint64, order uint32) placement { return placement{node: node, order: order, shares: true} }
	for name, tt := range map[string]struct {
		placements []placement
		want       [][]int32
	}{
		"cyclic":       {[]placement{on(7, 0), on(3, 0), on(7, 0), on(3, 0)}, [][]int32{{0, 2}, {1, 3}}},
		"user's order": {[]placement{on(1, 2), on(2, 0), on(3, 1), on(1, 2)}, [][]int32{{1}, {2}, {0, 3}}},
		"a large node stays together": {
			[]placement{on(1, 0), on(2, 0), on(1, 0), on(1, 0), on(1, 0)}, [][]int32{{0, 2, 3}, {4}, {1}},
		},
		"TCP follows the nodes": {[]placement{{node: 1}, {node: 2}, {node: 1}, {node: 2}}, [][]int32{{0}, {2}, {1}, {3}}},
	} {
		var got [][]int32
		l := layoutOf(tt.placements, 3)
		for host := range l.Hosts() {
			got = append(got, l.Members(host))
		}
		if !reflect.DeepEqual(got, tt.want) {
			t.Errorf("%s: got %v, want %v", name, got, tt.want)
		}
	}
}

func TestOrderOf(t *testing.T) {
	order := []string{"n10", "n1.cluster", "n2"}
	for host, want := range map[string]int{"n10": 0, "n1": 1, "n2.cluster": 2, "n1.other": 3, "n": 3} {
		if got := orderOf(host, order); got != want {
			t.Errorf("%s is at %d, want %d", host, got, want)
		}
	}
}

func TestOversubscription(t *testing.T) {
	cpu0, cpu1, elsewhere := locality{process: 1, allowed: []byte{1}}, locality{process: 2, allowed: []byte{2}}, locality{kernel: 9}
	both := locality{process: 1, allowed: []byte{3}}
	for name, tt := range map[string]struct {
		ranks   []locality
		quota   float64
		threads int
		want    bool
	}{
		"a core each":       {[]locality{cpu0, cpu1, elsewhere}, 0, 1, false},
		"one core for both": {[]locality{cpu0, {process: 2, allowed: []byte{1}}}, 0, 1, true},
		"a quota":           {[]locality{cpu0, cpu1}, 1.5, 1, true},
		"enough threads":    {[]locality{both, both}, 2, 2, false},
		"too few threads":   {[]locality{both, both}, 0, 1, true},
	} {
		own, err := decodeLocality(tt.ranks[0].encode())
		if err != nil {
			t.Fatal(err)
		}
		c := competitors{own: own}
		for _, s := range tt.ranks {
			c.add(s)
		}
		if got := c.load(tt.threads, func() (float64, uint64) { return tt.quota, 0 }).ranksPerCPU; got > 1 != tt.want {
			t.Errorf("%s: %v ranks a CPU", name, got)
		}
	}
}
