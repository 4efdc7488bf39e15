package launch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/detectors"
	"github.com/clusterenv/sdk/internal/settings"
)

const (
	// maxRanks is far above any node's cores, and stops a slip from forking without end.
	maxRanks = 4096
	// sparePeerTimeout is the default with spares, so that one takes over within
	// 5 s of a node's falling silent.
	sparePeerTimeout = 2 * time.Second
)

// A world is the launchers of a job: the processes that called Run. A launcher's
// id is its rank in the ClusterInfo that it gave.
type world struct {
	info      detectors.ClusterInfo
	launchers []launcher       // by id
	members   []int            // the ids that are left, in the order of comm's ranks
	comm      *collective.Comm // nil for a lone launcher
}

// A launcher is what one tells the others when they join.
type launcher struct {
	Host        string
	Node, Ranks int
	Policy      policy
}

// join meets the other launchers, and checks that they ask for one job.
func join(ctx context.Context, info detectors.ClusterInfo, job Job) (*world, error) {
	if info.Rank < 0 || info.Rank >= info.WorldSize || info.NodeRank < 0 || info.NumNodes < 1 {
		return nil, fmt.Errorf("launch: rank %d of %d on node %d of %d is no place in a job; pass the result of a detection that was not offline",
			info.Rank, info.WorldSize, info.NodeRank, info.NumNodes)
	}
	w := &world{info: info}
	host, _ := os.Hostname()
	if info.WorldSize == 1 {
		job.Signals = nil // there is no wait, so they can be left for the ranks
	}
	ctx, stop := untilSignalled(ctx, job.Signals)
	err := w.connect(ctx, job)
	if err == nil {
		w.launchers, err = allGather(ctx, w, launcher{host, info.NodeRank, job.Ranks, job.policy()})
	}
	if err = cmp.Or(stop(), err); err != nil {
		err = fmt.Errorf("launch: the job's %d launchers did not meet: %w", info.WorldSize, err)
	} else {
		err = w.check(job) // only now, so that one bad node fails the others at once
	}
	if err != nil {
		w.close()
		return nil, err
	}
	for id := range w.launchers {
		w.members = append(w.members, id)
	}
	return w, nil
}

func (w *world) connect(ctx context.Context, job Job) (err error) {
	if w.info.WorldSize == 1 {
		return nil
	}
	var opts []collective.Option
	if job.Spares > 0 && os.Getenv(settings.PeerTimeoutVar) == "" {
		opts = append(opts, collective.WithPeerTimeout(sparePeerTimeout))
	}
	opts = append(append(opts, job.JoinOptions...), collective.WithTransport("tcp"))
	info := w.info
	info.JobID += "/launchers"
	w.comm, err = collective.Join(ctx, info, opts...)
	return err
}

func (w *world) check(job Job) error {
	first := w.launchers[0]
	for _, l := range w.launchers {
		switch {
		case l.Ranks == 0 && job.Ranks != 0:
			return fmt.Errorf("launch: node %d has no ranks to start; its own error, on %s, says why", l.Node, l.Host)
		case l.Ranks < 1 || l.Ranks > maxRanks:
			return fmt.Errorf("launch: node %d was asked for %d ranks; want 1 to %d", l.Node, l.Ranks, maxRanks)
		}
	}
	for _, l := range w.launchers {
		if l.Policy != first.Policy {
			return fmt.Errorf("launch: node 0 (%s) has %v, but node %d (%s) has %v; give every node the same", first.Host, first.Policy, l.Node, l.Host, l.Policy)
		}
	}
	switch nodes := w.info.NumNodes; {
	case job.Spares >= nodes:
		return fmt.Errorf("launch: %d spares leave none of the job's %d nodes to work; spares count among the nodes", job.Spares, nodes)
	case job.Spares > 0 && nodes != len(w.launchers):
		return fmt.Errorf("launch: spares need one launcher on each node, but %d nodes have %d", nodes, len(w.launchers))
	}
	return nil
}

func (w *world) self() int { return w.info.Rank }

func (w *world) has(id int) bool {
	_, found := slices.BinarySearch(w.members, id)
	return found
}

// address returns the name or address by which the other nodes reach a member.
func (w *world) address(id int) string {
	if id > 0 && w.comm != nil {
		rank, _ := slices.BinarySearch(w.members, id)
		if addr := w.comm.Peer(rank).Addr; addr.IsValid() {
			return addr.Unmap().String()
		}
	}
	if id > 0 {
		return w.launchers[id].Host
	}
	return w.info.CoordinatorAddr
}

// nodeAddrs returns the address of each node that has a slot. Nodes are numbered by their first slot.
func (w *world) nodeAddrs(slots []slot) (addrs [][]string) {
	for _, s := range slots {
		if s.Node == len(addrs) {
			addrs = append(addrs, []string{w.address(s.Launcher)})
		}
	}
	return addrs
}

// allGather returns every member's value, in the order of members.
func allGather[T any](ctx context.Context, w *world, v T) ([]T, error) {
	if w.comm == nil {
		return []T{v}, nil
	}
	return collective.AllGatherValue(ctx, w.comm, v)
}

// broadcast returns the value of the member with the given id.
func broadcast[T any](ctx context.Context, w *world, v T, id int) (T, error) {
	if w.comm == nil {
		return v, nil
	}
	return collective.BroadcastValue(ctx, w.comm, v, slices.Index(w.members, id))
}

// max sets each value to the greatest that any member has.
func (w *world) max(ctx context.Context, values []int64) error {
	if w.comm == nil {
		return nil
	}
	return collective.AllReduce(ctx, w.comm, values, values, collective.Max)
}

// blame returns the launcher with which a failure of the communicator began, or
// -1, and what happened to it, in words that follow its name.
func (w *world) blame(err error) (id int, what string) {
	if lost, ok := errors.AsType[*collective.RankError](err); ok && lost.Rank >= 0 && lost.Rank < len(w.members) {
		return w.members[lost.Rank], lost.Err.Error()
	}
	return -1, "lost its launchers' connections: " + err.Error()
}

// shrink goes on with the launchers that are left. Unless they are a majority it
// fails, and this launcher is alone from then on.
func (w *world) shrink(ctx context.Context) error {
	old, before := w.comm, len(w.members)
	defer old.Close()
	var err error
	if w.comm, err = old.Shrink(ctx); err == nil {
		var members []int
		if members, err = allGather(ctx, w, w.self()); err == nil && len(members) < before {
			w.members = members
			return nil
		}
		if errors.Is(err, collective.ErrLost) { // yet another
			return w.shrink(ctx)
		}
	}
	w.close()
	w.comm, w.members = nil, []int{w.self()}
	return cmp.Or(err, errors.New("no launcher is lost, so the failure would repeat"))
}

func (w *world) close() {
	if w.comm != nil {
		_ = w.comm.Close() // it has nothing more to carry
	}
}
