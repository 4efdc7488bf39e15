package detectors

import (
	"context"
	"strings"

	"github.com/clusterenv/sdk/internal/launcher/process"
)

const (
	fluxName = "flux"

	fluxRankVar = "FLUX_TASK_RANK"
	fluxSizeVar = "FLUX_JOB_SIZE"
	fluxJobVar  = "FLUX_JOB_ID"
)

// fluxLauncher reads what flux-shell gives a task. The script of flux batch has
// none of these variables, and is a world of one.
func fluxLauncher() launcher {
	return launcher{
		name:      fluxName,
		signature: []string{fluxRankVar, fluxSizeVar, fluxJobVar},
		programs:  process.FluxDaemons,
		transient: true,
		detect:    detectFlux,
	}
}

func detectFlux(ctx context.Context, d *detection) error {
	if d.env.firstSet(fluxRankVar, fluxSizeVar) == "" {
		return ErrNotPresent
	}
	// No variable names any host, so unless the user does, the ranks exchange through Flux's PMI server.
	byPMI := d.env.has(pmiFDVar) && !userNamesCoordinator(d.env) &&
		d.env.Get(pmiRankVar) == d.env.Get(fluxRankVar) && d.env.Get(pmiSizeVar) == d.env.Get(fluxSizeVar)
	if byPMI {
		if err := detectPMI(ctx, d); err != nil {
			return err
		}
	}
	d.readWorld(fluxRankVar, fluxSizeVar)
	d.readLocal("FLUX_TASK_LOCAL_ID", "")
	d.readNode("", "FLUX_JOB_NNODES")
	d.plan.required = byPMI && d.NumNodes != 1

	// An id starts with ƒ or with f, as the node's locale allows.
	d.joinJobID(fluxJobVar)
	d.JobID = strings.ReplaceAll(d.JobID, "ƒ", "f")
	return nil
}
