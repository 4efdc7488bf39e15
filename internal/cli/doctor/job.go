package doctor

import (
	"cmp"
	"context"
	"os"
	"time"

	"github.com/clusterenv/sdk/detectors"
	"github.com/clusterenv/sdk/internal/launcher/hostlist"
	"github.com/clusterenv/sdk/internal/launcher/layout"
	"github.com/clusterenv/sdk/internal/launcher/pmix"
	"github.com/clusterenv/sdk/internal/launcher/process"
	"github.com/clusterenv/sdk/internal/sys"
)

const slurm, openMPI = "slurm", "openmpi"

// detect falls back on what the launcher alone tells, since the exchange between
// the ranks fails when a host is cut off.
func (e *examiner) detect(ctx context.Context) (err error) {
	detect := func(by time.Time, offline bool) (detectors.ClusterInfo, error) {
		return before(ctx, by.Add(e.margin), func(ctx context.Context) (detectors.ClusterInfo, error) {
			ctx, cancel := context.WithDeadline(ctx, by)
			defer cancel()
			return e.Detect(ctx, offline)
		})
	}
	if e.info, e.detectErr = detect(e.checkInBy, false); e.detectErr == nil {
		return nil
	}
	if e.info, err = detect(e.testsBy, true); err == nil && e.info.Launcher == openMPI {
		e.layOutByPMIx(ctx)
	}
	if err != nil || e.info.CoordinatorAddr == "" {
		return e.detectErr
	}
	e.allowCheckIn()
	return nil
}

// layOutByPMIx completes the layout from mpirun's map of the job, if that can be had.
func (e *examiner) layOutByPMIx(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, e.timeout)
	defer cancel()
	daemon, found := new(process.Source).Nearest(process.OpenMPIDaemons...)
	if !found {
		return
	}
	libraries := []string{daemon.Library("libpmix.so"), daemon.Library("mca_pmix_pmix3x.so")}
	hosts, err := pmix.RankHosts(ctx, libraries, daemon.Asleep, e.info.WorldSize)
	if err != nil {
		e.settings.Log.Debug("mpirun does not tell where the ranks are", "reason", err)
		return
	}
	info, l := &e.info, layout.Of(hosts)
	info.LocalRank, info.LocalSize, info.NodeRank, info.NumNodes = l.Place(info.Rank)
	info.CoordinatorAddr, info.NodeAddrs = hosts[0], nil
	for _, rank := range l.Leaders {
		info.NodeAddrs = append(info.NodeAddrs, []string{hosts[rank]})
	}
}

// hostName returns the name by which the scheduler knows this host. Slurm's
// variable counts only under its own launcher, since mpirun copies it to other hosts.
func hostName(env []string, launcher string) string {
	if name := sys.Getenv(env, "SLURMD_NODENAME"); name != "" && launcher == slurm {
		return name
	}
	if name := sys.Getenv(env, "NODE_NAME"); name != "" && sys.Getenv(env, "KUBERNETES_SERVICE_HOST") != "" {
		return name
	}
	name, _ := os.Hostname()
	return cmp.Or(name, "localhost")
}

// nodesOf returns each node's names or addresses, or nil if the launcher does not tell.
func nodesOf(info detectors.ClusterInfo, env []string) (nodes [][]string) {
	list, err := hostlist.Parse(sys.Getenv(env, "SLURM_STEP_NODELIST"))
	if info.NodeAddrs != nil || info.Launcher != slurm || err != nil || list.Len() != info.NumNodes {
		return info.NodeAddrs
	}
	for name := range list.All() {
		nodes = append(nodes, []string{name})
	}
	return nodes
}
