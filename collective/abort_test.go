package collective_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/clusterenv/sdk/collective"
)

// groupsOf splits w, and returns each rank's group by its rank in w. Within a group the order is reversed.
func groupsOf(t *testing.T, w world, color func(rank int) int) world {
	t.Helper()
	groups := make(world, len(w))
	t.Cleanup(groups.close)
	errs := together(len(w), func(i int) (err error) {
		groups[i], err = w[i].Split(t.Context(), color(i), -i)
		return err
	})
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
	return groups
}

func byParity(rank int) int { return rank % 2 }

func TestAbort(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, w world) {
		cause := errors.New("the disk is full")
		time.AfterFunc(20*time.Millisecond, func() { w[1].Abort(cause) })
		errs := w.each(func(c *collective.Comm) error { // rank 2 is late, so that the others are in the call
			for c.Rank() == 2 && c.Err() == nil {
				time.Sleep(time.Millisecond)
			}
			return c.Barrier(t.Context())
		})
		for rank, err := range errs {
			mustContain(t, err, "rank 1 on", "aborted: the disk is full")
			got := mustBe[*collective.AbortError](t, err).Cause
			if mustBe[*collective.RankError](t, err).Rank != 1 || got.Error() != cause.Error() || errors.Is(got, cause) != (rank == 1) {
				t.Errorf("rank %d: %v", rank, err)
			}
		}
		if w[0].Abort(errors.New("later")); !errors.Is(w[0].Err(), errs[0]) {
			t.Errorf("the first cause did not stick: %v", w[0].Err())
		}
	})
}

func TestAbortWithOddCauses(t *testing.T) {
	unrelated := newWorld(t, "aa")
	unrelated[1].Close()
	for want, cause := range map[string]error{
		"no cause":   nil,
		"xxxx":       errors.New(strings.Repeat("x", 2<<20)),
		"has closed": unrelated[0].Barrier(t.Context()),
		"rank 7":     &collective.MismatchError{Claims: [2]collective.Claim{{Rank: 0}, {Rank: 7}}},
	} {
		w := newWorld(t, "ab")
		w[0].Abort(cause)
		err := w[1].Barrier(t.Context())
		if mustContain(t, mustBe[*collective.AbortError](t, err), want); errors.Is(err, collective.ErrLost) {
			t.Errorf("%s: a rank of this job counts as lost", want)
		}
	}
	w := newWorld(t, "ab")
	w[0].Close()
	if w[0].Abort(errors.New("too late")); !errors.Is(w[0].Err(), collective.ErrClosed) || w[1].Err() != nil {
		t.Errorf("Abort after Close: %v, %v", w[0].Err(), w[1].Err())
	}
}

func TestAbortCarriesAMismatch(t *testing.T) {
	w := newWorld(t, "abc")
	w[0].Abort(fmt.Errorf("checking: %w", &collective.MismatchError{Claims: [2]collective.Claim{{Rank: 1, Text: "has 3 layers"}, {Rank: 2, Text: "has 4"}}}))
	if got := mustBe[*collective.MismatchError](t, w[2].Barrier(t.Context())).Claims; got[0].Text != "has 3 layers" || got[1].Rank != 2 || got[1].Host == "" {
		t.Errorf("got %+v", got)
	}
}

func TestParentsFailureReachesItsGroups(t *testing.T) {
	w := newWorld(t, "aabbcc")
	groups := groupsOf(t, w, byParity)
	inner := groupsOf(t, groups, func(int) int { return 0 })
	groups.close() // the failure must get past them
	waiting := inner[0].Go(t.Context(), func(ctx context.Context, c *collective.Comm) error { return c.Barrier(ctx) })
	w[5].Abort(errors.New("enough"))

	outside := mustBe[*collective.RankError](t, waiting.Wait())
	if mustContain(t, outside, "rank 5 of the job on"); outside.Rank != -1 || outside.JobRank() != 5 {
		t.Errorf("in the other group: rank %d, and %d in the job", outside.Rank, outside.JobRank())
	}
	member := mustBe[*collective.RankError](t, inner[5].Err())
	if mustContain(t, member, "rank 0 (rank 5 of the job) on"); member.Rank != 0 || member.JobRank() != 5 {
		t.Errorf("in its own group: rank %d, and %d in the job", member.Rank, member.JobRank())
	}
}

func TestParentsDeadlineReachesItsGroups(t *testing.T) {
	w := newWorld(t, "aabb")
	groups := groupsOf(t, w, byParity)
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	_ = w[0].Barrier(ctx)
	got := mustBe[*collective.MissingError](t, groups[0].Err())
	if mustContain(t, got, "ranks 1-3 of the job"); !slices.Equal(got.Ranks, []int{0}) || !slices.Equal(got.JobRanks(), []int{1, 2, 3}) {
		t.Errorf("missing %v, and %v in the job", got.Ranks, got.JobRanks())
	}
}

func TestGroupFailsAloneUntilItsParentIsAborted(t *testing.T) {
	w := newWorld(t, "aabb")
	groups := groupsOf(t, w, byParity)
	groups[3].Close()
	err := groups[1].Barrier(t.Context())
	mustContain(t, err, "rank 0 (rank 3 of the job) on", "has closed")
	w.must(t, func(c *collective.Comm) error { return c.Barrier(t.Context()) })

	w[1].Abort(fmt.Errorf("step 7: %w", err))
	for _, c := range []*collective.Comm{w[0], groups[2]} {
		if err := c.Barrier(t.Context()); !errors.Is(err, collective.ErrLost) || mustBe[*collective.RankError](t, err).JobRank() != 3 {
			t.Errorf("got %v", err)
		}
	}
	// Rank 3 left only the group, so it is still one of the survivors, which outlive their failed parent.
	w.must(t, func(c *collective.Comm) error {
		survivors, err := c.Shrink(t.Context())
		if err != nil {
			return err
		}
		defer survivors.Close()
		if survivors.Size() != len(w) {
			t.Errorf("%d ranks go on", survivors.Size())
		}
		return survivors.Barrier(t.Context())
	})
}

func TestClosingTheParentLeavesItsGroups(t *testing.T) {
	w := newWorld(t, "aabb")
	groups := groupsOf(t, w, byParity)
	w.close()
	groups.must(t, func(c *collective.Comm) error { return c.Barrier(t.Context()) })
}
