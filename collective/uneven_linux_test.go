package collective_test

import (
	"context"
	"errors"
	"runtime"
	"testing"

	"github.com/clusterenv/sdk/collective"
)

// makeCallOfEachKind has the name that allocationsInCalls looks for.
func makeCallOfEachKind(ctx context.Context, c *collective.Comm, dst, src []int32, counts, pairs []int, records []particle) error {
	all, own, exchanged := total(counts), counts[c.Rank()], total(pairs)
	return errors.Join(
		collective.AllGatherV(ctx, c, dst[:all], src[:own], counts),
		collective.GatherV(ctx, c, dst[:all], src[:own], counts, 1),
		collective.ScatterV(ctx, c, dst[:own], src[:all], counts, 1),
		collective.ReduceScatterV(ctx, c, dst[:own], src[:all], counts, collective.Avg),
		collective.AllToAllV(ctx, c, dst[:exchanged], pairs, src[:exchanged], pairs),
		collective.Scan(ctx, c, dst[:all], src[:all], collective.Xor),
		collective.AllReduce(ctx, c, dst[:all], src[:all], collective.Avg),
		collective.Broadcast(ctx, c, records, 0),
	)
}

func TestSteadyUnevenCallsAllocateNothing(t *testing.T) {
	defer func(rate int) { runtime.MemProfileRate = rate }(runtime.MemProfileRate)
	runtime.MemProfileRate = 1
	const repeats = 20
	for _, layout := range []string{"aaa", "aab"} {
		w := newWorld(t, layout)
		allocations := func(times int) int64 {
			before := allocationsInCalls()
			w.must(t, func(c *collective.Comm) (err error) {
				dst, src, records := make([]int32, 9000), make([]int32, 9000), make([]particle, 5)
				pairs := []int{100 * c.Rank(), 100 * (c.Rank() + 1), 100 * (c.Rank() + 2)}
				for i := 0; i < times && err == nil; i++ {
					for _, counts := range [][]int{{1, 0, 2}, {5000, 3, 2000}} {
						err = errors.Join(err, makeCallOfEachKind(t.Context(), c, dst, src, counts, pairs, records))
					}
				}
				return err
			})
			return allocationsInCalls() - before
		}
		// One allocation in any call would make six in each repeat.
		if first, steady := allocations(2), allocations(repeats); first == 0 || steady >= 2*repeats {
			t.Errorf("%s: %d allocations at first, and %d in %d repeats", layout, first, steady, repeats)
		}
	}
}
