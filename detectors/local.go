package detectors

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/clusterenv/sdk/internal/launcher/process"
)

const workAlone = "or set " + process.LauncherVar + "=local if it works alone"

// localLauncher is the answer when there is no launcher: a world of one.
func localLauncher() launcher {
	return launcher{name: "local", detect: func(_ context.Context, d *detection) error {
		d.Rank, d.WorldSize = 0, 1
		d.source("no launcher", fieldRank, fieldWorldSize)
		d.JobID = fmt.Sprintf("local-%s-%d", d.env.Hostname(), os.Getpid())
		d.source("the host and the process id", fieldJobID)
		return nil
	}}
}

// checkAlone refuses a world of one for a process that is evidently one of several.
func checkAlone(d *detection) {
	above := func(name string, n int) bool {
		value, err := strconv.Atoi(d.env.Get(name))
		return err == nil && value > n
	}
	switch {
	case d.env.has(process.NumNodesVar) && d.count(process.NumNodesVar) > 1:
		d.reject(process.NumNodesVar, "the job has several nodes, but nothing gives this process a rank; "+
			"set %s to its node's, or RANK and WORLD_SIZE, or start it with clusterenv run, %s", nodeRankVar, workAlone)
	case above(nodeRankVar, 0) && userNamesCoordinator(d.env):
		d.reject(nodeRankVar, "this is not the first node, but nothing gives the job's size; set %s, or RANK and WORLD_SIZE, %s", nodesVar, workAlone)
	case above(nodesVar, 1):
		d.warnf(fieldWorldSize, "%s asks for several nodes, but this is a world of one; set %s too, or start it with a launcher", nodesVar, nodeRankVar)
	}
	if program := launcherOfLostVariables(d.env); program != "" {
		d.failf("%s started this process, but its variables did not arrive; have the program in between pass them on (sudo -E, no env -i), %s",
			program, workAlone)
	}
}

// launcherOfLostVariables returns the name of the nearest launcher above a
// process that has none of its variables, unless that launcher is known to have
// started only one process.
func launcherOfLostVariables(env Env) string {
	var child process.Ancestor // of the ancestor in hand, and so what a launcher started
	for p := range env.source().Lineage() {
		if !p.IsDaemon() && !isAgent(p) {
			child = p
			continue
		}
		if slices.Contains(process.SlurmDaemons, p.Program) && (isSpecialStep(p) || env.firstSet(slurmStepVar, slurmTasksVar) != "") || startedAlone(child) {
			return ""
		}
		return strings.Replace(p.Program, torchrunThread, torchrunName, 1)
	}
	return ""
}

// isAgent reports whether p is torchrun or `clusterenv run`.
func isAgent(p process.Ancestor) bool {
	return p.Program == torchrunName || p.Program == torchrunThread ||
		p.Program == "clusterenv" && (slices.Contains(p.Args, runName) || slices.Contains(p.Args, torchrunName))
}

// startedAlone reports whether the variables that p started with make it a world of one.
func startedAlone(p process.Ancestor) bool {
	if p.Variable(slurmPtyVar) != "" && isInteractiveShell(p) {
		return true
	}
	env := NewEnv(strings.Split(p.Environ, "\x00")...)
	sizes := []string{worldSizeVar, ompiSizeVar, pmiSizeVar, fluxSizeVar, jsrunSizeVar, slurmTasksVar}
	return env.firstSet(sizes...) != "" && !slices.ContainsFunc(sizes, func(name string) bool { return env.has(name) && env.Get(name) != "1" })
}
