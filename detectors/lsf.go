package detectors

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/clusterenv/sdk/internal/launcher/process"
)

const (
	jsrunRankVar = "JSM_NAMESPACE_RANK"
	jsrunSizeVar = "JSM_NAMESPACE_SIZE"

	lsfJobVar      = "LSB_JOBID"
	lsfArrayVar    = "LSB_JOBINDEX"
	lsfTaskVar     = "LSF_PM_TASKID"     // set by blaunch, from 1
	lsfCountsVar   = "LSB_MCPU_HOSTS"    // launch1 1 cn01 42 cn02 42
	lsfRankFileVar = "LSB_DJOB_RANKFILE" // a line for each slot
	lsfSlotsVar    = "LSB_HOSTS"         // a word for each slot; unset in large jobs
)

// jsrunLauncher reads what jsrun gives a rank in an LSF job.
func jsrunLauncher() launcher {
	return launcher{
		name:      "lsf",
		marks:     []string{jsrunRankVar, jsrunSizeVar},
		programs:  []string{"jsmd"},
		transient: true,
		detect:    detectJsrun,
	}
}

// jsrunAsOpenMPILauncher is jsrunLauncher for a rank to which jsrun also gave
// Open MPI's variables, for Spectrum MPI's sake. It goes before Open MPI's
// detector, which would look for an mpirun.
func jsrunAsOpenMPILauncher() launcher {
	l := jsrunLauncher()
	l.detect = func(ctx context.Context, c *claim) error {
		if c.env.has(orteMpirunVar) || c.env.Get(ompiRankVar) != c.env.Get(jsrunRankVar) || c.env.Get(ompiSizeVar) != c.env.Get(jsrunSizeVar) {
			return ErrNotPresent
		}
		return detectJsrun(ctx, c)
	}
	return l
}

func detectJsrun(_ context.Context, c *claim) error {
	c.readWorld(jsrunRankVar, jsrunSizeVar)
	c.readLocal("JSM_NAMESPACE_LOCAL_RANK", "JSM_NAMESPACE_LOCAL_SIZE")
	c.joinJobID(lsfJobVar, lsfArrayVar, pmixJobVar) // each jsrun has a namespace of its own
	if c.WorldSize == 1 || c.LocalSize == c.WorldSize && c.WorldSize != Unknown {
		return nil
	}
	slots, from := c.readLSFSlots()
	if len(slots) < 2 || len(c.errs) > 0 {
		return nil
	}
	hosts := distinctHosts(slots[1:]) // the first slot is the launch node's, and runs no rank
	if !c.env.Offline() {
		// No rank can see how jsrun placed the others, nor whether rank 0 is
		// on the first compute node, so they meet there to find out.
		first := place{hosts: hosts[:1], standby: c.LocalRank <= 0}
		c.gather = func(ctx context.Context, m meeting) ([]member, error) {
			if m.host != "" {
				return c.meetAtCoordinator(ctx, m)
			}
			members, err := c.meet(ctx, m, first)
			if err != nil {
				err = fmt.Errorf("%w; if no rank is on %s, set %s to rank 0's host", err, hosts[0], process.CoordinatorVar)
			}
			return members, err
		}
		return nil
	}
	// Offline, tell the layout only if all that this rank sees fits equal blocks on every node.
	if node := c.ownPosition(hosts); node != Unknown && c.LocalSize*len(hosts) == c.WorldSize && c.Rank == node*c.LocalSize+c.LocalRank {
		c.NodeRank, c.NumNodes, c.CoordinatorAddr = node, len(hosts), hosts[0]
		c.source("the compute nodes in "+from, fieldNodeRank, fieldNumNodes, fieldCoordinator)
	}
	return nil
}

// lsfJobLauncher reads an LSF job without jsrun: a task of blaunch, or else the
// job's script, which is a world of one.
func lsfJobLauncher() launcher {
	return launcher{name: "lsf", marks: []string{lsfTaskVar, lsfJobVar}, detect: detectLSFJob}
}

func detectLSFJob(_ context.Context, c *claim) error {
	slots, from := c.readLSFSlots()
	if !c.env.has(lsfTaskVar) || len(slots) == 1 {
		c.hintAtLauncher("an LSF", "jsrun or mpirun", slots)
		return ErrNotPresent
	}
	if !c.env.has(process.NumNodesVar) {
		return fmt.Errorf("%s is set, but blaunch does not say how many tasks it started: start one on each host and set %s to their number, or set %s=local if they work alone",
			lsfTaskVar, process.NumNodesVar, process.LauncherVar)
	}
	size := c.count(process.NumNodesVar)
	task := c.number(lsfTaskVar, 1, known(size, maxWorld))
	if len(c.errs) > 0 {
		return nil
	}
	hosts := distinctHosts(slots)
	if at := c.ownPosition(hosts); len(hosts) < size || at != task-1 {
		c.reject(lsfTaskVar, "that is not this host's place among the %d in %s (from 1); start one task on each host, in that order", len(hosts), from)
		return nil
	}
	c.Rank = task - 1
	c.layOutByHost(hosts[:size], from)
	c.source(lsfTaskVar, fieldRank)
	c.source(c.env.label(process.NumNodesVar), fieldWorldSize)
	c.joinJobID(lsfJobVar, lsfArrayVar)
	return nil
}

// readLSFSlots returns the hosts of the allocation in order, and the variable
// that gave them. A host with several slots is there more than once.
func (c *claim) readLSFSlots() (slots []string, from string) {
	var err error
	switch from = c.firstSet(lsfCountsVar, lsfSlotsVar, lsfRankFileVar); from {
	case lsfCountsVar:
		slots, err = parseLSFCounts(c.env.Get(from))
	case lsfSlotsVar:
		slots, err = bareHosts(listItems(c.env.Get(from)))
	case lsfRankFileVar:
		slots, err = readHostFile(c.env.Get(from))
	default:
		from = lsfCountsVar
	}
	if err != nil {
		c.reject(from, "%w", err)
	}
	return slots, from
}

// parseLSFCounts lists a host at most twice, so that a wild count costs nothing.
func parseLSFCounts(text string) ([]string, error) {
	var slots []string
	for pair := range slices.Chunk(listItems(text), 2) {
		count, err := strconv.Atoi(pair[len(pair)-1])
		if len(pair) < 2 || err != nil || count < 1 {
			return nil, errors.New(`want each host followed by its number of slots, as in "cn01 4 cn02 4"`)
		}
		slots = append(slots, slices.Repeat(pair[:1], min(count, 2))...)
	}
	return bareHosts(slots)
}
