package detectors

import (
	"context"
	"errors"
	"strings"

	"github.com/clusterenv/sdk/internal/launcher/process"
)

const (
	plainName = "env"

	rankVar           = "RANK"
	worldSizeVar      = "WORLD_SIZE"
	localRankVar      = "LOCAL_RANK"
	localWorldSizeVar = "LOCAL_WORLD_SIZE"
	groupRankVar      = "GROUP_RANK"
	groupWorldSizeVar = "GROUP_WORLD_SIZE"
)

// plainLauncher reads the variables of torch's env:// convention, whoever set them.
func plainLauncher() launcher {
	return launcher{name: plainName, marks: []string{rankVar, worldSizeVar}, detect: detectPlain}
}

func detectPlain(_ context.Context, c *claim) error {
	if !c.env.has(rankVar) && c.env.Get(worldSizeVar) == "1" {
		return ErrNotPresent
	}
	c.readWorld(rankVar, worldSizeVar)
	if c.WorldSize == 1 {
		return nil
	}
	// Inside a launcher that sets the layout's variables too, they describe its job.
	if c.firstSet(torchRunIDVar, markerVar) == "" {
		// LOCAL_SIZE is DeepSpeed's name, and NNODES that of many launch scripts.
		c.readLocal(localRankVar, c.firstSet(localWorldSizeVar, "LOCAL_SIZE"))
		c.readNode(c.firstSet("NODE_RANK", groupRankVar), c.firstSet(process.NumNodesVar, groupWorldSizeVar, "NNODES"))
	}

	name := c.firstSet(process.CoordinatorVar, masterAddrVar)
	host, _, err := splitAddress(c.env.Get(name))
	switch {
	case err != nil || !isLocalOnly(host):
	case name == masterAddrVar && inMasterPod(c.env):
		c.gather = func(ctx context.Context, m meeting) ([]member, error) {
			// With a name beside loopback, the meeting is open to other hosts.
			here := place{hosts: []string{loopback, c.env.Hostname()}, root: c.Rank == 0}
			return c.meet(ctx, m.keyedByUser(c), here)
		}
	case c.LocalSize == Unknown && c.NumNodes == Unknown && c.NodeRank <= 0:
		c.NumNodes = 1
		c.source("the coordinator is a loopback address", fieldNumNodes)
	}
	return nil
}

// inMasterPod reports whether this may be the master of a PyTorchJob or its like.
// Older operators give that pod MASTER_ADDR=localhost, and the workers its name.
// They also set PYTHONUNBUFFERED=0, which shows where the pod has its node's name.
func inMasterPod(env Env) bool {
	return env.has(inPodVar) && (strings.HasSuffix(env.Hostname(), "-master-0") || env.Get("PYTHONUNBUFFERED") == "0")
}

// plainDefers reports whether RANK and WORLD_SIZE should yield to one of the
// launchers around them, as when a wrapper has only copied its values.
func plainDefers(ctx context.Context, env Env, outer []layer) bool {
	env = env.WithOffline()
	plain, _ := plainLauncher().read(ctx, env)
	for _, l := range outer {
		other, err := l.read(ctx, env)
		if l.stale() || l.generic || errors.Is(err, ErrNotPresent) {
			continue
		}
		partial := !env.has(rankVar) || !env.has(worldSizeVar)
		return partial || err == nil && other.Rank == plain.Rank && other.WorldSize == plain.WorldSize
	}
	return false
}
