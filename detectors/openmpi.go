package detectors

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/clusterenv/sdk/internal/auth"
	"github.com/clusterenv/sdk/internal/launcher/pmix"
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

	// A meeting costs a few sockets, so a rank does not begin them all at once.
	placeStagger    = 20 * time.Millisecond
	unlikelyStagger = 250 * time.Millisecond
)

func orteMapperVars() []string {
	return []string{"OMPI_MCA_orte_rankfile", "OMPI_MCA_rmaps_rank_file_path", "OMPI_MCA_rmaps"}
}

func openMPIDaemons() []string {
	return []string{"orted", "orterun", "prted", "prterun", "prte", "mpirun", "mpiexec", "mpirun.openmpi", "mpiexec.openmpi"}
}

// openMPILauncher reads what Open MPI's mpirun gives a rank. On several hosts
// that includes neither the node's rank nor rank 0's host.
func openMPILauncher() launcher {
	return launcher{
		name:      openMPIName,
		marks:     []string{ompiRankVar, ompiSizeVar, ompiLocalRankVar, ompiLocalSizeVar},
		programs:  openMPIDaemons(),
		transient: true,
		detect:    detectOpenMPI,
	}
}

func detectOpenMPI(_ context.Context, c *claim) error {
	c.readWorld(ompiRankVar, ompiSizeVar)
	c.readLocal(ompiLocalRankVar, ompiLocalSizeVar)
	// An outer job of the other version may have left its variables behind.
	if c.env.has(orteMpirunVar) && !strings.Contains(c.env.Get(pmixJobVar), "@") {
		readOpenMPI4(c)
	} else {
		readOpenMPI5(c)
	}
	c.mustExchange = c.LocalSize != c.WorldSize
	return nil
}

func readOpenMPI4(c *claim) {
	readURI := func(name string) orteURI {
		uri, err := parseORTEURI(c.env.Get(name))
		if err != nil {
			c.reject(name, "%w; want mpirun's own value, such as 1531576320.0;tcp://10.0.0.1:34911, or unset it", err)
		}
		return uri
	}
	mpirun, daemon := readURI(orteMpirunVar), Unknown
	if c.env.has(orteDaemonVar) {
		daemon = readURI(orteDaemonVar).daemon
	}
	// Some mappers count nodes twice, or count those that run no rank.
	busy, _ := strconv.Atoi(c.env.Get(orteNumNodesVar))
	if c.env.Offline() && busy > 1 && c.LocalSize < c.WorldSize && c.LocalSize+busy-1 <= c.WorldSize && c.firstSet(orteMapperVars()...) == "" {
		c.NumNodes = busy
		c.source(orteNumNodesVar, fieldNumNodes)
	}
	// The job's number has only 16 bits of chance in it; mpirun's address and port add the rest.
	job := cmp.Or(c.env.Get(pmixJobVar), c.env.Get(orteJobVar), fmt.Sprint(mpirun.job))
	c.JobID = fmt.Sprintf("openmpi-%s-%08x", job, hashText(strings.Trim(c.env.Get(orteMpirunVar), `"`)))
	c.Port = portFor(mpirun.job / portCount)
	c.source(orteMpirunVar, fieldJobID, fieldPort)

	if c.env.Offline() && daemon == 0 && c.Rank == c.LocalRank && c.LocalSize != c.WorldSize && len(mpirun.addrs) > 0 {
		c.CoordinatorAddr = mpirun.addrs[0] // ranks 0 to Rank are all on mpirun's host
		c.source(orteMpirunVar, fieldCoordinator)
	}
	c.gather = func(ctx context.Context, m meeting) ([]member, error) {
		hosts, err := parseORTENodes(c.env.Get(orteNodesVar))
		if daemon == 0 || err == nil && 0 < daemon && daemon < len(hosts) {
			return c.meet(ctx, m, ortePlaces(c, mpirun, daemon, hosts, len(hosts)-busy)...)
		}
		return c.meetAtMpirun(ctx, m, mpirun.addrs, daemon, fmt.Errorf("%s is missing or malformed", orteNodesVar))
	}
}

// ortePlaces lists the daemons' hosts up to this rank's own. The first of them
// that runs any rank is on every rank's list and no later one is, so exactly
// one meeting becomes whole, although no rank can tell which beforehand.
//
// That host is most likely among the first idle+1, so the others can wait.
func ortePlaces(c *claim, mpirun orteURI, daemon int, hosts []string, idle int) []place {
	places := make([]place, daemon+1)
	places[0].hosts = mpirun.addrs
	for i := range places {
		at := &places[i]
		if len(at.hosts) == 0 {
			if at.hosts = []string{c.env.Hostname()}; i < len(hosts) {
				at.hosts[0] = hosts[i]
			}
		}
		at.root = i == daemon && c.LocalRank <= 0
		if at.delay = time.Duration(max(i-1, 0)) * placeStagger; i > max(idle, 0) {
			at.delay = time.Duration(i*i) * unlikelyStagger
		}
	}
	return places
}

func readOpenMPI5(c *claim) {
	job := c.env.Get(pmixJobVar)
	if job == "" {
		return // not mpirun's doing, so the user must name the coordinator
	}
	c.JobID = "openmpi-" + job
	c.source(pmixJobVar, fieldJobID)
	c.gather = func(ctx context.Context, m meeting) ([]member, error) {
		root, err := askPMIx(ctx, c.env, c.Rank)
		if ctx.Err() != nil {
			return nil, fmt.Errorf("missing rank 0, which has not handed over the job's key through PMIx: %w", context.Cause(ctx))
		}
		if err == nil {
			auth.SetHandedKey(root.Key)
			// The meeting also keeps every rank from MPI_Init until all have left PMIx.
			return c.meet(ctx, m, place{hosts: []string{root.Host}, root: c.Rank == 0})
		}
		return c.meetAtMpirun(ctx, m, prteHost(job), prteDaemon(c.env), err)
	}
}

// askPMIx returns rank 0's host and key, preferring the library that the launcher itself uses.
func askPMIx(ctx context.Context, env Env, rank int) (pmix.Root, error) {
	if !env.source().Live() {
		return pmix.Root{}, errors.New("libpmix reads only the process's own variables")
	}
	const soname = "libpmix.so.2"
	var (
		paths []string
		idle  func() bool
	)
	if daemon, ok := env.source().Nearest(openMPIDaemons()...); ok {
		paths, idle = append(paths, daemon.Library("libpmix.so")), daemon.Asleep
	}
	if dir, ok := env.Lookup("OMPI_LIBDIR_LOC"); ok {
		paths = append(paths, filepath.Join(dir, soname))
	}
	return pmix.AskRoot(ctx, append(paths, soname), idle, rank)
}

// meetAtMpirun is the way out when the launcher does not tell where any rank
// is. Ranks on mpirun's host meet there. The others go both there and to the
// user's coordinator, of which the former may not have been told.
func (c *claim) meetAtMpirun(ctx context.Context, m meeting, mpirun []string, daemon int, why error) ([]member, error) {
	first := c.LocalRank <= 0
	places := []place{{hosts: mpirun, root: first && daemon == 0, standby: first && daemon == Unknown}}
	if m.host != "" && !isLocalOnly(m.host) && daemon != 0 {
		coordinator := place{hosts: []string{m.host}, root: c.Rank == 0, standby: first}
		if places = append(places, coordinator); daemon == Unknown || len(mpirun) == 0 {
			places = places[1:]
		}
	}
	if len(places[0].hosts) == 0 && m.settings.RendezvousHost == "" {
		return nil, fmt.Errorf("%w (%w)", errNoCoordinator, why)
	}
	const remedy = "if mpirun's host runs no rank, pass -x CLUSTERENV_COORDINATOR=HOST with rank 0's host"
	m.settings.Log = m.settings.Log.With("hint", remedy)
	members, err := c.meet(ctx, m, places...)
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("%w; the ranks looked for each other on mpirun's host because %w; %s", err, why, remedy)
	}
	return members, err
}

// prteHost returns mpirun's host from a namespace such as prterun-gpu-a-1-31337@1.
func prteHost(job string) []string {
	name, _, isPRTE := strings.Cut(job, "@")
	first, last := strings.Index(name, "-"), strings.LastIndex(name, "-")
	if !isPRTE || first == last || !isHost(name[first+1:last]) {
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
