package launch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/detectors"
)

// supervisorOf returns the first of a job's launchers, in an attempt that has no
// processes. The other launchers have joined, and do nothing more.
func supervisorOf(ctx context.Context, t *testing.T, nodes int, job Job) *supervisor {
	job.Ranks = 1
	worlds, errs := make([]*world, nodes), make([]error, nodes)
	var wg sync.WaitGroup
	for i := range worlds {
		wg.Go(func() {
			worlds[i], errs[i] = join(ctx, detectors.ClusterInfo{
				Launcher: "test", JobID: fmt.Sprint(t.Name(), os.Getpid()), Rank: i, WorldSize: nodes, LocalSize: 1,
				NodeRank: i, NumNodes: nodes, CoordinatorAddr: "127.0.0.1", Port: 29517,
			}, job)
		})
	}
	wg.Wait()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
	for _, w := range worlds {
		t.Cleanup(w.close)
	}
	n := newNode(job, worlds[0])
	t.Cleanup(n.close)
	s := &supervisor{caller: ctx, ctx: ctx, world: worlds[0], node: n, policy: job.policy(), ranks: newRankSet(n, 0), losses: map[int]*ExitError{}}
	s.Slots = s.world.firstSlots(job.Spares)
	return s
}

func TestALauncherThatBlamesASpareIsFenced(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(t.Context())
	s := supervisorOf(ctx, t, 3, Job{Spares: 1, JoinOptions: []collective.Option{collective.WithPeerTimeout(time.Minute)}})
	var wg sync.WaitGroup
	defer wg.Wait()
	defer cancel()
	wg.Go(func() { _ = s.recover(&collective.RankError{Rank: 2, Err: collective.ErrLost}) })
	if !awaitFor(s.ranks.changed, 20*time.Second) {
		t.Fatal("the ranks run on while no other launcher answers")
	}
	s.ranks.mu.Lock()
	defer s.ranks.mu.Unlock()
	if !s.ranks.killDue() {
		t.Error("the ranks are not killed")
	}
}
