package doctor

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/clusterenv/sdk/internal/cli/doctor/node"
)

// RunNode examines this host's hardware, with no job and no network, and
// publishes the report. It returns nil if the host has passed.
func RunNode(ctx context.Context, cfg Config) error {
	e, _ := newExaminer(cfg) // no setting matters here
	e.info.WorldSize = 1
	bounded, cancel := context.WithTimeout(ctx, min(nodeTimeout, time.Until(e.testsBy)))
	defer cancel()
	f := facts{
		Host: hostName(e.Environ, slurm), Limits: readLimits(e.Root), CPUs: readCPUShare(),
		Versions: e.readVersions(), Hardware: node.Check(bounded, e.Root),
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	r := e.newReport([]facts{f})
	r.nodeOnly = true
	return e.publish(r)
}

// CheckNode makes the checks of RunNode. The error lists every finding that is an Error.
func CheckNode(ctx context.Context) error {
	bounded, cancel := context.WithTimeout(ctx, nodeTimeout)
	defer cancel()
	result := node.Check(bounded, "/")
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	var faults []string
	for _, p := range result.Problems {
		if p.Severity == Error {
			faults = append(faults, p.Text)
		}
	}
	if faults == nil {
		return nil
	}
	return errors.New(strings.Join(faults, "; ") + "; `clusterenv doctor --node` there gives the remedies")
}
