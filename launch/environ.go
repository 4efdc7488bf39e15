package launch

import (
	"slices"
	"strconv"
	"strings"

	"github.com/clusterenv/sdk/clusterenv"
	"github.com/clusterenv/sdk/detectors"
	"github.com/clusterenv/sdk/internal/launcher/marker"
	"github.com/clusterenv/sdk/internal/settings"
	"github.com/clusterenv/sdk/internal/sys"
	"github.com/clusterenv/sdk/launch/internal/pyhook"
)

const (
	threadsVar = "OMP_NUM_THREADS"
	mpiRefusal = "and each rank would be an MPI world of one, since run is not an MPI launcher. " +
		"Start it with mpirun or srun, through clusterenv exec; or pass --mpi-singletons if that is meant"
)

// An environ makes the ranks' environments.
type environ struct {
	base []string
	// refusesMPI says that MPI_Init would not give a rank its place in the job.
	refusesMPI bool
	hook       pyhook.Hook
	// hookErr says why Python will give no stacks, if it will not.
	hookErr error
}

func newEnviron(job Job, w *world, guardTag string) environ {
	e := environ{base: sys.MergeEnv(sys.EnvWithout(job.Env, func(name string) bool { return name == pyhook.RefusalVar }), guardTag)}
	if job.Spares > 0 || slices.ContainsFunc(w.launchers, func(l launcher) bool { return l.Ranks > 1 }) {
		// Ranks that each claimed the launcher's place in MPI would hang or corrupt that job.
		e.base = sys.EnvWithout(e.base, isMPIIdentity)
	}
	single := len(w.launchers)-job.Spares == 1 && w.launchers[0].Ranks == 1
	if e.refusesMPI = !job.MPISingletons && !single && !slices.ContainsFunc(e.base, isMPIIdentity); e.refusesMPI {
		e.base = append(e.base, pyhook.RefusalVar+"="+mpiRefusal)
	}
	if _, set := sys.LookupEnv(e.base, "PYTHONUNBUFFERED"); !set { // what Python holds back is lost when a rank is stopped
		e.base = append(e.base, "PYTHONUNBUFFERED=1")
	}
	e.hook, e.hookErr = pyhook.Install()
	e.base = e.hook.Environ(e.base)
	return e
}

func isMPIIdentity(name string) bool {
	return slices.ContainsFunc([]string{
		"PMI_", "PMIX_", "PRTE_LAUNCHED", "MPI_LOCAL", "MV2_COMM_WORLD_",
		"OMPI_COMM_WORLD_", "OMPI_MCA_orte_", "OMPI_MCA_ess", "OMPI_MCA_pmix",
	}, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// of returns a rank's environment. Threads is its share of the cores that it is
// bound to, or 0.
func (e environ) of(info detectors.ClusterInfo, attempt int, p placement, threads int) []string {
	env := sys.EnvWithout(clusterenv.Environ(info, e.base), func(name string) bool {
		return name == settings.JobKeyVar || name == settings.PeersVar ||
			name == settings.RendezvousVar && p.Slots[0].Launcher != 0 // it names the node that was replaced
	})
	own := []string{"CLUSTERENV_ATTEMPT=" + strconv.Itoa(attempt), "TORCHELASTIC_RESTART_COUNT=" + strconv.Itoa(attempt)}
	if info.NumNodes > 1 { // on one node the user id is the proof
		own = append(own, settings.JobKeyVar+"="+p.Key)
	}
	if threads > 0 {
		env = limitThreads(env, threads)
	}
	return sys.MergeEnv(env, own...)
}

// limitThreads lowers the number of threads that clusterenv.Environ chose. The marker
// records the result, or a later job would take it for the user's.
func limitThreads(env []string, limit int) []string {
	m, err := marker.Parse(sys.Getenv(env, marker.Var))
	if err != nil || m.Env == nil || m.Env[threadsVar] != sys.Getenv(env, threadsVar) { // the user's own
		return env
	}
	if share, err := strconv.Atoi(m.Env[threadsVar]); err == nil {
		limit = min(limit, share)
	}
	m.Env[threadsVar] = strconv.Itoa(limit)
	return sys.MergeEnv(env, threadsVar+"="+m.Env[threadsVar], marker.Var+"="+m.String())
}
