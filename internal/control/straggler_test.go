package control

import (
	"slices"
	"testing"

	"github.com/clusterenv/sdk/internal/control/wire"
)

func TestAbsentFailsNothing(t *testing.T) {
	worlds := joinAll(t, 12)
	for rank, w := range worlds {
		w.SetStatus(func(int) wire.Status { return wire.Status{Entered: 128 - uint64(rank/10)} })
	}
	if got := patiently(func() []int { return worlds[3].Absent(t.Context(), 128) }, []int{10, 11}); got != nil || worlds[3].Fault() != nil {
		t.Errorf("absent: %v; fault: %v", got, worlds[3].Fault())
	}
}

// patiently returns nil once ask gives want, or else its last answer. On a busy machine the first answers lack some ranks.
func patiently(ask func() []int, want []int) (got []int) {
	for range 20 {
		if got = ask(); slices.Equal(got, want) {
			return nil
		}
	}
	return append(got, -1)
}

// Two of three hosts freeze, and the ranks of the third have no neighbour left.
func TestDeadlineListsOnlyTheFrozenRanks(t *testing.T) {
	const size = 12
	isFrozen := func(rank int) bool { return rank%3 != 0 }
	if reached, alive, _ := overlayOf(size).spread(isFrozen); reached == alive {
		t.Fatal("the overlay is not parted")
	}
	worlds := joinAll(t, size)
	var frozen []int
	for rank, w := range worlds {
		w.SetStatus(func(int) wire.Status { return wire.Status{Entered: 1} })
		if isFrozen(rank) {
			frozen = append(frozen, rank)
			w.mu.Lock()
			defer w.mu.Unlock()
		}
	}
	_ = worlds[0].Fail(&wire.Fault{Kind: wire.Missing, Who: worlds[0].Claim(0, "reached its deadline"), Seq: 1})
	if got := patiently(func() []int { return worlds[0].Settle().Ranks }, frozen); got != nil {
		t.Errorf("missing %v", got)
	}
}
