package clusterenv

import (
	"math"
	"os"
	"strconv"
	"strings"

	"github.com/clusterenv/sdk/internal/launcher/process"
	"github.com/clusterenv/sdk/internal/sys/cpus"
	"github.com/clusterenv/sdk/internal/sys/gpus"
)

// addDevices gives JAX the rank's GPUs. Left alone it takes them all, or under
// srun and mpirun the one that has the launcher's local rank for its number.
func (e *exports) addDevices() {
	const name = "JAX_LOCAL_DEVICE_IDS"
	visible, known := e.visibleGPUs()
	alone := e.info.LocalSize == 1
	switch {
	case e.info.LocalSize == Unknown || e.info.LocalRank == Unknown:
	case alone && e.get("SLURM_LOCALID")+e.get("OMPI_COMM_WORLD_LOCAL_RANK") == "":
	case !known:
		if !alone {
			e.setDefault(name, strconv.Itoa(e.info.LocalRank))
		}
	case visible == 0:
	case alone || e.info.Launcher == "slurm" && e.gpusPerSlurmTask() == visible:
		ordinals := make([]string, visible)
		for i := range ordinals {
			ordinals[i] = strconv.Itoa(i)
		}
		e.setDefault(name, strings.Join(ordinals, ","))
	default:
		if ordinal, err := gpus.Ordinal(e.info.LocalRank, visible); err == nil {
			e.setDefault(name, strconv.Itoa(ordinal))
		}
	}
}

func (e *exports) visibleGPUs() (n int, known bool) {
	return gpus.Count(func(name string) (string, bool) {
		list, set := e.base[name]
		if amd := e.get("ROCR_VISIBLE_DEVICES"); !set && amd != "" {
			return amd, true
		}
		return list, set
	})
}

// gpusPerSlurmTask reads the value of --gpus-per-task, such as 2 or h100:2, or returns 0.
func (e *exports) gpusPerSlurmTask() int {
	text := e.get("SLURM_GPUS_PER_TASK")
	n, _ := strconv.Atoi(text[strings.LastIndex(text, ":")+1:])
	return n
}

// addThreads keeps ranks that share a node from each starting a thread for every CPU.
func (e *exports) addThreads() {
	const name = "OMP_NUM_THREADS"
	// A lone process of another launcher may be torchrun, which has a default for its workers.
	shared, lone := e.info.LocalSize > 1, e.info.LocalSize == 1 && e.info.Launcher == "run"
	if !shared && !lone && !e.inherited[name] {
		return
	}
	allowed, ranks := cpus.Count(cpus.Allowed()), max(e.info.LocalSize, 1)
	threads := min(allowed, e.cpusOfNode(allowed)/ranks)
	if perTask, err := strconv.Atoi(e.get("SLURM_CPUS_PER_TASK")); err == nil && perTask > 0 && e.info.Launcher == "slurm" {
		threads = min(allowed, perTask)
	}
	if quota, _ := cpus.Quota(); quota > 0 {
		threads = min(threads, int(math.Ceil(quota))/ranks)
	}
	if shared || threads < allowed || e.inherited[name] {
		e.setDefault(name, strconv.Itoa(max(threads, 1)))
	}
}

// cpusOfNode returns how many CPUs the ranks of this node have together. That
// is more than this process is allowed if its launcher has bound it.
func (e *exports) cpusOfNode(allowed int) int {
	if e.info.Launcher == "run" {
		return allowed // this process is the launcher, or a rank that has its CPUs
	}
	launcher, ok := new(process.Source).Nearest(process.Daemons...)
	if n, err := strconv.Atoi(e.get("SLURM_CPUS_ON_NODE")); err == nil && n > 0 && e.info.Launcher == "slurm" {
		if ok {
			return min(n, max(allowed, launcher.CPUs()))
		}
		return n
	}
	if !ok {
		launcher, _ = process.Find(os.Getppid())
	}
	return max(allowed, launcher.CPUs())
}
