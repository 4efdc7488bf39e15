package detectors

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/clusterenv/sdk/internal/launcher/hostlist"
	"github.com/clusterenv/sdk/internal/launcher/process"
)

const (
	slurmName   = "slurm"
	slurmDaemon = "slurmstepd"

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

	// Slurm numbers its batch, extern and interactive steps from here up.
	slurmSpecialSteps = 0xfffffff0
	// slurmStepStride is odd, so that 4096 steps of a job all get different ports.
	slurmStepStride = 1021
)

// slurmLauncher reads what srun gives a task.
func slurmLauncher() launcher {
	return launcher{
		name:      slurmName,
		marks:     []string{slurmJobVar, "SLURM_JOBID", slurmStepVar, slurmRankVar, slurmNodesVar},
		programs:  []string{slurmDaemon},
		transient: true,
		detect:    detectSlurm,
	}
}

func detectSlurm(_ context.Context, c *claim) error {
	daemon, _ := c.env.source().Nearest(slurmDaemon) // titled "slurmstepd: [12.0]"
	stepVar := cmp.Or(c.firstSet(slurmStepVar, "SLURM_STEPID"), slurmStepVar)
	if !inSlurmStep(c, stepVar, daemon) {
		hintAtSrun(c)
		return ErrNotPresent
	}
	c.readWorld(slurmRankVar, cmp.Or(c.firstSet(slurmTasksVar, "SLURM_NTASKS", "SLURM_NPROCS"), slurmTasksVar))
	readSlurmJob(c, stepVar)
	nodes, err := hostlist.Parse(c.text(slurmNodesVar))
	switch {
	case err != nil:
		c.reject(slurmNodesVar, "%w; want a host list such as node[1-4]", err)
	case c.env.has(slurmNodesVar) && !isHost(nodes.At(0)):
		c.reject(slurmNodesVar, "want a host list such as node[1-4], with no quotes")
	case nodes.Len() > 0:
		c.NumNodes = nodes.Len()
		c.source(slurmNodesVar, fieldNumNodes)
	}
	c.readNode(slurmNodeRankVar, "")
	readSlurmLocals(c)
	if len(c.errs) > 0 {
		return nil
	}

	// Slurm sorts the list of nodes. In most layouts that is the order of the ranks too.
	arbitrary := strings.HasPrefix(c.env.Get("SLURM_DISTRIBUTION"), "arbitrary")
	components := c.firstSet("SLURM_HET_SIZE", "SLURM_PACK_SIZE") != "" || strings.Contains(daemon.Title, "+")
	if c.NumNodes > 1 && (arbitrary || components) {
		exchangeInSlurm(c, nodes.At(0), arbitrary)
		return nil
	}
	c.CoordinatorAddr = nodes.At(0)
	c.source("the first of "+slurmNodesVar, fieldCoordinator)
	checkSlurmLayout(c, nodes)
	return nil
}

// inSlurmStep tells a task of srun from a shell that only holds an allocation.
func inSlurmStep(c *claim, stepVar string, daemon process.Ancestor) bool {
	// A job that was submitted from within a step inherits that step's variables.
	if isBatchScript(daemon) {
		return false
	}
	step, err := strconv.ParseInt(c.env.Get(stepVar), 10, 64)
	if err == nil && (step < 0 || step >= slurmSpecialSteps) {
		return false
	}
	return c.firstSet(stepVar, slurmNodesVar, slurmTasksVar) != ""
}

func isBatchScript(daemon process.Ancestor) bool { return strings.Contains(daemon.Title, ".batch]") }

func hintAtSrun(c *claim) {
	if c.firstSet(slurmJobVar, "SLURM_JOBID") == "" {
		return
	}
	c.Notes = append(c.Notes, Note{Kind: NotePassedOver, Subject: slurmName,
		Text: "this process is in a Slurm allocation, but srun did not start it"})
	tasks, _ := strconv.Atoi(c.env.Get("SLURM_NTASKS"))
	counts, _ := hostlist.ParseCounts(c.env.Get("SLURM_TASKS_PER_NODE"))
	if tasks = cmp.Or(tasks, counts.Sum()); tasks > 1 {
		c.warnf(slurmName, "the allocation has room for %d tasks, but this is a world of one; put srun before the command to start them all", tasks)
	}
}

func readSlurmJob(c *claim, stepVar string) {
	jobVar := cmp.Or(c.firstSet(slurmJobVar, "SLURM_JOBID"), slurmJobVar)
	job, step := c.number(jobVar, 0, math.MaxInt), 0
	if c.env.has(stepVar) {
		step = c.number(stepVar, 0, math.MaxInt)
	}
	c.JobID = fmt.Sprintf("slurm-%d.%d", job, step)
	// A job that is requeued keeps its id.
	if restarts := c.env.Get("SLURM_RESTART_COUNT"); restarts != "" && restarts != "0" {
		c.JobID += "-" + restarts
	}
	c.Port = portFor(uint64(job) + slurmStepStride*uint64(step))
	c.source(jobVar+" and "+stepVar, fieldJobID, fieldPort)
}

func readSlurmLocals(c *claim) {
	var counts hostlist.Counts
	if text, ok := c.env.Lookup(slurmPerNodeVar); ok {
		var err error
		if counts, err = hostlist.ParseCounts(text); err != nil {
			c.reject(slurmPerNodeVar, "%w; correct it, or unset it", err)
		} else if len(c.errs) == 0 && (counts.Sum() != c.WorldSize || counts.Len() != c.NumNodes) {
			c.reject(slurmPerNodeVar, "want %d tasks on %d nodes; unset the SLURM_STEP variables if an outer job left them behind", c.WorldSize, c.NumNodes)
		}
	}
	text, ok := c.env.Lookup(slurmLocalsVar)
	if !ok {
		if n := counts.At(c.NodeRank); n > 0 {
			c.LocalSize = n
			c.source(slurmPerNodeVar, fieldLocalSize)
		}
		c.readLocal(slurmLocalRankVar, "")
		return
	}
	c.readLocal(slurmLocalRankVar, "")
	var ranks []int
	for field := range strings.SplitSeq(text, ",") {
		rank, err := strconv.Atoi(strings.TrimSpace(field))
		if err != nil {
			c.reject(slurmLocalsVar, "want the ranks of this node, such as 0,1,2; correct it, or unset it")
			return
		}
		ranks = append(ranks, rank)
	}
	slices.Sort(ranks)
	switch i := slices.Index(ranks, c.Rank); {
	case i >= 0:
		c.LocalSize = len(ranks)
		c.source(slurmLocalsVar, fieldLocalSize)
		if c.LocalRank != i {
			c.LocalRank = i
			c.source(slurmLocalsVar, fieldLocalRank)
		}
	case c.Rank != Unknown:
		c.reject(slurmLocalsVar, "it lacks this task, %s=%d; unset the SLURM variables if an outer job left them behind", slurmRankVar, c.Rank)
	}
}

// checkSlurmLayout refuses a layout that the sorted list of nodes does not describe.
func checkSlurmLayout(c *claim, nodes hostlist.List) {
	name := c.env.Get(slurmNodeNameVar)
	listed := func() bool {
		for node := range nodes.All() {
			if node == name {
				return true
			}
		}
		return false
	}
	arbitrary := c.Rank == 0 && c.NodeRank > 0
	if !arbitrary && (c.NodeRank == Unknown || nodes.At(c.NodeRank) == name || !listed()) {
		return
	}
	// The other ranks may see nothing amiss, so it is too late to choose an exchange.
	c.CoordinatorAddr = ""
	report, remedy := c.failf, "set "+process.CoordinatorVar+" to that host"
	switch {
	case arbitrary:
		c.NodeRank, remedy = Unknown, "keep SLURM_DISTRIBUTION=arbitrary in the tasks' environment"
	case c.env.has(process.CoordinatorVar):
		return
	}
	if c.env.Offline() {
		report = func(format string, args ...any) { c.warnf(fieldCoordinator, format, args...) }
	}
	report("rank %d has %s=%s on %s, which is not the order of %s=%s, so the variables do not tell rank 0's host; %s",
		c.Rank, slurmNodeRankVar, c.env.Get(slurmNodeRankVar), cmp.Or(name, "this node"), slurmNodesVar, c.env.Get(slurmNodesVar), remedy)
}

// exchangeInSlurm has the ranks meet on the step's first node, which runs one
// of them in any layout.
func exchangeInSlurm(c *claim, first string, arbitrary bool) {
	c.mustExchange = true
	here := c.env.Get(slurmNodeNameVar)
	at := place{hosts: []string{first}, root: here == first && c.LocalRank == 0, standby: here == "" && c.LocalRank <= 0}
	c.gather = func(ctx context.Context, m meeting) ([]member, error) { return c.meet(ctx, m, at) }
	if arbitrary {
		c.NodeRank = Unknown
		return
	}
	// Components of a heterogeneous job come in order. If the step spans all
	// of their nodes, its first is the first component's.
	if !c.env.Offline() {
		return
	}
	var lists []hostlist.List
	total := 0
	for i := 0; ; i++ {
		name := c.firstSet(fmt.Sprint("SLURM_JOB_NODELIST_HET_GROUP_", i), fmt.Sprint("SLURM_JOB_NODELIST_PACK_GROUP_", i))
		list, err := hostlist.Parse(c.env.Get(name))
		if name == "" || err != nil {
			break
		}
		lists, total = append(lists, list), total+list.Len()
	}
	if total == c.NumNodes && isHost(lists[0].At(0)) {
		c.CoordinatorAddr = lists[0].At(0)
		c.source("the first node of the first component", fieldCoordinator)
	}
}

func isHost(text string) bool {
	_, port, err := splitAddress(text)
	return err == nil && port == 0
}
