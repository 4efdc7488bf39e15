package detectors

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"strconv"

	"github.com/clusterenv/sdk/internal/launcher/marker"
	"github.com/clusterenv/sdk/internal/sys/gpus"
)

const (
	torchrunName   = "torchrun"
	torchrunThread = "pt_elastic" // what it renames itself to

	torchErrorFileVar   = "TORCHELASTIC_ERROR_FILE" // .../attempt_0/LOCAL_RANK/error.json
	torchRunIDVar       = "TORCHELASTIC_RUN_ID"
	torchRestartVar     = "TORCHELASTIC_RESTART_COUNT"
	torchMaxRestartsVar = "TORCHELASTIC_MAX_RESTARTS"
)

// torchrunLauncher reads what torchrun gives a worker. Its own local and group
// ranks stand, even where two agents share a host.
func torchrunLauncher() launcher {
	return launcher{
		name: torchrunName,
		// Not RANK: a worker that sets it anew for its children is a launcher itself.
		signature: []string{torchRunIDVar, torchRestartVar, torchErrorFileVar},
		transient: true,
		detect:    detectTorchrun,
	}
}

func detectTorchrun(_ context.Context, d *detection) error {
	runID, ok := d.env.Lookup(torchRunIDVar)
	if !ok || markerIsWorkers(d.env) {
		return ErrNotPresent
	}
	d.readWorld(rankVar, worldSizeVar)
	d.readLocal(localRankVar, localWorldSizeVar)
	d.readNode(groupRankVar, groupWorldSizeVar)
	undoVirtualLocalRank(d)

	var o overrides
	d.text(masterAddrVar)
	o.readMaster(d)
	d.CoordinatorAddr, d.Port, d.ownsMaster = o.Host.Value, o.Port.Value, true
	d.source(o.Host.From, fieldCoordinator)
	d.source(o.Port.From, fieldPort)

	// A static rendezvous calls every run "none", so the id needs the coordinator too.
	d.plan.key = fmt.Sprintf("torchrun-%s-%s-%d", runID, d.CoordinatorAddr, d.Port)
	d.JobID = d.plan.key + "-" + cmp.Or(d.env.Get(torchRestartVar), "0")
	d.source(torchRunIDVar+", the coordinator and "+torchRestartVar, fieldJobID)
	// An elastic agent counts only the restarts that its own workers caused, so
	// the nodes may disagree, and must make one id of their counts.
	restarts := d.env.Get(torchMaxRestartsVar)
	d.plan.required = d.NumNodes > 1 && runID != "none" && restarts != "" && restarts != "0"
	d.plan.keepsLayout = layoutKnown(d.ClusterInfo)
	return nil
}

// markerIsWorkers reports whether the marker describes this very worker: either
// `clusterenv exec` wrote it under torchrun, or `clusterenv run` set torchrun's
// variables along with it. The latter never starts an agent's store.
func markerIsWorkers(env Env) bool {
	m, err := marker.Parse(env.Get(marker.Var))
	return err == nil && hasRankOf(env, m) && env.Get(masterAddrVar) == m.CoordinatorAddr && env.Get(masterPortVar) == strconv.Itoa(m.Port) &&
		(m.Launcher == torchrunName || m.Launcher == runName && env.Get("TORCHELASTIC_USE_AGENT_STORE") != "True")
}

// undoVirtualLocalRank finds the true local rank under --virtual-local-rank,
// which shows each worker one GPU and gives all LOCAL_RANK=0.
func undoVirtualLocalRank(d *detection) {
	if d.LocalRank != 0 || d.LocalSize < 2 || len(d.errs) > 0 || gpus.Listed(d.env.Get(gpus.VisibleVar), "") != 1 {
		return
	}
	// An agent's workers have consecutive ranks.
	local, from := Unknown, rankVar
	switch n, err := strconv.Atoi(filepath.Base(filepath.Dir(d.env.Get(torchErrorFileVar)))); {
	case err == nil:
		local, from = n, torchErrorFileVar
	case d.NodeRank == d.NumNodes-1:
		local = d.Rank - (d.WorldSize - d.LocalSize)
	case d.NodeRank == 0 || d.WorldSize == d.LocalSize*d.NumNodes:
		local = d.Rank - d.NodeRank*d.LocalSize
	}
	if 0 < local && local < d.LocalSize {
		d.LocalRank = local
		d.source(from+", since LOCAL_RANK is virtual", fieldLocalRank)
	}
}
