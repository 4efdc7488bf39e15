package clusterenv

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"github.com/clusterenv/sdk/internal/sys"
)

// Variables returns, as NAME=value, the variables through which PyTorch,
// DeepSpeed, accelerate, Lightning and JAX learn what info says: RANK,
// WORLD_SIZE, LOCAL_RANK, MASTER_ADDR, JAX_COORDINATOR_ADDRESS and so on. One
// more, CLUSTERENV_RUN, lets a child's [Detect] give the same answer with no
// second exchange between the ranks. What offline detection could not tell is
// left out. Later releases may add variables.
//
// The variables are meant to go on top of base, a list in the form of
// os.Environ, and a few depend on it. [Environ] puts the two together.
func Variables(info ClusterInfo, base []string) []string {
	var vars variables
	vars.number(info.Rank, "RANK", "JAX_PROCESS_ID")
	vars.number(info.WorldSize, "WORLD_SIZE", "JAX_NUM_PROCESSES")
	vars.number(info.LocalRank, "LOCAL_RANK")
	vars.number(info.LocalSize, "LOCAL_WORLD_SIZE", "LOCAL_SIZE")
	vars.number(info.NodeRank, "NODE_RANK", "GROUP_RANK")
	vars.number(info.NumNodes, "GROUP_WORLD_SIZE")
	if info.CoordinatorAddr != "" && info.Port > 0 {
		vars.addCoordinator(info, base)
	}
	// Lightning believes the variables above only if this one exists, and otherwise
	// asks an outer launcher. Directly under srun it is right by itself, and can
	// requeue the job. Detection takes an empty variable for an absent one.
	if _, set := sys.LookupEnv(base, "TORCHELASTIC_RUN_ID"); !set && info.Launcher != "slurm" {
		vars.text("", "TORCHELASTIC_RUN_ID")
	}
	if info.LocalSize > 1 && sys.Getenv(base, "JAX_LOCAL_DEVICE_IDS") == "" {
		vars.number(deviceIndex(info, base), "JAX_LOCAL_DEVICE_IDS")
	}
	if min(info.LocalRank, info.LocalSize, info.NodeRank, info.NumNodes) != Unknown && info.CoordinatorAddr != "" {
		vars.addMarker(info, base)
	}
	slices.Sort(vars)
	return vars
}

// Environ returns a copy of base, a list in the form of os.Environ, in which
// [Variables] replace any of the same name.
func Environ(info ClusterInfo, base []string) []string {
	return sys.MergeEnv(base, Variables(info, base)...)
}

type variables []string

func (v *variables) text(value string, names ...string) {
	for _, name := range names {
		*v = append(*v, name+"="+value)
	}
}

func (v *variables) number(value int, names ...string) {
	if value != Unknown {
		v.text(strconv.Itoa(value), names...)
	}
}

func (v *variables) addCoordinator(info ClusterInfo, base []string) {
	v.text(info.CoordinatorAddr, "MASTER_ADDR")
	v.number(info.Port, "MASTER_PORT")
	if info.NumNodes > 1 && info.NumNodes == info.WorldSize { // the child may be torchrun, which then needs no flags
		v.text(info.CoordinatorAddr, "PET_MASTER_ADDR")
		v.number(info.Port, "PET_MASTER_PORT")
		v.number(info.NodeRank, "PET_NODE_RANK")
		v.number(info.NumNodes, "PET_NNODES")
	}

	// This variable says that torchrun listens on MASTER_PORT, so that PyTorch's rank 0 must not.
	const agentStore = "TORCHELASTIC_USE_AGENT_STORE"
	jax := info
	if sys.Getenv(base, agentStore) == "True" {
		if sys.Getenv(base, "MASTER_PORT") == strconv.Itoa(info.Port) {
			jax.Port = 61440 + (info.Port+1)%4096 // another port, above the ephemeral range
		} else {
			v.text("False", agentStore) // an outer job's
		}
	}
	v.text(jax.Coordinator(), "JAX_COORDINATOR_ADDRESS")
}

// deviceIndex returns this rank's GPU among those that it can see. Left alone,
// JAX takes them all, or goes by the local rank of an outer launcher.
func deviceIndex(info ClusterInfo, base []string) int {
	for _, name := range []string{"CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"} {
		if visible := sys.Getenv(base, name); visible != "" && !strings.Contains(visible, ",") {
			return 0 // the launcher gave each rank one, as srun --gpus-per-task=1 does
		}
	}
	return info.LocalRank
}

func (v *variables) addMarker(info ClusterInfo, base []string) {
	marker, _ := json.Marshal(map[string]any{ // strings and numbers cannot fail
		"launcher": info.Launcher, "job_id": info.JobID,
		"rank": info.Rank, "world_size": info.WorldSize,
		"local_rank": info.LocalRank, "local_size": info.LocalSize,
		"node_rank": info.NodeRank, "num_nodes": info.NumNodes,
		"coordinator_addr": info.CoordinatorAddr, "port": info.Port,
	})
	v.text(string(marker), "CLUSTERENV_RUN")
	// A detector that was forced on this process would hide the marker from its child.
	if sys.Getenv(base, "CLUSTERENV_LAUNCHER") != "" {
		v.text("", "CLUSTERENV_LAUNCHER")
	}
}
