package network

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

const (
	fullRate  = 1000.0
	maxRounds = 2 + 4 + retests
)

// A cluster is a simulated network.
type cluster struct {
	hosts     int
	out, in   map[int]float64 // where a host is not at fullRate
	hostState map[int]State
	dead      map[int]bool
	pathState map[pair]State
	pathRate  map[pair]float64
	machine   map[int]int // hosts with the same number above 0 are three times as fast with each other
	busy      bool        // CPUs hold transfers back at random, and a first try may time out
	minRate   float64

	rounds int
	peers  int // the paths tried from or to host 0
	tried  map[pair]bool
}

func (c *cluster) Round(n int, test func(i int)) {
	c.rounds++
	for i := range n {
		test(i)
	}
}

func (c *cluster) Paths(_ context.Context, from int, to []int) []State {
	if c.dead[from] {
		return nil
	}
	states := make([]State, len(to))
	for i, host := range to {
		p := pairOf(from, host)
		if p[0] == 0 {
			c.peers++
		}
		states[i] = cmp.Or(c.hostState[from], c.hostState[host], c.pathState[p])
		if c.dead[host] {
			states[i] = Unreachable
		}
		if c.busy && !c.tried[p] && rand.N(50) == 0 {
			c.tried[p], states[i] = true, Unreachable
		}
	}
	return states
}

func (c *cluster) Speed(_ context.Context, from, to int, _ bool) (Speed, bool) {
	rate := min(cmp.Or(c.out[from], fullRate), cmp.Or(c.in[to], fullRate), cmp.Or(c.pathRate[pairOf(from, to)], fullRate))
	if m := c.machine[from]; m > 0 && m == c.machine[to] {
		rate *= 3
	}
	if c.busy {
		return Speed{Rate: min(rate, fullRate*(0.05+rand.Float64())), Ceiling: rate}, true
	}
	return Speed{Rate: rate, Ceiling: rate}, true
}

func (c *cluster) examine() (Result, string) {
	c.tried = map[pair]bool{}
	r := Examine(context.Background(), c.hosts, c, Options{MinRate: c.minRate})
	var faults []string
	for _, f := range r.Faults {
		faults = append(faults, fmt.Sprint(f.State, f.Hosts))
	}
	slices.Sort(faults)
	return r, fmt.Sprint(faults)
}

func TestPlantedFaults(t *testing.T) {
	type rates = map[int]float64
	sizes := []int{4, 5, 6, 64, 1000}
	if testing.Short() {
		sizes = sizes[:4]
	}
	for _, hosts := range sizes {
		for name, tc := range map[string]struct {
			*cluster
			want string
		}{
			"healthy":             {&cluster{}, "[]"},
			"healthy but busy":    {&cluster{busy: true}, "[]"},
			"just over half":      {&cluster{out: rates{2: 510}}, "[]"},
			"just under half":     {&cluster{out: rates{2: 490}, in: rates{2: 490}}, "[slow[2]]"},
			"slow to send":        {&cluster{out: rates{0: 100}}, "[slow[0]]"},
			"slow to receive":     {&cluster{in: rates{3: 100}}, "[slow[3]]"},
			"two slow neighbours": {&cluster{out: rates{1: 300, 2: 1}, in: rates{1: 300, 2: 1}}, "[slow[1] slow[2]]"},
			"either side of one":  {&cluster{out: rates{1: 300, 3: 300}, in: rates{1: 300, 3: 300}}, "[slow[1] slow[3]]"},
			"a slow path":         {&cluster{pathRate: map[pair]float64{{1, 2}: 100}}, "[slow[1 2]]"},
			"cut off":             {&cluster{hostState: map[int]State{0: Unreachable}}, "[unreachable[0]]"},
			"a cut path":          {&cluster{pathState: map[pair]State{{1, 3}: Unreachable}}, "[unreachable[1 3]]"},
			"two cut paths":       {&cluster{pathState: map[pair]State{{1, 3}: Unreachable, {0, 3}: Unreachable}}, "[unreachable[3]]"},
			"two black holes":     {&cluster{hostState: map[int]State{1: DropsLarge, 2: DropsLarge}}, "[drops large[1] drops large[2]]"},
			"stalled and slow":    {&cluster{hostState: map[int]State{1: Stalls}, out: rates{2: 9}}, "[slow[2] stalls[1]]"},
			"one below minimum":   {&cluster{out: rates{2: 700}, minRate: 800}, "[below minimum[2]]"},
		} {
			tc.hosts = hosts
			if r, got := tc.examine(); got != tc.want || tc.rounds > maxRounds || r.Paths != min(hosts*(hosts-1)/2, hosts*nearest) {
				t.Errorf("%s among %d: got %s from %d paths in %d rounds, want %s", name, hosts, got, r.Paths, tc.rounds, tc.want)
			}
		}
	}
}

func TestAnyTwoHostsMayShareAMachineOrBeSlow(t *testing.T) {
	for hosts := 5; hosts <= 9; hosts++ {
		check := func(c *cluster, want string) {
			t.Helper()
			c.hosts, c.in = hosts, c.out
			if _, got := c.examine(); got != want || c.rounds > maxRounds {
				t.Errorf("among %d with machines %v and rates %v: got %s in %d rounds, want %s", hosts, c.machine, c.out, got, c.rounds, want)
			}
		}
		for b := range hosts {
			for a := range b {
				check(&cluster{out: map[int]float64{a: 333, b: 333}}, fmt.Sprintf("[slow[%d] slow[%d]]", a, b))
				shared := map[int]int{a: 1, b: 1}
				check(&cluster{machine: shared}, "[]")
				for slow := range hosts {
					if shared[slow] == 0 {
						check(&cluster{machine: shared, out: map[int]float64{slow: 400}}, fmt.Sprintf("[slow[%d]]", slow))
					}
				}
			}
		}
	}
}

func TestASlowPathBesideHostsThatShareAMachine(t *testing.T) {
	for minRate, want := range map[float64]string{0: "[slow[5 6]]", 500: "[below minimum[5 6]]"} {
		c := &cluster{hosts: 8, machine: map[int]int{0: 1, 1: 1, 2: 1}, pathRate: map[pair]float64{{5, 6}: 100}, minRate: minRate}
		if _, got := c.examine(); got != want || c.rounds > maxRounds+1 {
			t.Errorf("got %s in %d rounds, want %s", got, c.rounds, want)
		}
	}
}

func TestPathsToDeadHostsAreHeldAgainstNoOther(t *testing.T) {
	if _, got := (&cluster{hosts: 5, dead: map[int]bool{2: true, 3: true}}).examine(); got != "[]" {
		t.Errorf("got %s", got)
	}
}

// To a leader that is cut off, all other hosts are dead.
func TestOneHostsPathsAreNotEveryPath(t *testing.T) {
	c := &cluster{hosts: 6, dead: map[int]bool{1: true, 2: true, 3: true, 4: true, 5: true}}
	if r, got := c.examine(); r.Everywhere != Good || got != "[]" {
		t.Errorf("got %q and %s", r.Everywhere, got)
	}
}

func TestWhenAllAreAlike(t *testing.T) {
	if r, _ := (&cluster{hosts: 7, minRate: 2 * fullRate}).examine(); len(r.Faults) != 7 || r.Faults[0].State != BelowMinimum {
		t.Errorf("below the minimum, the faults are %v", r.Faults)
	}
	all := map[int]State{0: DropsLarge, 1: DropsLarge, 2: DropsLarge}
	if r, got := (&cluster{hosts: 3, hostState: all}).examine(); r.Everywhere != DropsLarge || got != "[]" {
		t.Errorf("with no good path, got %q and %s", r.Everywhere, got)
	}
	if _, got := (&cluster{hosts: 2, hostState: all}).examine(); got != "[drops large[0 1]]" {
		t.Errorf("between two, got %s", got)
	}
}

func TestExactlyTheSlowHostsAreNamed(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := &cluster{hosts: rapid.IntRange(3, 60).Draw(t, "hosts"), out: map[int]float64{}}
		c.in = c.out
		want := []string{}
		for _, host := range rapid.SliceOfNDistinct(rapid.IntRange(0, c.hosts-1), 0, max(1, 2*c.hosts/5), rapid.ID).Draw(t, "slow") {
			c.out[host], want = rapid.Float64Range(1, 499).Draw(t, "rate"), append(want, fmt.Sprintf("slow[%d]", host))
		}
		slices.Sort(want)
		if _, got := c.examine(); got != fmt.Sprint(want) || c.rounds > maxRounds {
			t.Fatalf("got %s in %d rounds, want %s", got, c.rounds, want)
		}
	})
}

func TestFirstRoundsCoverTheRing(t *testing.T) {
	for n := 2; n < 40; n++ {
		seen := map[pair]bool{}
		for _, round := range firstRounds(n) {
			busy := map[int]bool{}
			for _, p := range round {
				if busy[p[0]] || busy[p[1]] || seen[p] {
					t.Fatalf("among %d, %v is repeated or shares a host in %v", n, p, round)
				}
				busy[p[0]], busy[p[1]], seen[p] = true, true, true
			}
		}
		for i := range n {
			if !seen[pairOf(i, (i+1)%n)] {
				t.Errorf("among %d, the link after %d is not measured", n, i)
			}
		}
	}
}

func TestLargeJobsTryABoundedNumberOfPaths(t *testing.T) {
	if to := targets(99_999, 100_000, nearest); len(to) != nearest+7 || to[0] != 0 || to[len(to)-1] != 32767 {
		t.Errorf("a host tries %d others, from %d to %d", len(to), to[0], to[len(to)-1])
	}
}

func TestAllNetworksFitTheTableOfNeighbours(t *testing.T) {
	for _, hosts := range []int{5, 300, 301, 600, 1000, 2100} {
		c := &cluster{hosts: hosts}
		Examine(t.Context(), hosts, c, Options{})
		for range networks - 1 {
			if r := Examine(t.Context(), hosts, c, Options{PathsOnly: true}); hosts <= 300 && r.Paths != hosts*(hosts-1)/2 {
				t.Errorf("among %d, only %d paths are tried", hosts, r.Paths)
			}
		}
		if c.peers > 1000 {
			t.Errorf("among %d, a host has %d neighbours", hosts, c.peers)
		}
	}
}

func TestFewPathsNameTheHostsThatAreCutOff(t *testing.T) {
	c := &cluster{hostState: map[int]State{700: Unreachable, 701: Unreachable}}
	if r := Examine(t.Context(), 1000, c, Options{PathsOnly: true}); fmt.Sprint(r.Faults) != "[{unreachable [700] 0} {unreachable [701] 0}]" {
		t.Errorf("the faults are %v", r.Faults)
	}
}
