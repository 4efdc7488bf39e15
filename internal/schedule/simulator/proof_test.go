package simulator

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/clusterenv/sdk/internal/schedule"
)

var layouts = flag.Int("layouts", 100, "how many random layouts to prove the schedules on")

// randomLayout returns hosts of uneven sizes, with their ranks in any order.
func randomLayout(r *rand.Rand) *schedule.Layout {
	hosts := []int{1, 1, 2, 1 + r.IntN(8), 1 + r.IntN(8), 1 + r.IntN(24)}[r.IntN(6)]
	if r.IntN(30) == 0 {
		hosts = 65 + r.IntN(10) // three levels of halving
	}
	least := 1 + r.IntN(3)
	spread := 1 + r.IntN(4)
	if hosts > 24 {
		least, spread = 1, 2
	}
	var hostOf []int32
	for host := range int32(hosts) {
		hostOf = append(hostOf, slices.Repeat([]int32{host}, least+r.IntN(spread))...)
	}
	if r.IntN(2) == 0 {
		r.Shuffle(len(hostOf), func(i, j int) { hostOf[i], hostOf[j] = hostOf[j], hostOf[i] })
	}
	return schedule.NewLayout(hostOf)
}

// randomShapes returns each rank's shape for a call. Uneven blocks are often empty or very long.
func randomShapes(r *rand.Rand, size int, kind schedule.Kind) []schedule.Shape {
	blocks := kind.SplitsSrc() || kind.SplitsDst()
	words := []int{1, 4, 40, 700}[r.IntN(4)]
	if blocks {
		words = 2 + 2*words/size
	}
	shape := schedule.Shape{Kind: kind, Root: r.IntN(size), Len: wordSize * r.IntN(words+1), Uneven: blocks && r.IntN(2) == 0}
	shapes := slices.Repeat([]schedule.Shape{shape}, size)
	inPlace := r.IntN(2) == 0
	for rank := range shapes {
		shapes[rank].InPlace = inPlace && r.IntN(4) > 0 && kind != schedule.Broadcast
	}
	if !shape.Uneven {
		return shapes
	}

	lengths := make([]int, size*size)
	for i := range lengths {
		lengths[i] = wordSize * []int{0, r.IntN(words + 1), r.IntN(words + 1), r.IntN(words*min(size, 8) + 1)}[r.IntN(4)]
	}
	length := func(from, to int) int {
		switch {
		case kind == schedule.AllToAll && inPlace:
			return lengths[min(from, to)*size+max(from, to)]
		case kind == schedule.AllToAll:
			return lengths[from*size+to]
		case kind.SplitsSrc():
			return lengths[to]
		}
		return lengths[from]
	}
	for rank := range shapes {
		s := &shapes[rank]
		src, dst := make([]int, size+1), make([]int, size+1)
		for peer := range size {
			src[peer+1], dst[peer+1] = src[peer]+length(rank, peer), dst[peer]+length(peer, rank)
		}
		if s.Len = length(rank, rank); kind.SplitsSrc() && s.HasSrc(rank) {
			s.SrcOffsets = src
		}
		if kind.SplitsDst() && s.HasDst(rank) {
			s.DstOffsets = dst
		}
	}
	return shapes
}

// TestSchedulesAreRight proves every algorithm that applies, not only the cheapest.
func TestSchedulesAreRight(t *testing.T) {
	tuning, proved := schedule.TinyTuning, map[string]bool{}
	count := *layouts
	if testing.Short() {
		count = 15
	}
	for seed := range uint64(count) {
		r := rand.New(rand.NewPCG(seed, 1))
		l := randomLayout(r)
		var calls []Call
		for kind := range schedule.Kinds {
			shapes, shared, plan := randomShapes(r, l.Size(), kind), []uint64{0, r.Uint64(), ^uint64(0)}[r.IntN(3)], schedule.NewPlan(l, &tuning, 0)
			plan.Shape = shapes[0]
			plan.Candidates(func(c schedule.Choice, _ float64) {
				proved[c.Algorithm.String()] = true
				calls = append(calls, Call{Shapes: shapes, Choice: &c, Shared: func(rank int) (src, dst bool) {
					return shared>>(rank%32)&1 != 0, shared>>(32+rank%32)&1 != 0 && shapes[rank].HasDst(rank)
				}})
			})
		}
		r.Shuffle(len(calls), func(i, j int) { calls[i], calls[j] = calls[j], calls[i] })
		// A plan reuses the rounds of a call that is repeated, whether or not the ranks export the same buffers.
		repeated := calls[len(calls)-1]
		repeated.Choice = nil
		calls = append(calls, repeated, Call{Shapes: repeated.Shapes}, Call{Shapes: repeated.Shapes}, repeated)
		if _, err := Prove(l, &tuning, seed, calls...); err != nil {
			t.Fatalf("seed %d, %d ranks on %d hosts: %v", seed, l.Size(), l.Hosts(), err)
		}
	}
	if len(proved) != int(schedule.Algorithms) {
		t.Errorf("only %v were proved", proved)
	}
}

// The proof must be able to fail.
func TestProofFindsFaults(t *testing.T) {
	l, tuning := schedule.EvenLayout(3, 1), schedule.TinyTuning
	for want, shapes := range map[string][]schedule.Shape{
		"waits for ever": {{Kind: schedule.Gather, Len: 8000}, {Kind: schedule.Gather, Len: 4000}},
		"wrong element":  {{Kind: schedule.AllReduce, Len: 80}}, // which is no work for this algorithm
	} {
		call := Call{Shapes: shapes, Choice: &schedule.Choice{Algorithm: schedule.Pairwise}}
		if _, err := Prove(l, &tuning, 1, call); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}
