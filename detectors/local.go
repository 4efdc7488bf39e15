package detectors

import (
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/clusterenv/sdk/internal/launcher/process"
)

// localLauncher is the answer when there is no launcher: a world of one.
func localLauncher() launcher {
	return launcher{name: "local", detect: func(_ context.Context, c *claim) error {
		c.Rank, c.WorldSize = 0, 1
		c.source("no launcher", fieldRank, fieldWorldSize)
		c.JobID = fmt.Sprintf("local-%s-%d", c.env.Hostname(), os.Getpid())
		c.source("the host and the process id", fieldJobID)
		if c.env.has(process.NumNodesVar) && c.count(process.NumNodesVar) > 1 && !c.env.has(process.LauncherVar) {
			c.warnf(fieldWorldSize, "%s asks for several nodes, but nothing gives this process a rank, so it is a world of one; set RANK and WORLD_SIZE",
				c.env.label(process.NumNodesVar))
		}
		return nil
	}}
}

// warnOfLostVariables looks for a launcher above a program that cleared the
// environment. That may be meant, so it is no error.
func (c *claim) warnOfLostVariables() {
	daemon, ok := c.env.source().Nearest(slices.Concat(openMPIDaemons(), hydraDaemons(), []string{slurmDaemon})...)
	if ok && !isBatchScript(daemon) {
		c.warnf(fieldWorldSize, "%s is an ancestor of this process, but none of its variables arrived, so this is a world of one; "+
			"have the program in between pass them on (sudo -E, docker run --env)", daemon.Program)
	}
}
