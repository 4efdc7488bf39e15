package detectors

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/clusterenv/sdk/internal/auth"
	"github.com/clusterenv/sdk/internal/launcher/address"
	"github.com/clusterenv/sdk/internal/launcher/pmix"
	"github.com/clusterenv/sdk/internal/launcher/process"
)

const (
	openMPIName = "openmpi"

	ompiRankVar      = "OMPI_COMM_WORLD_RANK"
	ompiSizeVar      = "OMPI_COMM_WORLD_SIZE"
	ompiLocalRankVar = "OMPI_COMM_WORLD_LOCAL_RANK" // OMPI_COMM_WORLD_NODE_RANK is a local rank too
	ompiLocalSizeVar = "OMPI_COMM_WORLD_LOCAL_SIZE"
	pmixJobVar       = "PMIX_NAMESPACE" // 118161409 in version 4, prterun-login-1525@1 in 5

	orteJobVar      = "OMPI_MCA_ess_base_jobid"
	orteMpirunVar   = "OMPI_MCA_orte_hnp_uri"
	orteDaemonVar   = "OMPI_MCA_orte_local_daemon_uri"
	orteNodesVar    = "OMPI_MCA_orte_node_regex" // not on mpirun's host
	orteNumNodesVar = "OMPI_MCA_orte_num_nodes"  // those that run ranks

	// A rendezvous costs a few sockets, so a rank does not begin them all at once.
	likelyStagger   = 20 * time.Millisecond
	unlikelyStagger = 250 * time.Millisecond
)

func orteMapperVars() []string {
	return []string{"OMPI_MCA_orte_rankfile", "OMPI_MCA_rmaps_rank_file_path", "OMPI_MCA_rmaps"}
}

// openMPILauncher reads what Open MPI's mpirun gives a rank. On several hosts
// that includes neither the node's rank nor rank 0's host.
func openMPILauncher() launcher {
	return launcher{
		name:      openMPIName,
		signature: []string{ompiRankVar, ompiSizeVar, ompiLocalRankVar, ompiLocalSizeVar},
		programs:  process.OpenMPIDaemons,
		transient: true,
		detect:    detectOpenMPI,
	}
}

func detectOpenMPI(_ context.Context, d *detection) error {
	d.readWorld(ompiRankVar, ompiSizeVar)
	d.readLocal(ompiLocalRankVar, ompiLocalSizeVar)
	// An outer job of the other version may have left its variables behind.
	if d.env.has(orteMpirunVar) && !strings.Contains(d.env.Get(pmixJobVar), "@") {
		readOpenMPI4(d)
	} else {
		readOpenMPI5(d)
	}
	d.plan.required = d.LocalSize != d.WorldSize
	return nil
}

func readOpenMPI4(d *detection) {
	readURI := func(name string) orteURI {
		uri, err := parseORTEURI(d.env.Get(name))
		if err != nil {
			d.reject(name, "%w; want mpirun's own value, such as 1531576320.0;tcp://10.0.0.1:34911, or unset it", err)
		}
		return uri
	}
	mpirun, daemon := readURI(orteMpirunVar), Unknown
	if d.env.has(orteDaemonVar) {
		daemon = readURI(orteDaemonVar).daemon
	}
	// Some mappers count nodes twice, or count those that run no rank.
	busy, _ := strconv.Atoi(d.env.Get(orteNumNodesVar))
	if d.env.Offline() && busy > 1 && d.LocalSize < d.WorldSize && d.LocalSize+busy-1 <= d.WorldSize && d.env.firstSet(orteMapperVars()...) == "" {
		d.NumNodes = busy
		d.source(orteNumNodesVar, fieldNumNodes)
	}
	// The job's number has only 16 bits of chance in it; mpirun's address and port add the rest.
	job := cmp.Or(d.env.Get(pmixJobVar), d.env.Get(orteJobVar), fmt.Sprint(mpirun.job))
	d.JobID = fmt.Sprintf("openmpi-%s-%08x", job, address.Hash(strings.Trim(d.env.Get(orteMpirunVar), `"`)))
	d.source(orteMpirunVar, fieldJobID)
	d.derivePort(mpirun.job/address.PortCount, orteMpirunVar)

	if d.env.Offline() && daemon == 0 && d.Rank == d.LocalRank && d.LocalSize != d.WorldSize && len(mpirun.addrs) > 0 {
		d.CoordinatorAddr = mpirun.addrs[0] // ranks 0 to Rank are all on mpirun's host
		d.source(orteMpirunVar, fieldCoordinator)
	}
	d.plan.gather = func(ctx context.Context, x exchange) ([]member, error) {
		hosts, err := parseORTENodes(x.env.Get(orteNodesVar))
		switch {
		case daemon == 0 || err == nil && 0 < daemon && daemon < len(hosts):
			return x.underMpirun(ctx, daemon, orteRendezvous(x, mpirun, daemon, hosts, len(hosts)-busy)...)
		case x.named != "" || x.settings.RendezvousHost != "" || orteDaemonCount(x.env) == busy:
			return x.atMpirun(ctx, mpirun.addrs, daemon, errNoNodeList)
		}
		// The list is left out from 1024 bytes, and mpirun's host may run no rank.
		// If it runs any, they stay there, and no other rendezvous gets all ranks.
		if !x.env.has("PMIX_SERVER_URI4") {
			return x.atMpirun(ctx, mpirun.addrs, daemon, errNoNodeList, lateRootHost(d, x))
		}
		libraries, idle, err := pmixLibraries(x.env)
		host := ""
		if err == nil {
			host, err = pmix.RootHost(ctx, libraries, idle)
		}
		if err != nil {
			return x.atMpirun(ctx, mpirun.addrs, daemon, fmt.Errorf("%w, and %w", errNoNodeList, err))
		}
		return x.at(ctx, onMpirunHost(x, mpirun.addrs, daemon), rendezvous{name: "root", hosts: []string{host}, root: x.Rank == 0})
	}
}

// pmix3Delay is how long ranks look only at mpirun's host before they ask a server of PMIx 3.
const pmix3Delay = 10 * time.Second

// lateRootHost is the rendezvous on rank 0's host under PMIx 3. It is the last
// resort, since that server leaves a rank out of its fences once it has been a client.
func lateRootHost(d *detection, x exchange) rendezvous {
	locate := func(ctx context.Context) (host string) {
		libraries, idle, err := pmixLibraries(x.env)
		if err == nil {
			host, err = pmix.RootHost(ctx, libraries, idle)
		}
		if err != nil {
			x.settings.Log.Debug("libpmix does not name rank 0's host", "reason", err)
		} else if x.Rank == 0 {
			d.warnf(openMPIName, "mpirun gave no list of hosts, and asking its PMIx 3 for rank 0's makes a later MPI_Init hang; "+
				"to use MPI, pass -x %s=HOST with rank 0's host", process.CoordinatorVar)
		}
		return host
	}
	return rendezvous{name: "root", root: x.Rank == 0, delay: min(pmix3Delay, x.settings.Timeout/2), locate: locate}
}

var errNoNodeList = errors.New(orteNodesVar + " is missing or malformed")

// orteDaemonCount returns how many hosts have a daemon, mpirun's among them, or Unknown.
func orteDaemonCount(env Env) int {
	daemon, _ := env.source().Nearest(process.OpenMPIDaemons...)
	if i := slices.Index(daemon.Args, "ess_base_num_procs"); i >= 0 && i+1 < len(daemon.Args) {
		if n, err := strconv.Atoi(daemon.Args[i+1]); err == nil {
			return n
		}
	}
	return Unknown
}

// orteRendezvous lists the daemons' hosts up to this rank's own. The first of them
// that runs any rank is on every rank's list and no later one is, so exactly
// one rendezvous gets all ranks, although no rank can tell which beforehand.
//
// That host is most likely among the first idle+1, so the others can wait.
func orteRendezvous(x exchange, mpirun orteURI, daemon int, hosts []string, idle int) []rendezvous {
	candidates := make([]rendezvous, daemon+1)
	candidates[0].hosts = mpirun.addrs
	for i := range candidates {
		r := &candidates[i]
		if len(r.hosts) == 0 {
			if r.hosts = []string{x.env.Hostname()}; i < len(hosts) {
				r.hosts[0] = hosts[i]
			}
		}
		r.name, r.root = strconv.Itoa(i), i == daemon && x.LocalRank <= 0
		if r.delay = time.Duration(max(i-1, 0)) * likelyStagger; i > max(idle, 0) {
			r.delay = time.Duration(i*i) * unlikelyStagger
		}
	}
	return candidates
}

func readOpenMPI5(d *detection) {
	job := d.env.Get(pmixJobVar)
	if job == "" {
		return // not mpirun's doing, so the user must name the coordinator
	}
	d.JobID = "openmpi-" + job
	d.source(pmixJobVar, fieldJobID)
	d.plan.gather = func(ctx context.Context, x exchange) ([]member, error) {
		var root pmix.Root
		libraries, idle, err := pmixLibraries(x.env)
		if err == nil {
			root, err = pmix.AskRoot(ctx, libraries, idle, x.Rank)
		}
		if ctx.Err() != nil {
			return nil, fmt.Errorf("missing rank 0, which has not handed over the job's key through PMIx: %w", context.Cause(ctx))
		}
		if err != nil {
			return x.atMpirun(ctx, prteHost(job), prteDaemon(x.env), err)
		}
		auth.SetHandedKey(root.Key)
		// The rendezvous also keeps every rank from MPI_Init until all have left PMIx.
		return x.underMpirun(ctx, prteDaemon(x.env), rendezvous{name: "root", hosts: []string{root.Host}, root: x.Rank == 0})
	}
}

// prteHost returns mpirun's host from a namespace such as prterun-gpu-a-1-31337@1.
func prteHost(job string) []string {
	name, _, isPRTE := strings.Cut(job, "@")
	first, last := strings.Index(name, "-"), strings.LastIndex(name, "-")
	if !isPRTE || first == last || !address.IsHost(name[first+1:last]) {
		return nil
	}
	return []string{name[first+1 : last]}
}

// prteDaemon returns the number of this host's daemon, from an address such as
// prterun-login-1525@0.2;tcp4://127.0.0.1:46339. It is 0 on mpirun's host.
func prteDaemon(env Env) int {
	for _, version := range []string{"41", "4", "3"} {
		var daemon int
		_, name, _ := strings.Cut(env.Get("PMIX_SERVER_URI"+version), "@")
		if _, err := fmt.Sscanf(name, "0.%d;", &daemon); err == nil && daemon >= 0 {
			return daemon
		}
	}
	return Unknown
}
