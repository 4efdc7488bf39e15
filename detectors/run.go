package detectors

import (
	"cmp"
	"context"
	"strconv"

	"github.com/clusterenv/sdk/internal/launcher/marker"
)

const runName = "run"

// runLauncher reads the marker that `clusterenv run` and `clusterenv exec`
// leave, which holds the whole answer.
func runLauncher() launcher {
	return launcher{name: runName, signature: []string{marker.Var}, transient: true, detect: detectRun}
}

func detectRun(_ context.Context, d *detection) error {
	m, err := marker.Parse(d.env.Get(marker.Var))
	if err != nil {
		d.reject(marker.Var, "%w; unset it", err)
		return nil
	}
	// The marker is written together with these two, so whoever changed them came later.
	if d.env.has(rankVar) && d.env.has(worldSizeVar) && !hasRankOf(d.env, m) {
		return ErrNotPresent
	}
	d.ClusterInfo = ClusterInfo{
		Launcher: cmp.Or(m.Launcher, runName), JobID: m.JobID,
		Rank: m.Rank, WorldSize: m.WorldSize,
		LocalRank: m.LocalRank, LocalSize: m.LocalSize,
		NodeRank: m.NodeRank, NumNodes: m.NumNodes,
		CoordinatorAddr: m.CoordinatorAddr, Port: m.Port,
	}
	d.ownsMaster, d.fromMarker = true, true
	d.source(marker.Var, fieldJobID, fieldRank, fieldWorldSize, fieldLocalRank, fieldLocalSize,
		fieldNodeRank, fieldNumNodes, fieldCoordinator, fieldPort)
	if m.Env[masterPortVar] == "" && d.env.Get(masterPortVar) == strconv.Itoa(m.Port) { // the user's own
		d.source(masterPortVar, fieldPort)
	}
	return nil
}

func hasRankOf(env Env, m marker.Marker) bool {
	return env.Get(rankVar) == strconv.Itoa(m.Rank) && env.Get(worldSizeVar) == strconv.Itoa(m.WorldSize)
}
