package control

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"testing"

	"go.uber.org/goleak"

	"github.com/clusterenv/sdk/internal/auth"
	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/settings"
)

func TestMain(w *testing.M) { goleak.VerifyTestMain(w) }

// configs returns the ranks of a new job on loopback.
func configs(t testing.TB, size int) []Config {
	s, err := settings.Load(func(string) (string, bool) { return "", false }, settings.Overrides{})
	if err != nil {
		t.Fatal(err)
	}
	job := rand.Text()
	cfgs := make([]Config, size)
	for rank := range cfgs {
		cfgs[rank] = Config{Job: job, Topic: "test", Rank: rank, Size: size, Root: rank == 0, OneHost: true, Settings: s, Proof: auth.FromSecret(job)}
	}
	return cfgs
}

// exchangeAll runs Exchange for every config at once, and checks the members that each gets.
func exchangeAll(ctx context.Context, cfgs []Config) []error {
	errs := make([]error, len(cfgs))
	var all sync.WaitGroup
	for i, cfg := range cfgs {
		all.Go(func() {
			var members []Member
			members, errs[i] = Exchange(ctx, cfg, fmt.Append(nil, cfg.Rank))
			for rank, member := range members {
				if string(member.Record) != fmt.Sprint(rank) || !member.Addrs[0].IsLoopback() || member.Host == "" {
					errs[i] = fmt.Errorf("member %d is %+v", rank, member)
				}
			}
		})
	}
	all.Wait()
	return errs
}

func mustExchange(t *testing.T, cfgs []Config) {
	t.Helper()
	for i, err := range exchangeAll(t.Context(), cfgs) {
		if err != nil {
			t.Errorf("rank %d: %v", cfgs[i].Rank, err)
		}
	}
}

func TestExchange(t *testing.T) {
	for _, size := range []int{1, 2, 3, 4, 5, 6, 7, 8, 9, 17, 33, 80} {
		t.Run(fmt.Sprint(size), func(t *testing.T) { mustExchange(t, configs(t, size)) })
	}
}

func joinAll(t *testing.T, size int) []*World {
	worlds, errs := make([]*World, size), make([]error, size)
	var all sync.WaitGroup
	for rank, cfg := range configs(t, size) {
		all.Go(func() {
			if worlds[rank], errs[rank] = Join(t.Context(), cfg, nil); errs[rank] == nil {
				t.Cleanup(worlds[rank].Close)
			}
		})
	}
	all.Wait()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
	return worlds
}

func TestAllGatherOfMoreThanAFrame(t *testing.T) {
	const size = wire.MaxFrame / maxRecord
	worlds := joinAll(t, size)
	// With their lengths the records fall short of a frame, fill it, and overflow it.
	for _, length := range []int{maxRecord - 3, maxRecord - 2, maxRecord} {
		recordOf := func(rank int) []byte { return bytes.Repeat([]byte{byte(rank)}, length) }
		var all sync.WaitGroup
		for _, w := range worlds {
			all.Go(func() {
				records, err := w.AllGather(t.Context(), recordOf(w.Rank()))
				for rank := range size {
					if err != nil || !bytes.Equal(records.Of(rank), recordOf(rank)) {
						t.Errorf("rank %d has a wrong record of %d bytes from rank %d: %v", w.Rank(), length, rank, err)
						return
					}
				}
			})
		}
		all.Wait()
	}
}

func TestSeveralRootsBecomeOne(t *testing.T) {
	for range 5 {
		cfgs := configs(t, 6)
		for i := range cfgs {
			cfgs[i].Standby = i%2 == 0
		}
		mustExchange(t, cfgs)
	}
}
