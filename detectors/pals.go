package detectors

import (
	"context"
	"fmt"
	"strconv"

	"github.com/clusterenv/sdk/internal/launcher/apinfo"
	"github.com/clusterenv/sdk/internal/launcher/process"
)

const (
	palsRankVar    = "PALS_RANKID"
	palsAppVar     = "PALS_APID"
	palsAppInfoVar = "PALS_APINFO"
	palsNodeVar    = "PALS_NODEID"

	pbsJobVar      = "PBS_JOBID"
	pbsNodeFileVar = "PBS_NODEFILE"
)

// palsLauncher reads what the mpiexec of Cray PALS gives a rank, usually in a PBS job.
func palsLauncher() launcher {
	return launcher{
		name:      "pals",
		signature: []string{palsRankVar, palsAppVar},
		programs:  process.PALSDaemons,
		transient: true,
		detect:    detectPALS,
	}
}

func detectPALS(_ context.Context, d *detection) error {
	// Flux and Slurm imitate PALS for the sake of Cray's MPI.
	rank := d.env.Get(palsRankVar)
	if rank == "" || rank == d.env.Get(fluxRankVar) || d.env.Get(palsAppVar) == d.env.Get(slurmJobVar)+"."+d.env.Get(slurmStepVar) {
		return ErrNotPresent
	}
	d.joinJobID(d.env.firstSet(palsAppVar, pbsJobVar))

	// PALS sets the PMI_ variables on some systems only. If their rank differs, they are an outer job's.
	sizeVar := ""
	if pmiRank, ok := d.env.Lookup(pmiRankVar); d.env.has(pmiSizeVar) && (!ok || pmiRank == rank) {
		sizeVar = pmiSizeVar
	}
	if d.env.has(palsAppInfoVar) {
		err := readAppInfo(d, sizeVar)
		if err == nil {
			return nil
		}
		d.warnf(d.Launcher, "cannot use %s, so the variables must do: %v; make the file visible to every rank", palsAppInfoVar, err)
	}

	if sizeVar == "" && !d.env.has(worldSizeVar) {
		d.index(palsRankVar, Unknown)
		return fmt.Errorf("neither PMI_SIZE nor a readable file in %s gives the number of ranks: set %s to it", palsAppInfoVar, worldSizeVar)
	}
	d.readWorld(palsRankVar, d.env.firstSet(sizeVar, worldSizeVar))
	d.readLocal("PALS_LOCAL_RANKID", d.env.firstSet("PALS_LOCAL_SIZE", "PMI_LOCAL_SIZE"))
	d.readNode(palsNodeVar, "")
	if d.env.has(pbsNodeFileVar) && d.LocalSize != d.WorldSize && !userNamesCoordinator(d.env) {
		readPBSNodeFile(d)
	}
	return nil
}

// readAppInfo fills everything from the file that places each rank. It returns
// an error, and fills nothing, if that is unreadable or another application's.
func readAppInfo(d *detection, sizeVar string) error {
	file, err := readSmallFile(d.env.Get(palsAppInfoVar))
	if err != nil {
		return err
	}
	hosts, err := apinfo.Hosts(file)
	if err == nil {
		hosts, err = bareHosts(hosts)
	}
	if err != nil {
		return err
	}
	if size, ok := d.env.Lookup(sizeVar); ok && size != strconv.Itoa(len(hosts)) {
		return fmt.Errorf("it has %d ranks, but %s is %s", len(hosts), sizeVar, size)
	}
	if d.Rank = d.index(palsRankVar, len(hosts)); d.Rank != Unknown {
		d.source(palsRankVar, fieldRank)
		d.layOutByHost(hosts, palsAppInfoVar)
	}
	return nil
}

// readPBSNodeFile takes the allocation's first host as rank 0's, unless this
// host's place shows that mpiexec was given a list of its own.
func readPBSNodeFile(d *detection) {
	hosts, err := readHostFile(d.env.Get(pbsNodeFileVar))
	if err != nil {
		d.reject(pbsNodeFileVar, "%w; set %s to rank 0's host in its place", err, masterAddrVar)
		return
	}
	if at := ownPosition(d.env, distinctHosts(hosts)); at != Unknown && d.NodeRank != Unknown && at != d.NodeRank {
		d.reject(pbsNodeFileVar, "this host is node %d there, but %s is %d, so its first host need not be rank 0's; set %s to that",
			at, palsNodeVar, d.NodeRank, masterAddrVar)
		return
	}
	d.CoordinatorAddr = hosts[0]
	d.source("the first host in "+pbsNodeFileVar, fieldCoordinator)
}

// pbsJobLauncher only explains why the script of a PBS job is a world of one.
func pbsJobLauncher() launcher {
	return launcher{name: "pals", signature: []string{pbsJobVar}, detect: func(_ context.Context, d *detection) error {
		hosts, _ := readHostFile(d.env.Get(pbsNodeFileVar))
		hintAtLauncher(d, "a PBS", "mpiexec", len(distinctHosts(hosts)))
		return ErrNotPresent
	}}
}
