package schedule

import (
	"slices"
	"testing"
)

func TestSharesCoverTheBuffer(t *testing.T) {
	for n := range 700 {
		for parts := 1; parts < 12; parts++ {
			end := 0
			for part := range parts {
				lo, hi := share(n, parts, part, cacheLine)
				if lo != end || hi < lo || lo%cacheLine != 0 && lo != n {
					t.Fatalf("part %d of %d of %d bytes is %d to %d", part, parts, n, lo, hi)
				}
				end = hi
			}
			if end != n {
				t.Fatalf("%d parts cover %d of %d", parts, end, n)
			}
		}
	}
}

func TestLayout(t *testing.T) {
	l := NewLayout([]int32{1, 0, 1, 2, 1})
	for host, want := range [][]int32{{1}, {0, 2, 4}, {3}} {
		if got := l.Members(host); !slices.Equal(got, want) || l.HostOf(int(want[0])) != host {
			t.Errorf("host %d has %v, want %v", host, got, want)
		}
	}
	if l.Hosts() != 3 || l.Size() != 5 || l.smallest != 1 || l.largest != 3 {
		t.Errorf("%+v", l)
	}
}

func TestChoices(t *testing.T) {
	for _, tt := range []struct {
		hosts, ranks int
		kind         Kind
		length       int
		want         Algorithm
	}{
		{1, 8, AllReduce, 1 << 20, Shares},
		{1, 2, AllReduce, 1 << 20, Windows},
		{1024, 8, AllReduce, 8, Eager},
		{6, 1, AllReduce, 24 << 10, Halving},
		{64, 8, AllReduce, 256 << 10, Halving},
		{9, 8, AllReduce, 16 << 20, Ring},
		{32, 8, AllReduce, 1 << 30, Ring},
		{1024, 8, AllReduce, 1 << 30, Halving},
		{12, 1, Broadcast, 16 << 20, Chain},
		{1024, 8, Broadcast, 1 << 20, Tree},
		{6, 1, AllToAll, 4, Pairwise},
		{128, 8, AllToAll, 4, Bruck},
		{128, 8, AllToAll, 64 << 10, Pairwise},
		{9, 8, Gather, 64 << 10, Pairwise},
		{1024, 8, Gather, 64, Halving},
		{16, 4, Scan, 8, ScanDoubling},
		{16, 4, Scan, 64 << 20, ScanChain},
	} {
		p := NewPlan(EvenLayout(tt.hosts, tt.ranks), &DefaultTuning, 0)
		if p.Start(&Shape{Kind: tt.kind, Len: tt.length}, false, false); p.Algorithm != tt.want {
			t.Errorf("%v of %d bytes on %dx%d: %v, want %v", tt.kind, tt.length, tt.hosts, tt.ranks, p.Algorithm, tt.want)
		}
	}
}

// However long the data, and however many the ranks, a round is small.
func TestRoundsAreBounded(t *testing.T) {
	const hosts, ranks, total = 12_500, 8, 1 << 30
	p := NewPlan(EvenLayout(hosts, ranks), &DefaultTuning, 8)
	for kind := range Kinds {
		shape := Shape{Kind: kind, Len: total, InPlace: true}
		if kind.SplitsSrc() || kind.SplitsDst() {
			shape.Len /= hosts * ranks
		}
		p.Start(&shape, false, false)
		for round := 0; round < 6 && p.Next(); round++ {
			if len(p.Steps) > 2*hosts*ranks || p.Scratch > 2*DefaultTuning.Slice {
				t.Errorf("%v by %v: round %d has %d steps and %d bytes of scratch", kind, p.Algorithm, round, len(p.Steps), p.Scratch)
			}
			if i := slices.IndexFunc(p.Steps, func(s Step) bool { return s.Op == Copy && s.Src.Buffer == Staging }); kind == AllGather && i >= 0 && p.Steps[i].Len() < 256 {
				t.Errorf("a slice has only %d bytes of a block", p.Steps[i].Len())
			}
		}
	}
}

func countSteps(p *Plan, s *Shape) (steps int) {
	for p.Start(s, false, false); p.Next(); {
		steps += len(p.Steps)
	}
	return steps
}

func TestWarmPlanAllocatesNothing(t *testing.T) {
	for _, l := range []*Layout{EvenLayout(1, 4), EvenLayout(5, 4)} {
		p := NewPlan(l, &DefaultTuning, 0)
		allocations := testing.AllocsPerRun(2, func() {
			for kind := range Kinds {
				for _, length := range []int{8, 1 << 20} {
					countSteps(p, &Shape{Kind: kind, Len: length})
				}
			}
		})
		if allocations > 0 {
			t.Errorf("%v allocations on %d hosts", allocations, l.Hosts())
		}
	}
}

func BenchmarkPlan(b *testing.B) {
	for name, l := range map[string]*Layout{"1x2": EvenLayout(1, 2), "2x1": EvenLayout(2, 1)} {
		b.Run(name, func(b *testing.B) {
			p := NewPlan(l, &DefaultTuning, 0)
			for b.Loop() {
				countSteps(p, &Shape{Len: 4096})
			}
		})
	}
}
