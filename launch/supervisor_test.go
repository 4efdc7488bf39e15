package launch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/detectors"
	"github.com/clusterenv/sdk/launch/internal/proc"
)

// supervisorOf returns the first of a job's launchers, in an attempt that has no
// processes. The other launchers have joined, and do nothing more.
func supervisorOf(ctx context.Context, t *testing.T, nodes int, job Job) (_ *supervisor, others []*world) {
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
	return s, worlds[1:]
}

// The other launchers are slow to answer after the loss of the spare, or never do.
func TestALauncherThatBlamesASpareIsFenced(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("needs /proc")
	}
	t.Parallel()
	for _, majority := range []bool{true, false} {
		t.Run(fmt.Sprint("majority=", majority), func(t *testing.T) {
			t.Parallel()
			runtime.LockOSThread() // as in Run
			defer runtime.UnlockOSThread()
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			s, others := supervisorOf(ctx, t, 3, Job{
				Command: []string{"sleep", "600"}, Spares: 1, JoinOptions: []collective.Option{collective.WithPeerTimeout(time.Minute)},
			})
			s.endpoint = endpoint{Addr: "127.0.0.1", Port: 29517, JobID: "j"}
			s.ranks = s.node.start(0, s.placement, s.ranksOf(0))
			await := func(want string) {
				for start := time.Now(); stateOf(s.ranks) != want; time.Sleep(5 * time.Millisecond) {
					if time.Since(start) > 20*time.Second {
						t.Errorf("the rank is %s, want it %s", stateOf(s.ranks), want)
						return
					}
				}
			}
			var wg sync.WaitGroup
			wg.Go(func() { _ = s.recover(&collective.RankError{Rank: 2, Err: collective.ErrLost}) })
			if await("suspended"); majority {
				others[1].close()
				if err := others[0].shrink(ctx); err != nil {
					t.Error(err)
				}
				await("running")
				s.ranks.kill()
			}
			cancel()
			wg.Wait()
			await("gone")
			s.node.retire(s.ranks)
		})
	}
}

func stateOf(s *rankSet) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.done:
		return "gone"
	case slices.ContainsFunc(s.allProcesses(), func(p *proc.Process) bool { return p.Stopped }):
		return "suspended"
	case s.killDue():
		return "being killed"
	}
	return "running"
}

// Rank 0 dies of an error that may come from a socket, and rank 1 is stopped for that.
func TestTheTracebackOfAStoppedRank(t *testing.T) {
	for after, want := range map[time.Duration]int{-40 * time.Second: 0, -time.Second: 1, victimWait + 2*time.Second: 0} {
		s, _ := supervisorOf(t.Context(), t, 1, Job{})
		failed := time.Now().Add(-10 * time.Second)
		end := func(id int, message string, raised, exited, stopped time.Time) {
			r := &rank{info: detectors.ClusterInfo{Rank: id}}
			r.recorder.Record([]byte("Traceback (most recent call last):\n  File \"train.py\"\n"+message+"\n"), raised)
			f, _ := s.node.explain(r, exit{at: exited, status: 1}, stopped, false)
			s.ranks.add(f, false)
		}
		end(0, "EOFError: Ran out of input", failed, failed, time.Time{})
		end(1, "ValueError: bad", failed.Add(after), time.Now(), failed.Add(victimWait))
		if err := s.conclude(s.ranks.status()); err != nil || s.Cause.Rank != want {
			t.Errorf("with a traceback %v after the failure: got %v, %v; want rank %d", after, s.Cause, err, want)
		}
	}
}

func TestRanksThatSurviveSIGKILLEndTheAttempt(t *testing.T) {
	s, _ := supervisorOf(t.Context(), t, 1, Job{})
	s.ranks.running = 1
	s.ranks.signal(syscall.SIGKILL, false)
	s.ranks.killed = s.ranks.killed.Add(-2 * unkillableAfter)
	cleared := make(chan struct{})
	go func() { s.ranks.clear(); close(cleared) }()
	if !awaitFor(cleared, 20*time.Second) {
		t.Fatal("the attempt does not end")
	}
	if err := s.watch(); err != nil || s.Cause == nil || s.Cause.Kind != KindUnhealthy {
		t.Errorf("got %v, %v", s.Cause, err)
	}
}
