package doctor

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/clusterenv/sdk/internal/cli/doctor/node"
	"github.com/clusterenv/sdk/internal/cli/doctor/problem"
)

// nodeTimeout bounds the checks of a node. NVML can take several seconds to
// start for each GPU that is not in persistence mode.
const nodeTimeout = 45 * time.Second

// CheckNode examines this host's hardware, as doctor --node does. The error
// lists every finding that is an Error.
func CheckNode(ctx context.Context) error {
	bounded, cancel := context.WithTimeout(ctx, nodeTimeout)
	defer cancel()
	result := node.Check(bounded, "/")
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	var faults []string
	for _, p := range result.Problems {
		if p.Severity == problem.Error {
			faults = append(faults, p.Text)
		}
	}
	if faults == nil {
		return nil
	}
	return errors.New(strings.Join(faults, "; ") + "; `clusterenv doctor --node` there gives the remedies")
}
