package launch

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/detectors"
)

const (
	// maxRanks is far above any node's cores, and stops a slip from forking without end.
	maxRanks = 4096
	// pollInterval is how often launchers compare their ranks' states, and so
	// how long a failure takes to reach the other nodes.
	pollInterval = 200 * time.Millisecond
)

// A world is the launchers of a job: the processes that called Run.
type world struct {
	comm  *collective.Comm      // nil for a lone launcher
	first detectors.ClusterInfo // of the first rank that this launcher starts
	// renumbered says that the ranks are not those of the outer launcher.
	renumbered bool
	key        string // by which the ranks know each other
}

// A share is what one launcher adds to the world.
type share struct{ node, ranks int }

// meet joins the other launchers and numbers the ranks.
func meet(ctx context.Context, info detectors.ClusterInfo, job Job) (*world, error) {
	if info.Rank < 0 || info.Rank >= info.WorldSize || info.NodeRank < 0 || info.NumNodes < 1 {
		return nil, fmt.Errorf("launch: rank %d of %d on node %d of %d is no place in a job; pass the result of a detection that was not offline",
			info.Rank, info.WorldSize, info.NodeRank, info.NumNodes)
	}
	w := &world{key: rand.Text()}
	shares := []share{{info.NodeRank, job.Ranks}}
	if info.WorldSize > 1 {
		ctx, stop := untilSignalled(ctx, job.Signals)
		defer stop()
		var err error
		if shares, err = w.join(ctx, info, job); err != nil {
			w.close()
			return nil, fmt.Errorf("launch: the job's %d launchers did not meet: %w", info.WorldSize, cmp.Or(context.Cause(ctx), err))
		}
	}
	// Counts are checked only now, so that one bad node fails the others at once.
	for _, s := range shares {
		if s.ranks < 1 || s.ranks > maxRanks {
			w.close()
			err := fmt.Errorf("launch: node %d was asked for %d ranks; want 1 to %d", s.node, s.ranks, maxRanks)
			if s.ranks == 0 && job.Ranks != 0 {
				err = fmt.Errorf("launch: node %d has no ranks to start; its own error says why", s.node)
			}
			return nil, err
		}
	}
	w.first = firstRank(info, shares)
	w.renumbered = w.first.WorldSize != info.WorldSize
	return w, nil
}

func (w *world) join(ctx context.Context, info detectors.ClusterInfo, job Job) (shares []share, err error) {
	info.JobID += "/launchers"
	opts := append(slices.Clone(job.JoinOptions), collective.WithTransport("tcp"))
	if w.comm, err = collective.Join(ctx, info, opts...); err != nil {
		return nil, err
	}
	all := make([]int64, 2*info.WorldSize)
	if err := collective.AllGather(ctx, w.comm, all, []int64{int64(info.NodeRank), int64(job.Ranks)}); err != nil {
		return nil, err
	}
	key := []byte(w.key)
	if err := collective.Broadcast(ctx, w.comm, key, 0); err != nil {
		return nil, err
	}
	w.key = string(key)
	for pair := range slices.Chunk(all, 2) {
		shares = append(shares, share{int(pair[0]), int(pair[1])})
	}
	return shares, nil
}

// untilSignalled returns a context that a request to end cancels, for the time
// when there are no ranks to pass it on to. Once stop returns, signals is left alone.
func untilSignalled(ctx context.Context, signals <-chan os.Signal) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		for {
			select {
			case sig, open := <-signals:
				if !open {
					return
				}
				if asksToEnd(sig) || sig == syscall.SIGKILL {
					cancel(fmt.Errorf("got the signal %q", sig))
				}
			case <-ctx.Done():
				return
			}
		}
	}()
	return ctx, func() { cancel(nil); <-done }
}

// firstRank places the first rank of the launcher that info describes.
func firstRank(info detectors.ClusterInfo, shares []share) detectors.ClusterInfo {
	first := detectors.ClusterInfo{
		Launcher: "run", JobID: info.JobID + "/run",
		NodeRank: info.NodeRank, NumNodes: info.NumNodes,
		CoordinatorAddr: info.CoordinatorAddr, Port: info.Port,
	}
	for i, s := range shares {
		if i == info.Rank {
			first.Rank, first.LocalRank = first.WorldSize, first.LocalSize
		}
		first.WorldSize += s.ranks
		if s.node == info.NodeRank {
			first.LocalSize += s.ranks
		}
	}
	return first
}

func (w *world) close() {
	if w.comm != nil {
		_ = w.comm.Close() // the job's outcome is settled
	}
}

// watch waits until all ranks of the job have succeeded, or there is a reason
// to stop them.
func (w *world) watch(ctx context.Context, ranks *rankSet) error {
	if w.comm == nil {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-ranks.settled:
			_, first := ranks.state()
			return first.err()
		}
	}
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	for settled := ranks.settled; ; {
		select {
		case <-ctx.Done(): // the next call fails, on the other launchers too
		case <-settled:
			settled = nil
		case <-ticker.C:
		}
		own, first := ranks.state()
		if own == failed {
			ranks.terminate() // whether or not the others answer
		}
		all := []int32{int32(own)}
		err := collective.AllReduce(ctx, w.comm, all, all, collective.Max)
		switch {
		case err != nil && own == failed:
			return first.err()
		case err != nil:
			return w.lost(ctx, err)
		case state(all[0]) == failed:
			_, first = ranks.state()
			return w.earliest(ctx, first)
		case state(all[0]) == succeeded:
			return nil
		}
	}
}

// earliest agrees on the first failure of the job, since one rank's death soon
// fails its peers. All launchers have just left a collective, so ages measured
// now compare with no common clock.
func (w *world) earliest(ctx context.Context, own *failure) error {
	const reportSize = 2048 // holds an ExitError with a short reason
	age := int64(-1)
	if own != nil {
		age = int64(time.Since(own.at))
	}
	ages := make([]int64, w.comm.Size())
	report := bytes.Repeat([]byte{' '}, reportSize)
	err := collective.AllGather(ctx, w.comm, ages, []int64{age})
	if err == nil {
		root := slices.Index(ages, slices.Max(ages))
		if root == w.comm.Rank() {
			short := own.ExitError
			short.Reason = short.Reason[:min(len(short.Reason), 256)]
			text, _ := json.Marshal(short)
			copy(report, text)
		}
		err = collective.Broadcast(ctx, w.comm, report, root)
	}
	first := new(ExitError)
	if err == nil {
		err = json.Unmarshal(report, first)
	}
	switch {
	case err == nil:
		return first
	case own != nil:
		return own.err()
	}
	return w.lost(ctx, err)
}

func (w *world) lost(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	// The communicator's ranks are launchers, which would mislead here.
	if lost, ok := errors.AsType[*collective.RankError](err); ok {
		return fmt.Errorf("launch: lost launcher %d on %s, and its ranks with it: %w", lost.Rank, lost.Host, lost.Err)
	}
	return fmt.Errorf("launch: lost the other launchers: %w", err)
}

// awaitStopped lets the other nodes' ranks use their grace period, which an
// outer launcher would cut short as soon as this process exits.
func (w *world) awaitStopped(ctx context.Context, grace time.Duration) {
	if w.comm != nil {
		ctx, cancel := context.WithTimeout(ctx, grace+time.Second)
		defer cancel()
		_ = w.comm.Barrier(ctx) // the job has failed already
	}
}
