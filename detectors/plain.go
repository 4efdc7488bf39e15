package detectors

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/clusterenv/sdk/internal/launcher/address"
	"github.com/clusterenv/sdk/internal/launcher/marker"
	"github.com/clusterenv/sdk/internal/launcher/process"
)

const (
	plainName = "env"

	rankVar           = "RANK"
	worldSizeVar      = "WORLD_SIZE"
	localRankVar      = "LOCAL_RANK"
	localWorldSizeVar = "LOCAL_WORLD_SIZE"
	nodeRankVar       = "NODE_RANK"
	nodesVar          = "NNODES"
	groupRankVar      = "GROUP_RANK"
	groupWorldSizeVar = "GROUP_WORLD_SIZE"
)

// plainLauncher reads the variables of torch's env:// convention, whoever set them.
func plainLauncher() launcher {
	return launcher{name: plainName, signature: []string{rankVar, worldSizeVar}, detect: detectPlain}
}

func detectPlain(_ context.Context, d *detection) error {
	if !d.env.has(rankVar) && d.env.Get(worldSizeVar) == "1" || hasOnlyNodeRank(d.env) {
		return ErrNotPresent
	}
	d.readWorld(rankVar, worldSizeVar)
	if d.WorldSize == 1 {
		return nil
	}
	// Inside a launcher that sets the layout's variables too, they describe its job.
	if d.env.firstSet(torchRunIDVar, marker.Var) == "" {
		// LOCAL_SIZE is DeepSpeed's name, and NNODES that of many launch scripts.
		d.readLocal(localRankVar, d.env.firstSet(localWorldSizeVar, "LOCAL_SIZE"))
		d.readNode(d.env.firstSet(nodeRankVar, groupRankVar), d.env.firstSet(process.NumNodesVar, groupWorldSizeVar, nodesVar))
	}

	name := d.env.firstSet(process.CoordinatorVar, masterAddrVar)
	host, _, err := address.Split(d.env.Get(name))
	switch {
	case err != nil || !address.IsLocalOnly(host):
	case name == masterAddrVar && inMasterPod(d.env):
		d.plan.gather = func(ctx context.Context, x exchange) ([]member, error) {
			// With a name beside loopback, the rendezvous is open to other hosts.
			return x.keyedByUser().at(ctx, x.onRankZero(loopback, x.env.Hostname()))
		}
	case d.LocalSize == Unknown && d.NumNodes == Unknown && d.NodeRank <= 0:
		d.NumNodes = 1
		d.source("the coordinator is a loopback address", fieldNumNodes)
	}
	return nil
}

// nodeRankLauncher reads the variables that a script gives each node for torchrun's
// flags. Scripts also copy them from a launcher, so it counts only if there is none.
func nodeRankLauncher() launcher {
	return launcher{name: plainName, detect: func(_ context.Context, d *detection) error {
		if !hasOnlyNodeRank(d.env) {
			return ErrNotPresent
		}
		sizeVar := d.env.firstSet(process.NumNodesVar, nodesVar)
		d.readWorld(nodeRankVar, sizeVar)
		d.onePerNode()
		countNodesInWorldSize(d, sizeVar)
		return nil
	}}
}

func hasOnlyNodeRank(env Env) bool {
	return env.has(nodeRankVar) && env.firstSet(process.NumNodesVar, nodesVar) != "" && env.firstSet(rankVar, localRankVar) == ""
}

// countNodesInWorldSize makes WORLD_SIZE agree with the number of nodes for the
// rest of this detection. Otherwise it would pass for the sign of another job,
// to which MASTER_ADDR belongs.
func countNodesInWorldSize(d *detection, sizeVar string) {
	processes, nodes := d.env.Get(worldSizeVar), d.env.Get(sizeVar)
	if processes == "" || processes == nodes {
		return
	}
	d.source(sizeVar+"; WORLD_SIZE="+processes+" counts the processes that torchrun would start", fieldWorldSize)
	view := *d.env.source()
	view.Overrides.Vars = maps.Clone(view.Overrides.Vars)
	view.Overrides.Set(worldSizeVar, nodes)
	d.env = Env(view.Handle())
}

// inMasterPod reports whether this may be the master of a PyTorchJob or its like.
// Older operators give that pod MASTER_ADDR=localhost, and the workers its name.
// They also set PYTHONUNBUFFERED=0, which shows where the pod has its node's name.
func inMasterPod(env Env) bool {
	return env.has(inPodVar) && (strings.HasSuffix(env.Hostname(), "-master-0") || env.Get("PYTHONUNBUFFERED") == "0")
}

// plainYields reports whether RANK and WORLD_SIZE, which are nest[i], should
// yield to another launcher: they are an earlier torchrun's, or a wrapper has
// only copied them from one of the launchers around.
func plainYields(ctx context.Context, env Env, nest []layer, i int) bool {
	if env.has(torchRunIDVar) && slices.ContainsFunc(nest, func(l layer) bool { return l.name == torchrunName && l.stale() && l.depth == nest[i].depth }) {
		return true
	}
	env = env.WithOffline()
	plain, _ := plainLauncher().read(ctx, env)
	for _, l := range nest[i+1:] {
		other, err := l.read(ctx, env)
		if l.stale() || l.generic || !l.seenIn(env) || errors.Is(err, ErrNotPresent) {
			continue
		}
		partial := !env.has(rankVar) || !env.has(worldSizeVar)
		return partial || err == nil && other.Rank == plain.Rank && other.WorldSize == plain.WorldSize
	}
	return false
}
