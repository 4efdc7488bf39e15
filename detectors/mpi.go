package detectors

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/clusterenv/sdk/internal/auth"
	"github.com/clusterenv/sdk/internal/launcher/mpi"
	"github.com/clusterenv/sdk/internal/launcher/process"
	"github.com/clusterenv/sdk/internal/settings"
)

const (
	mpiName = "mpi"

	pmixRankVar    = "PMIX_RANK"
	mvapichRankVar = "MV2_COMM_WORLD_RANK"

	// The sizes of the messages, which MPI needs to be fixed. Each holds JSON, padded with spaces.
	mpiHostSize, mpiRootSize = 1 << 10, 4 << 10
)

// mpiLauncher asks the MPI library. It alone initialises MPI, so it runs only
// when the user names it, or under an MPI launcher that no other detector knows.
func mpiLauncher() launcher {
	return launcher{
		name:      mpiName,
		signature: []string{pmixRankVar, pmiRankVar, mvapichRankVar},
		transient: true,
		generic:   true,
		detect:    detectMPI,
	}
}

// mpiSession holds the one answer that a process can get, as MPI starts only once.
var mpiSession struct {
	sync.Mutex
	answer *detection
	err    error
}

func detectMPI(ctx context.Context, d *detection) error {
	want := expectMPI(d)
	if len(d.errs) > 0 {
		return nil
	}
	if d.env.Offline() || !d.env.source().Live() {
		d.Rank, d.WorldSize = want.rank, want.size
		if want.rank == Unknown || want.size == Unknown || !d.env.Offline() {
			return errors.New("only the MPI library can describe this job; detect online, with the process's own variables")
		}
		d.source(want.from, fieldRank, fieldWorldSize)
		return nil
	}
	mpiSession.Lock()
	defer mpiSession.Unlock()
	if mpiSession.err != nil {
		return mpiSession.err
	}
	if mpiSession.answer == nil {
		// Newer MPICH leaves PMI's finalize to a C exit handler, which a Go
		// program never runs. With no keeper the answer is still right.
		if want.family == mpi.MPICH && usableFD(d.env) {
			fdSession.Lock()
			_ = keepFD(d.env)
			fdSession.Unlock()
		}
		answer := newDetection(mpiName, d.env)
		started, err := mpi.Run(ctx, want.family, want.libraries(d.env), func(w *mpi.World) error {
			if err := want.check(w); err != nil {
				return err
			}
			return surveyMPI(ctx, answer, w)
		})
		if err != nil {
			if started {
				mpiSession.err = err
			}
			return err
		}
		if started {
			answer.source(answer.sourceOf(fieldRank)+", which was initialised and finalised for this", fieldRank)
		}
		mpiSession.answer = answer
	}
	a := mpiSession.answer
	d.ClusterInfo, d.plan.agreed = a.ClusterInfo, a.plan.agreed
	d.Notes, d.NodeAddrs = slices.Clone(a.Notes), nil
	for _, addrs := range a.NodeAddrs {
		d.NodeAddrs = append(d.NodeAddrs, slices.Clone(addrs))
	}
	return nil
}

// An mpiLaunch is what the launcher's variables say, to choose and check the library by.
type mpiLaunch struct {
	family     mpi.Family
	rank, size int // or Unknown
	from       string
}

func expectMPI(d *detection) mpiLaunch {
	want := mpiLaunch{rank: Unknown, size: Unknown}
	var rankVar, sizeVar string
	nest := nesting(d.env, []launcher{openMPILauncher(), hydraLauncher(), slurmLauncher()})
	nest = slices.DeleteFunc(nest, func(l layer) bool { return l.stale() || l.name == slurmName && !d.env.has(slurmTasksVar) })
	innermost := ""
	if len(nest) > 0 {
		innermost = nest[0].name
	}
	switch {
	case innermost == openMPIName:
		want.family, rankVar, sizeVar = mpi.OpenMPI, ompiRankVar, ompiSizeVar
	case innermost == pmiName:
		want.family, rankVar, sizeVar = mpi.MPICH, pmiRankVar, pmiSizeVar
	case d.env.has(pmixRankVar):
		want.family, rankVar = mpi.OpenMPI, pmixRankVar
	case d.env.has(mvapichRankVar):
		want.family, rankVar, sizeVar = mpi.MPICH, mvapichRankVar, "MV2_COMM_WORLD_SIZE"
	case d.env.has(pmiRankVar):
		want.family, rankVar, sizeVar = mpi.MPICH, pmiRankVar, pmiSizeVar
	}
	if innermost == slurmName {
		rankVar, sizeVar = slurmRankVar, slurmTasksVar
	}
	if want.from = d.env.firstSet(sizeVar, rankVar, pmiIDVar); d.env.has(sizeVar) {
		want.size = d.count(sizeVar)
	}
	if d.env.has(rankVar) {
		want.rank = d.index(rankVar, want.size)
	}
	return want
}

// libraries lists where to look, the launcher's own installation first.
func (l mpiLaunch) libraries(env Env) []string {
	var dirs []string
	if daemon, ok := env.source().Nearest(slices.Concat(process.OpenMPIDaemons, process.HydraDaemons)...); ok && daemon.Executable() != "" {
		prefix := filepath.Dir(filepath.Dir(daemon.Executable()))
		for _, dir := range []string{"lib", "lib64", "lib/release"} {
			dirs = append(dirs, filepath.Join(prefix, dir))
		}
	}
	var paths []string
	for _, name := range l.family.Sonames() {
		for _, dir := range dirs {
			if found, _ := filepath.Glob(filepath.Join(dir, name)); len(found) > 0 {
				paths = append(paths, found[0])
			}
		}
	}
	return append(paths, l.family.Sonames()...)
}

// check refuses a library that does not speak to this launcher. Such a one
// reports no error: it makes every process rank 0 of 1.
func (l mpiLaunch) check(w *mpi.World) error {
	const remedy = "put the launcher's own libmpi on LD_LIBRARY_PATH; under srun, also pass the --mpi that it needs"
	switch {
	case l.size != Unknown && (w.Size != l.size || l.rank != Unknown && w.Rank != l.rank):
		return fmt.Errorf("%s says rank %d of %d, but %s is %d; %s", w.Library, w.Rank, w.Size, l.from, l.size, remedy)
	case l.size == Unknown && l.from != "" && w.Size == 1:
		return fmt.Errorf("%s says that this process is alone, but %s shows a launcher; %s, or set %s=local",
			w.Library, l.from, remedy, process.LauncherVar)
	}
	return nil
}

type mpiHost struct {
	ID   string
	Nets networks
}

type mpiRoot struct {
	JobID, Addr string
	Key         string // by which the ranks prove membership
	Overrides   overrides
}

// surveyMPI gathers the hosts, and broadcasts rank 0's address and port. A rank
// with a fault of its own still makes every call, so that the others are not
// left waiting.
func surveyMPI(ctx context.Context, d *detection, w *mpi.World) error {
	d.Rank, d.WorldSize = w.Rank, w.Size
	nets, badFilter := localNetworks(ctx, d, strings.ReplaceAll(d.env.Get(settings.InterfacesVar), " ", ""))
	gathered, err := w.AllGather(padded(mpiHost{hostIdentity(d.env), nets}, mpiHostSize))
	if err != nil {
		return err
	}
	hosts, byRank := make([]string, w.Size), make([]networks, w.Size)
	for rank, text := range gathered {
		var host mpiHost
		if err := json.Unmarshal(text, &host); err != nil {
			return fmt.Errorf("the record of rank %d: %w", rank, err)
		}
		hosts[rank], byRank[rank] = host.ID, host.Nets
	}
	for _, rank := range d.layOut(hosts, w.Library) {
		d.NodeAddrs = append(d.NodeAddrs, addrTexts(byRank[rank].addrs()))
	}

	scratch := *d // complete reads the overrides again, and reports their faults
	own := readOverrides(&scratch)
	root := mpiRoot{JobID: "mpi-" + strings.ToLower(rand.Text()[:12]), Key: rand.Text(), Overrides: own}
	if d.NodeAddrs[0] = addrTexts(reachableFirst(byRank).addrs()); d.NumNodes > 1 {
		root.Addr = append(slices.Clone(d.NodeAddrs[0]), d.env.Hostname())[0]
	}
	buf := padded(root, mpiRootSize)
	if err := cmp.Or(w.Broadcast(buf), badFilter); err != nil {
		return err
	}
	root = mpiRoot{}
	if err := json.Unmarshal(buf, &root); err != nil {
		return fmt.Errorf("rank 0's values did not arrive whole; shorten %s: %w", process.JobIDVar, err)
	}
	auth.SetHandedKey(root.Key)
	d.JobID, d.CoordinatorAddr, d.plan.agreed = root.JobID, root.Addr, &agreement{own: own, root: root.Overrides}
	d.source(w.Library, fieldRank, fieldWorldSize)
	d.source("rank 0's broadcast", fieldJobID, fieldCoordinator)
	return nil
}

// padded returns value as exactly size bytes of JSON, which is cut if it is longer.
func padded(value any, size int) []byte {
	buf := bytes.Repeat([]byte(" "), size)
	text, _ := json.Marshal(value) // of strings, numbers and addresses
	copy(buf, text)
	return buf
}
