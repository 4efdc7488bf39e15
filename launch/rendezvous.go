package launch

import (
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/clusterenv/sdk/clusterenv"
	"github.com/clusterenv/sdk/detectors"
	"github.com/clusterenv/sdk/internal/auth"
	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/settings"
	"github.com/clusterenv/sdk/launch/internal/rendezvous"
)

// Nodes describes a job that no scheduler starts. Later releases may add fields.
type Nodes struct {
	// Count is the number of nodes, with any spares.
	Count int
	// Coordinator is node 0, as host or host:port. The nodes meet on that port, and
	// then leave it to rank 0. The default is derived from the host and JobID.
	Coordinator string
	// JobID tells apart jobs that share a coordinator. It may be empty.
	JobID string
	// Rank is this node's, or nil. The coordinator's node is then 0, and the others
	// take the ranks that are free in the order of their host names.
	Rank *int
}

// Rendezvous waits until all nodes have called it, and returns this one's place for
// [Run]. It reads CLUSTERENV_TIMEOUT, and nodes prove membership as ranks do in
// collective.Join: by CLUSTERENV_SECRET, an outer launcher's proof, or the user's key file.
func Rendezvous(ctx context.Context, nodes Nodes) (detectors.ClusterInfo, error) {
	info, err := nodes.meet(ctx)
	if err != nil {
		return detectors.ClusterInfo{}, fmt.Errorf("launch: %w", err)
	}
	return info, nil
}

func (n Nodes) meet(ctx context.Context) (info detectors.ClusterInfo, err error) {
	request := rendezvous.Request{Count: n.Count, Rank: rendezvous.AnyRank}
	switch {
	case n.Count < 1 || n.Count > wire.MaxRanks:
		return info, fmt.Errorf("the job has %d nodes; want 1 to %d", n.Count, wire.MaxRanks)
	case n.Coordinator == "":
		return info, fmt.Errorf("the job's %d nodes need a coordinator, the name or address of node 0", n.Count)
	case n.Rank != nil && (*n.Rank < 0 || *n.Rank >= n.Count):
		return info, fmt.Errorf("the node rank is %d; want 0 to %d", *n.Rank, n.Count-1)
	case n.Rank != nil:
		request.Rank = *n.Rank
	}
	set, err := settings.Load(os.LookupEnv, settings.Overrides{})
	if err != nil {
		return info, err
	}
	// Detection knows the forms of an address, and the ports that may be derived.
	id := "nodes-" + n.Coordinator + "-" + n.JobID
	at, err := clusterenv.Detect(clusterenv.WithEnviron([]string{"MASTER_PORT=" + os.Getenv("MASTER_PORT")}), clusterenv.WithOffline(),
		clusterenv.WithLauncher("local"), clusterenv.WithCoordinator(n.Coordinator), clusterenv.WithJobID(id))
	if err != nil {
		return info, err
	}
	info = detectors.ClusterInfo{
		Launcher: "env", WorldSize: n.Count, LocalSize: 1, NumNodes: n.Count, CoordinatorAddr: at.CoordinatorAddr, Port: at.Port,
		Notes: slices.DeleteFunc(at.Notes, func(n detectors.Note) bool { return !isPortSource(n) }),
	}
	proof, err := auth.Choose(auth.Job{
		Launcher: info.Launcher, Size: n.Count, Nodes: n.Count, Coordinator: []string{info.CoordinatorAddr}, Settings: set, Getenv: os.Getenv,
	})
	if err != nil {
		return info, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, set.Timeout, fmt.Errorf("%v passed (%s)", set.Timeout, settings.TimeoutVar))
	defer cancel()
	request.Host, _ = os.Hostname()
	place, err := rendezvous.Config{Host: info.CoordinatorAddr, Port: info.Port, Job: n.JobID, Proof: proof}.Join(ctx, request)
	info.Rank, info.NodeRank, info.JobID = place.Rank, place.Rank, "nodes-"+place.Instance
	if n.JobID != "" {
		info.JobID = n.JobID + "-" + place.Instance
	}
	return info, err
}
