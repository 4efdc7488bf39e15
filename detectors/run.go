package detectors

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strconv"

	"github.com/clusterenv/sdk/internal/launcher/process"
)

const (
	runName   = "run"
	markerVar = "CLUSTERENV_RUN"
)

// runLauncher reads the marker that `clusterenv run` and `clusterenv exec`
// leave: the whole answer, as a JSON object.
func runLauncher() launcher {
	return launcher{name: runName, marks: []string{markerVar}, transient: true, detect: detectRun}
}

func detectRun(_ context.Context, c *claim) error {
	// Later releases may add keys, so unknown ones are no error.
	marker := struct {
		Launcher        string `json:"launcher"`
		JobID           string `json:"job_id"`
		Rank            int    `json:"rank"`
		WorldSize       int    `json:"world_size"`
		LocalRank       int    `json:"local_rank"`
		LocalSize       int    `json:"local_size"`
		NodeRank        int    `json:"node_rank"`
		NumNodes        int    `json:"num_nodes"`
		CoordinatorAddr string `json:"coordinator_addr"`
		Port            int    `json:"port"`
	}{Rank: Unknown, WorldSize: Unknown, LocalRank: Unknown, LocalSize: Unknown, NodeRank: Unknown, NumNodes: Unknown}
	if err := json.Unmarshal([]byte(c.env.Get(markerVar)), &marker); err != nil || marker.Rank < 0 || marker.Rank >= marker.WorldSize {
		c.reject(markerVar, "want the JSON object that clusterenv run or exec wrote; unset it")
		return nil
	}
	// The marker is written together with these two, so whoever changed them came later.
	rank, size := c.env.Get(rankVar), c.env.Get(worldSizeVar)
	if rank != "" && size != "" && (rank != strconv.Itoa(marker.Rank) || size != strconv.Itoa(marker.WorldSize)) {
		return ErrNotPresent
	}
	c.ClusterInfo = ClusterInfo{
		Launcher: cmp.Or(marker.Launcher, runName), JobID: marker.JobID,
		Rank: marker.Rank, WorldSize: marker.WorldSize,
		LocalRank: marker.LocalRank, LocalSize: marker.LocalSize,
		NodeRank: marker.NodeRank, NumNodes: marker.NumNodes,
		CoordinatorAddr: marker.CoordinatorAddr, Port: marker.Port,
	}
	c.ownsMaster, c.fromMarker = true, true
	c.source(markerVar, fieldJobID, fieldRank, fieldWorldSize, fieldLocalRank, fieldLocalSize,
		fieldNodeRank, fieldNumNodes, fieldCoordinator, fieldPort)
	return nil
}

// preferMarker returns the marker's claim if it is c, already completed.
//
// `clusterenv exec` becomes its command, so its marker seems to come from the
// launcher's daemon, just as one left by an outer job would. Only the contents
// tell the two apart.
func preferMarker(ctx context.Context, c *claim, nest []layer) *claim {
	if !slices.ContainsFunc(nest, func(l layer) bool { return l.name == runName && l.stale() }) {
		return c
	}
	marker, err := runLauncher().read(ctx, c.env)
	sameJob := marker.Launcher == c.Launcher && marker.JobID == cmp.Or(c.env.Get(process.JobIDVar), c.JobID) ||
		marker.Launcher == mpiName // which names jobs in its own way, and cannot be asked twice
	if err == nil && sameJob && marker.Rank == c.Rank && marker.WorldSize == c.WorldSize {
		return marker
	}
	return c
}
