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
		signature: []string{jsrunRankVar, jsrunSizeVar},
		programs:  process.JsrunDaemons,
		transient: true,
		detect:    detectJsrun,
	}
}

// jsrunAsOpenMPILauncher is jsrunLauncher for a rank to which jsrun also gave
// Open MPI's variables, for Spectrum MPI's sake. It goes before Open MPI's
// detector, which would look for an mpirun.
func jsrunAsOpenMPILauncher() launcher {
	l := jsrunLauncher()
	l.detect = func(ctx context.Context, d *detection) error {
		if d.env.has(orteMpirunVar) || d.env.Get(ompiRankVar) != d.env.Get(jsrunRankVar) || d.env.Get(ompiSizeVar) != d.env.Get(jsrunSizeVar) {
			return ErrNotPresent
		}
		return detectJsrun(ctx, d)
	}
	return l
}

func detectJsrun(_ context.Context, d *detection) error {
	d.readWorld(jsrunRankVar, jsrunSizeVar)
	d.readLocal("JSM_NAMESPACE_LOCAL_RANK", "JSM_NAMESPACE_LOCAL_SIZE")
	d.joinJobID(lsfJobVar, lsfArrayVar, pmixJobVar) // each jsrun has a namespace of its own
	if d.WorldSize == 1 || d.LocalSize == d.WorldSize && d.WorldSize != Unknown {
		return nil
	}
	slots, from := readLSFSlots(d)
	if len(slots) < 2 || len(d.errs) > 0 {
		return nil
	}
	hosts := distinctHosts(slots[1:]) // the first slot is the launch node's, and runs no rank
	if !d.env.Offline() {
		// No rank can see how jsrun placed the others, nor whether rank 0 is
		// on the first compute node, so they exchange there to find out.
		exchangeAtLikelyHost(d, hosts[0])
		return nil
	}
	// Offline, tell the layout only if all that this rank sees fits equal blocks on every node.
	if node := ownPosition(d.env, hosts); node != Unknown && d.LocalSize*len(hosts) == d.WorldSize && d.Rank == node*d.LocalSize+d.LocalRank {
		d.NodeRank, d.NumNodes, d.CoordinatorAddr = node, len(hosts), hosts[0]
		d.source("the compute nodes in "+from, fieldNodeRank, fieldNumNodes, fieldCoordinator)
	}
	return nil
}

// lsfJobLauncher reads an LSF job without jsrun: a task of blaunch, or else the
// job's script, which is a world of one.
func lsfJobLauncher() launcher {
	return launcher{name: "lsf", signature: []string{lsfTaskVar, lsfJobVar}, detect: detectLSFJob}
}

func detectLSFJob(_ context.Context, d *detection) error {
	slots, from := readLSFSlots(d)
	if !d.env.has(lsfTaskVar) || len(slots) == 1 {
		hintAtLauncher(d, "an LSF", "jsrun or mpirun", len(distinctHosts(slots)))
		return ErrNotPresent
	}
	if !d.env.has(process.NumNodesVar) {
		return fmt.Errorf("%s is set, but blaunch does not say how many tasks it started: start one on each host and set %s to their number, or set %s=local if they work alone",
			lsfTaskVar, process.NumNodesVar, process.LauncherVar)
	}
	size := d.count(process.NumNodesVar)
	task := d.number(lsfTaskVar, 1, known(size, maxWorld))
	if len(d.errs) > 0 {
		return nil
	}
	hosts := distinctHosts(slots)
	if at := ownPosition(d.env, hosts); len(hosts) < size || at != task-1 {
		d.reject(lsfTaskVar, "that is not this host's place among the %d in %s (from 1); start one task on each host, in that order", len(hosts), from)
		return nil
	}
	d.Rank = task - 1
	d.layOutByHost(hosts[:size], from)
	d.source(lsfTaskVar, fieldRank)
	d.source(d.env.label(process.NumNodesVar), fieldWorldSize)
	d.joinJobID(lsfJobVar, lsfArrayVar)
	return nil
}

// readLSFSlots returns the hosts of the allocation in order, and the variable
// that gave them. A host with several slots is there more than once.
func readLSFSlots(d *detection) (slots []string, from string) {
	var err error
	switch from = d.env.firstSet(lsfCountsVar, lsfSlotsVar, lsfRankFileVar); from {
	case lsfCountsVar:
		slots, err = parseLSFCounts(d.env.Get(from))
	case lsfSlotsVar:
		slots, err = bareHosts(listItems(d.env.Get(from)))
	case lsfRankFileVar:
		slots, err = readHostFile(d.env.Get(from))
	default:
		from = lsfCountsVar
	}
	if err != nil {
		d.reject(from, "%w", err)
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
