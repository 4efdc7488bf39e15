package collective_test

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/internal/cpu"
)

// The simulator proves the schedules. This runs those that need many hosts, or
// another network than the cost model's, on the real executor.
func TestEveryAlgorithmOnTheExecutor(t *testing.T) {
	latencyBound, bandwidthBound := cpu.TinyTuning, cpu.TinyTuning
	latencyBound.Network.Latency, bandwidthBound.Network.Bandwidth = 1, 1
	bandwidthBound.Network.FarBandwidth = 0.5
	for name, tuning := range map[string]cpu.Tuning{"latency": latencyBound, "bandwidth": bandwidthBound} {
		for _, layout := range []string{"abcdefghijk", "aabbccddeeffgghhiii"} {
			t.Run(name+"/"+layout, func(t *testing.T) {
				w, random := newWorld(t, layout, collective.WithTuning(tuning)), rand.New(rand.NewPCG(1, 2))
				for _, count := range []int{3, 200} {
					for _, kind := range kinds {
						c := testCall{Kind: kind, Type: "int32", Count: count, Root: random.IntN(len(w))}
						if kind == "AllReduce" || kind == "Reduce" || kind == "Broadcast" {
							c.Count *= len(w)
						}
						for range w {
							c.Ranks = append(c.Ranks, buffers{InPlace: random.IntN(2) == 0, AllocSrc: random.IntN(2) == 0})
						}
						c.run(t, w)
					}
				}
				checkUneven(t, w, 1, 200)
			})
		}
	}
}

// A waitLog passes on the first record of a long wait.
type waitLog struct {
	slog.Handler
	first func(slog.Record)
	once  *sync.Once
}

func (waitLog) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelWarn }

func (l waitLog) Handle(_ context.Context, r slog.Record) error {
	l.once.Do(func() { l.first(r) })
	return nil
}

func TestLongWaitIsLogged(t *testing.T) {
	tuning := cpu.DefaultTuning
	tuning.LongWait = 200 * time.Millisecond
	for _, layout := range []string{"aaa", "abc", "aab"} {
		t.Run(layout, func(t *testing.T) {
			t.Parallel()
			logged := make(chan string, 1)
			log := waitLog{slog.DiscardHandler, func(r slog.Record) {
				words := []string{r.Message}
				r.Attrs(func(a slog.Attr) bool { words = append(words, a.String()); return true })
				logged <- strings.Join(words, " ")
			}, new(sync.Once)}
			w := newWorld(t, layout, collective.WithTuning(tuning), collective.WithLogger(slog.New(log)))
			w.must(t, func(c *collective.Comm) error {
				if c.Rank() == 2 { // it comes only after another rank has said whom it waits for
					line := <-logged
					_, awaited, _ := strings.Cut(line, " for=")
					if awaited, _, _ = strings.Cut(awaited, " waited="); !strings.Contains(line, "Barrier()") || !strings.HasSuffix(awaited, "2") {
						t.Errorf("the log has %q", line)
					}
				}
				return c.Barrier(t.Context())
			})
		})
	}
}
