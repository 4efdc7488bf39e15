package detectors

import (
	"context"
	"fmt"
	"strconv"

	"github.com/clusterenv/sdk/internal/launcher/process"
)

// This file holds the batch systems that give a process little or nothing.

const (
	condorRankVar = "_CONDOR_PROCNO"
	condorSizeVar = "_CONDOR_NPROCS"

	aprunRankVar = "ALPS_APP_PE"
)

// htCondorLauncher reads what HTCondor's parallel universe gives each of a job's
// slots. No variable names a host, so the user must, and slots may share one.
func htCondorLauncher() launcher {
	return launcher{name: "htcondor", signature: []string{condorRankVar, condorSizeVar}, detect: func(_ context.Context, d *detection) error {
		if size := d.env.Get(condorSizeVar); size == "" || size == "1" {
			return ErrNotPresent
		}
		d.readWorld(condorRankVar, condorSizeVar)
		return nil
	}}
}

// aprunLauncher reads the rank that Cray's aprun gives, which is all that it does.
func aprunLauncher() launcher {
	return launcher{name: "aprun", signature: []string{aprunRankVar}, transient: true, detect: func(_ context.Context, d *detection) error {
		if !d.env.has(worldSizeVar) {
			return fmt.Errorf("%s is set, but aprun does not say how many ranks it started: set %s to their number and %s to rank 0's host, or %s=mpi to ask the MPI library, %s",
				aprunRankVar, worldSizeVar, masterAddrVar, process.LauncherVar, workAlone)
		}
		d.readWorld(aprunRankVar, worldSizeVar)
		d.joinJobID("ALPS_APP_ID")
		return nil
	}}
}

// gridEngineLauncher only explains why the script of a Grid Engine job is a world of one.
func gridEngineLauncher() launcher {
	return launcher{name: "gridengine", signature: []string{"PE_HOSTFILE"}, detect: func(_ context.Context, d *detection) error {
		hosts, _ := strconv.Atoi(d.env.Get("NHOSTS"))
		hintAtLauncher(d, "a Grid Engine", "mpirun", hosts)
		return ErrNotPresent
	}}
}
