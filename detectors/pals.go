package detectors

import (
	"context"
	"fmt"
	"strconv"

	"github.com/clusterenv/sdk/internal/launcher/apinfo"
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
		marks:     []string{palsRankVar, palsAppVar},
		programs:  []string{"palsd"},
		transient: true,
		detect:    detectPALS,
	}
}

func detectPALS(_ context.Context, c *claim) error {
	// Flux and Slurm imitate PALS for the sake of Cray's MPI.
	rank := c.env.Get(palsRankVar)
	if rank == "" || rank == c.env.Get(fluxRankVar) || c.env.Get(palsAppVar) == c.env.Get(slurmJobVar)+"."+c.env.Get(slurmStepVar) {
		return ErrNotPresent
	}
	c.joinJobID(c.firstSet(palsAppVar, pbsJobVar))

	// PALS sets the PMI_ variables on some systems only. If their rank differs, they are an outer job's.
	sizeVar := ""
	if pmiRank, ok := c.env.Lookup(pmiRankVar); c.env.has(pmiSizeVar) && (!ok || pmiRank == rank) {
		sizeVar = pmiSizeVar
	}
	if c.env.has(palsAppInfoVar) {
		err := c.readAppInfo(sizeVar)
		if err == nil {
			return nil
		}
		c.warnf(c.Launcher, "cannot use %s, so the variables must do: %v; make the file visible to every rank", palsAppInfoVar, err)
	}

	if sizeVar == "" && !c.env.has(worldSizeVar) {
		c.index(palsRankVar, Unknown)
		return fmt.Errorf("neither PMI_SIZE nor a readable file in %s gives the number of ranks: set %s to it", palsAppInfoVar, worldSizeVar)
	}
	c.readWorld(palsRankVar, c.firstSet(sizeVar, worldSizeVar))
	c.readLocal("PALS_LOCAL_RANKID", c.firstSet("PALS_LOCAL_SIZE", "PMI_LOCAL_SIZE"))
	c.readNode(palsNodeVar, "")
	if c.env.has(pbsNodeFileVar) && c.LocalSize != c.WorldSize && !c.userNamesCoordinator() {
		c.readPBSNodeFile()
	}
	return nil
}

// readAppInfo fills everything from the file that places each rank. It returns
// an error, and fills nothing, if that is unreadable or another application's.
func (c *claim) readAppInfo(sizeVar string) error {
	file, err := readSmallFile(c.env.Get(palsAppInfoVar))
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
	if size, ok := c.env.Lookup(sizeVar); ok && size != strconv.Itoa(len(hosts)) {
		return fmt.Errorf("it has %d ranks, but %s is %s", len(hosts), sizeVar, size)
	}
	if c.Rank = c.index(palsRankVar, len(hosts)); c.Rank != Unknown {
		c.source(palsRankVar, fieldRank)
		c.layOutByHost(hosts, palsAppInfoVar)
	}
	return nil
}

// readPBSNodeFile takes the allocation's first host as rank 0's, unless this
// host's place shows that mpiexec was given a list of its own.
func (c *claim) readPBSNodeFile() {
	hosts, err := readHostFile(c.env.Get(pbsNodeFileVar))
	if err != nil {
		c.reject(pbsNodeFileVar, "%w; set %s to rank 0's host in its place", err, masterAddrVar)
		return
	}
	if at := c.ownPosition(distinctHosts(hosts)); at != Unknown && c.NodeRank != Unknown && at != c.NodeRank {
		c.reject(pbsNodeFileVar, "this host is node %d there, but %s is %d, so its first host need not be rank 0's; set %s to that",
			at, palsNodeVar, c.NodeRank, masterAddrVar)
		return
	}
	c.CoordinatorAddr = hosts[0]
	c.source("the first host in "+pbsNodeFileVar, fieldCoordinator)
}

// pbsJobLauncher only explains why the script of a PBS job is a world of one.
func pbsJobLauncher() launcher {
	return launcher{name: "pals", marks: []string{pbsJobVar}, detect: func(_ context.Context, c *claim) error {
		hosts, _ := readHostFile(c.env.Get(pbsNodeFileVar))
		c.hintAtLauncher("a PBS", "mpiexec", hosts)
		return ErrNotPresent
	}}
}
