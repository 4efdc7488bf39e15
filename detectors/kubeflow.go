package detectors

import (
	"context"
	"strings"
)

const (
	petNodeRankVar   = "PET_NODE_RANK"
	petNodesVar      = "PET_NNODES"
	petMasterAddrVar = "PET_MASTER_ADDR"
	petMasterPortVar = "PET_MASTER_PORT"

	jaxProcessVar     = "JAX_PROCESS_ID"
	jaxProcessesVar   = "JAX_NUM_PROCESSES"
	jaxCoordinatorVar = "JAX_COORDINATOR_ADDRESS"

	jaxJobProcessVar     = "PROCESS_ID"
	jaxJobProcessesVar   = "NUM_PROCESSES"
	jaxJobCoordinatorVar = "COORDINATOR_ADDRESS"
)

// kubeflowLauncher reads the arguments for torchrun that a PyTorchJob or a
// TrainJob puts in each pod. It goes before the plain variables, because a
// PyTorchJob's RANK counts pods while its WORLD_SIZE counts their processes.
func kubeflowLauncher() launcher {
	return launcher{name: kubernetesName, signature: []string{petNodeRankVar, petNodesVar}, detect: detectKubeflow}
}

func detectKubeflow(_ context.Context, d *detection) error {
	if perProcessLauncherSeen(d.env) || d.env.has(rankVar) && d.env.Get(rankVar) != d.env.Get(petNodeRankVar) {
		return ErrNotPresent
	}
	least, most, elastic := strings.Cut(d.env.Get(petNodesVar), ":")
	switch {
	case !d.env.has(petNodeRankVar) && (!d.env.has(inPodVar) || least == "1" && (!elastic || most == "1")):
		return ErrNotPresent // only a setting for torchrun, or a job of one pod
	case !d.env.has(petNodeRankVar) && d.env.firstSet(lwsIndexVar, completionIndexVar) != "":
		return ErrNotPresent // another controller gives the rank
	case elastic || !d.env.has(petNodeRankVar):
		d.reject(petNodesVar, "in an elastic job, or one with no master, torchrun gives out the ranks; start this program through torchrun")
		return nil
	}
	d.readWorld(petNodeRankVar, petNodesVar)
	d.onePerNode()

	d.readCoordinator(petMasterAddrVar)
	d.readPort(petMasterPortVar)
	countNodesInWorldSize(d, petNodesVar)
	return nil
}

// readJAXJob reads what the training operator's JAXJob sets.
func readJAXJob(d *detection) {
	d.readWorld(jaxJobProcessVar, jaxJobProcessesVar)
	d.onePerNode()
	d.readCoordinator(jaxJobCoordinatorVar)
	d.readPort("COORDINATOR_PORT")
}

// readKubeflowJAX reads a TrainJob of the JAX runtime.
func readKubeflowJAX(d *detection) {
	d.readWorld(jaxProcessVar, jaxProcessesVar)
	d.onePerNode()
	d.readCoordinator(jaxCoordinatorVar)
}

// perProcessLauncherSeen reports whether something may have started several
// processes in this pod. Scripts set the PET_ and JAX_ variables too, so those
// alone do not show that a process has its node to itself.
func perProcessLauncherSeen(env Env) bool {
	return env.firstSet(localRankVar, slurmRankVar, ompiRankVar, pmiRankVar, pmixRankVar) != ""
}
