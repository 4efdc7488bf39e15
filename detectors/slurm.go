package detectors

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/clusterenv/sdk/internal/launcher/address"
	"github.com/clusterenv/sdk/internal/launcher/hostlist"
	"github.com/clusterenv/sdk/internal/launcher/process"
)

const (
	slurmName = "slurm"

	slurmJobVar       = "SLURM_JOB_ID"
	slurmStepVar      = "SLURM_STEP_ID"
	slurmRankVar      = "SLURM_PROCID"
	slurmTasksVar     = "SLURM_STEP_NUM_TASKS"
	slurmLocalRankVar = "SLURM_LOCALID"
	slurmNodeRankVar  = "SLURM_NODEID"
	slurmNodeNameVar  = "SLURMD_NODENAME"
	slurmNodesVar     = "SLURM_STEP_NODELIST"       // node[9-11]; SLURM_NODELIST is the whole allocation
	slurmPerNodeVar   = "SLURM_STEP_TASKS_PER_NODE" // 4,1(x2)
	slurmLocalsVar    = "SLURM_GTIDS"               // 0,3,4,5: the ranks on this node

	slurmDistributionVar = "SLURM_DISTRIBUTION"
	slurmPtyVar          = "SLURM_PTY_PORT"

	// Slurm numbers its batch, extern and interactive steps from here up.
	slurmSpecialSteps = 0xfffffff0
	// slurmStepStride is odd, so that 4096 steps of a job all get different ports.
	slurmStepStride = 1021
)

// slurmLauncher reads what srun gives a task.
func slurmLauncher() launcher {
	return launcher{
		name:      slurmName,
		signature: []string{slurmJobVar, "SLURM_JOBID", slurmStepVar, slurmRankVar, slurmNodesVar},
		programs:  process.SlurmDaemons,
		transient: true,
		detect:    detectSlurm,
	}
}

func detectSlurm(ctx context.Context, d *detection) error {
	daemon, _ := d.env.source().Nearest(process.SlurmDaemons...) // titled "slurmstepd: [12.0]"
	stepVar := cmp.Or(d.env.firstSet(slurmStepVar, "SLURM_STEPID"), slurmStepVar)
	if !inSlurmStep(d, stepVar, daemon) {
		hintAtSrun(d)
		return ErrNotPresent
	}
	if inPtyShell(d.env, stepVar) {
		d.warnf(fieldWorldSize, "srun --pty keeps the shell of only one of its %s tasks, so this is a world of one; start ranks with clusterenv run, or srun --overlap",
			d.env.Get(slurmTasksVar))
		return ErrNotPresent
	}
	d.readWorld(slurmRankVar, cmp.Or(d.env.firstSet(slurmTasksVar, "SLURM_NTASKS", "SLURM_NPROCS"), slurmTasksVar))
	readSlurmJob(d, stepVar)
	nodes, err := hostlist.Parse(d.text(slurmNodesVar))
	switch {
	case err != nil:
		d.reject(slurmNodesVar, "%w; want a host list such as node[1-4]", err)
	case d.env.has(slurmNodesVar) && !address.IsHost(nodes.At(0)):
		d.reject(slurmNodesVar, "want a host list such as node[1-4], with no quotes")
	case nodes.Len() > 0:
		d.NumNodes = nodes.Len()
		d.source(slurmNodesVar, fieldNumNodes)
	}
	d.readNode(slurmNodeRankVar, "")
	step := slurmStep{nodes: nodes, here: d.env.Get(slurmNodeNameVar), daemon: daemon}
	step.counts, step.locals = readSlurmLocals(d)
	if len(d.errs) == 0 {
		placeInSlurm(ctx, d, step)
	}
	return nil
}

// inSlurmStep tells a task of srun from a shell that only holds an allocation.
func inSlurmStep(d *detection, stepVar string, daemon process.Ancestor) bool {
	// A job that was submitted from within a step inherits that step's variables.
	if isBatchScript(daemon) {
		return false
	}
	step, err := strconv.ParseInt(d.env.Get(stepVar), 10, 64)
	if err == nil && (step < 0 || step >= slurmSpecialSteps) {
		return false
	}
	return d.env.firstSet(stepVar, slurmNodesVar, slurmTasksVar) != ""
}

func isBatchScript(daemon process.Ancestor) bool { return strings.Contains(daemon.Title, ".batch]") }

// isSpecialStep reports whether daemon serves a step that srun did not start.
func isSpecialStep(daemon process.Ancestor) bool {
	return isBatchScript(daemon) || strings.Contains(daemon.Title, ".extern]") || strings.Contains(daemon.Title, ".interactive]")
}

// inPtyShell reports whether this process was started from the shell of
// `srun -n N --pty bash`. The other tasks' shells got no terminal and have ended.
// With any other program, --pty runs every task.
func inPtyShell(env Env, stepVar string) bool {
	if !env.has(slurmPtyVar) || env.Get(slurmRankVar) != "0" || !env.has(slurmTasksVar) || env.Get(slurmTasksVar) == "1" {
		return false
	}
	for p := range env.source().Lineage() {
		if slices.Contains(process.SlurmDaemons, p.Program) {
			return false
		}
		if isInteractiveShell(p) {
			return true
		}
	}
	// A job that srun itself submits is named after its command, which is step 0.
	return env.Get(stepVar) == "0" && process.IsShell(env.Get("SLURM_JOB_NAME"))
}

// isInteractiveShell reports whether p is a shell with neither a script nor -c.
func isInteractiveShell(p process.Ancestor) bool {
	return process.IsShell(p.Program) && !slices.ContainsFunc(p.Args, func(arg string) bool { return !strings.HasPrefix(arg, "-") })
}

func hintAtSrun(d *detection) {
	if d.env.firstSet(slurmJobVar, "SLURM_JOBID") == "" {
		return
	}
	d.Notes = append(d.Notes, Note{Kind: NotePassedOver, Subject: slurmName,
		Text: "this process is in a Slurm allocation, but srun did not start it"})
	tasks, _ := strconv.Atoi(d.env.Get("SLURM_NTASKS"))
	counts, _ := hostlist.ParseCounts(d.env.Get("SLURM_TASKS_PER_NODE"))
	if tasks = cmp.Or(tasks, counts.Sum()); tasks > 1 {
		d.warnf(fieldWorldSize, "the allocation has room for %d tasks, but this is a world of one; put srun before the command to start them all", tasks)
	}
}

func readSlurmJob(d *detection, stepVar string) {
	jobVar := cmp.Or(d.env.firstSet(slurmJobVar, "SLURM_JOBID"), slurmJobVar)
	job, step := d.number(jobVar, 0, math.MaxInt), 0
	if d.env.has(stepVar) {
		step = d.number(stepVar, 0, math.MaxInt)
	}
	d.JobID = fmt.Sprintf("slurm-%d.%d", job, step)
	// A job that is requeued keeps its id.
	if restarts := d.env.Get("SLURM_RESTART_COUNT"); restarts != "" && restarts != "0" {
		d.JobID += "-" + restarts
	}
	d.source(jobVar+" and "+stepVar, fieldJobID)
	d.derivePort(uint64(job)+slurmStepStride*uint64(step), d.sourceOf(fieldJobID))
}

// readSlurmLocals fills the local rank and size, and returns each node's count and this node's ranks.
func readSlurmLocals(d *detection) (counts hostlist.Counts, ranks []int) {
	if text, ok := d.env.Lookup(slurmPerNodeVar); ok {
		var err error
		if counts, err = hostlist.ParseCounts(text); err != nil {
			d.reject(slurmPerNodeVar, "%w; correct it, or unset it", err)
		} else if len(d.errs) == 0 && (counts.Sum() != d.WorldSize || counts.Len() != d.NumNodes) {
			d.reject(slurmPerNodeVar, "want %d tasks on %d nodes; unset the SLURM_STEP variables if an outer job left them behind", d.WorldSize, d.NumNodes)
		}
	}
	text, ok := d.env.Lookup(slurmLocalsVar)
	if !ok {
		if n := counts.At(d.NodeRank); n > 0 {
			d.LocalSize = n
			d.source(slurmPerNodeVar, fieldLocalSize)
		}
		d.readLocal(slurmLocalRankVar, "")
		return counts, nil
	}
	d.readLocal(slurmLocalRankVar, "")
	for field := range strings.SplitSeq(text, ",") {
		rank, err := strconv.Atoi(strings.TrimSpace(field))
		if err != nil {
			d.reject(slurmLocalsVar, "want the ranks of this node, such as 0,1,2; correct it, or unset it")
			return counts, nil
		}
		ranks = append(ranks, rank)
	}
	slices.Sort(ranks)
	switch i := slices.Index(ranks, d.Rank); {
	case i >= 0:
		d.LocalSize = len(ranks)
		d.source(slurmLocalsVar, fieldLocalSize)
		if d.LocalRank != i {
			d.LocalRank = i
			d.source(slurmLocalsVar, fieldLocalRank)
		}
	case d.Rank != Unknown:
		d.reject(slurmLocalsVar, "it lacks this task, %s=%d; unset the SLURM variables if an outer job left them behind", slurmRankVar, d.Rank)
	}
	return counts, ranks
}
