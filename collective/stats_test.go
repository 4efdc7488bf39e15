package collective_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"runtime/trace"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/clusterenv/sdk/collective"
)

func TestStatsCountEveryCall(t *testing.T) {
	const rounds = 400 // past the calls that are all clocked
	onEveryTransport(t, func(t *testing.T, w world) {
		w.must(t, func(c *collective.Comm) error {
			ctx, start := t.Context(), time.Now()
			short, long, all := make([]int32, 2), make([]float32, 5000), make([]int32, 6)
			for range rounds {
				_ = c.Stats()
				if err := errors.Join(collective.AllReduce(ctx, c, short, short, collective.Sum), collective.AllGather(ctx, c, all, short)); err != nil {
					return err
				}
			}
			_, valueErr := collective.BroadcastValue(ctx, c, "abc", 0)
			err := errors.Join(valueErr, collective.AllReduce(ctx, c, long, long, collective.Avg),
				collective.SendMessage(ctx, c, all, c.Rank(), 0),
				c.Go(ctx, func(ctx context.Context, c *collective.Comm) error { return c.Barrier(ctx) }).Wait())
			_, recvErr := collective.RecvMessage[int32](ctx, c, c.Rank(), 0)

			want := map[string][2]int64{
				"AllReduce": {rounds + 1, 8*rounds + 20000}, "AllGather": {rounds, 24 * rounds}, "BroadcastValue": {1, 6},
				"SendMessage": {1, 24}, "RecvMessage": {1, 24}, "Barrier": {1, 0},
			}
			calls := c.Stats().Calls
			for kind, got := range calls {
				limit := time.Since(start)
				if got.Count >= rounds { // an estimate, in which a slow sample can stand for 256 calls
					limit *= 256
				}
				if [2]int64{got.Count, got.Bytes} != want[kind] || got.Time <= 0 || got.Time > limit {
					t.Errorf("%s: got %+v in %v; want count and bytes %v", kind, got, time.Since(start), want[kind])
				}
			}
			if len(calls) != len(want) {
				t.Errorf("got %v", calls)
			}
			return errors.Join(err, recvErr)
		})
	})
}

func TestObserver(t *testing.T) {
	var mu sync.Mutex
	var seen []string
	start := time.Now()
	w := newWorld(t, "aa", collective.WithObserver(func(call collective.Call) {
		mu.Lock()
		defer mu.Unlock()
		seen = append(seen, fmt.Sprint(call.Kind, " ", call.Bytes, " ", call.Err != nil))
		if call.Start.Before(start) || call.Duration < 0 || time.Since(call.Start) < call.Duration {
			t.Errorf("%+v lies outside the test", call)
		}
	}))
	w.must(t, func(c *collective.Comm) error {
		group, err := c.Split(t.Context(), 0, 0)
		if err != nil {
			return err
		}
		defer group.Close()
		for range 100 {
			err = errors.Join(err, sum(t.Context(), group, 3))
		}
		_ = collective.Broadcast(t.Context(), c, []int8{1}, 9)
		if _, counted := c.Stats().Calls["AllReduce"]; counted {
			t.Error("a group's calls count for its parent")
		}
		return errors.Join(err, group.Barrier(t.Context()))
	})
	want := slices.Repeat(append(slices.Repeat([]string{"AllReduce 12 false"}, 100), "Barrier 0 false", "Broadcast 1 true", "Split 0 false"), 2)
	if !slices.Equal(slices.Sorted(slices.Values(seen)), slices.Sorted(slices.Values(want))) {
		t.Errorf("saw %d calls, of these kinds: %q", len(seen), slices.Compact(slices.Sorted(slices.Values(seen))))
	}
}

func TestCallsAreRegionsOfATrace(t *testing.T) {
	c := newWorld(t, "a")[0]
	for range 100 {
		_ = c.Barrier(t.Context())
	}
	var out bytes.Buffer
	if err := trace.Start(&out); err != nil {
		t.Skip("the tests are being traced:", err)
	}
	err := errors.Join(c.Barrier(t.Context()), collective.SendMessage(t.Context(), c, []int{}, 0, 0))
	trace.Stop()
	for _, name := range []string{"collective.Barrier", "collective.SendMessage"} {
		if !bytes.Contains(out.Bytes(), []byte(name)) {
			t.Errorf("the trace lacks %s: %v", name, err)
		}
	}
}
