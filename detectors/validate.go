package detectors

import (
	"errors"
	"fmt"

	"github.com/clusterenv/sdk/internal/launcher/address"
)

// maxWorld bounds every count, so that a wild value cannot size an allocation.
const maxWorld = 1 << 24

// Validate returns an error that lists every field of c that no job could have.
// Only Rank and WorldSize are required: the rest may be zero or Unknown. What
// clusterenv.Detect and clusterenv.Assign return is valid.
func (c ClusterInfo) Validate() error {
	errs := c.rangeErrors()
	if errs == nil && !c.countsFit() {
		errs = append(errs, fmt.Errorf("LocalSize %d and NumNodes %d cannot make a WorldSize of %d", c.LocalSize, c.NumNodes, c.WorldSize))
	}
	if c.CoordinatorAddr != "" && !address.IsHost(c.CoordinatorAddr) {
		errs = append(errs, fmt.Errorf("CoordinatorAddr is %.80q: want a host name or an IP address, with no port and no brackets", c.CoordinatorAddr))
	}
	return errors.Join(errs...)
}

func (c ClusterInfo) rangeErrors() (errs []error) {
	within := func(name string, n, low, high int) {
		if n < low || n > high {
			errs = append(errs, fmt.Errorf("%s is %d: want %d to %d", name, n, low, high))
		}
	}
	part := func(rankName, sizeName string, rank, size int) {
		if size == 0 || size == Unknown {
			size = c.WorldSize
		}
		if within(sizeName, size, 1, c.WorldSize); rank != Unknown && size > 0 {
			within(rankName, rank, 0, size-1)
		}
	}
	if within("WorldSize", c.WorldSize, 1, maxWorld); errs != nil {
		return errs
	}
	within("Rank", c.Rank, 0, c.WorldSize-1)
	part("LocalRank", "LocalSize", c.LocalRank, c.LocalSize)
	part("NodeRank", "NumNodes", c.NodeRank, c.NumNodes)
	within("Port", c.Port, 0, 65535)
	return errs
}

// countsFit reports whether this node's ranks leave at least one for each other node, and none over if there is no other.
func (c ClusterInfo) countsFit() bool {
	return c.LocalSize < 1 || c.NumNodes < 1 || c.LocalSize+c.NumNodes-1 <= c.WorldSize && (c.NumNodes > 1 || c.LocalSize == c.WorldSize)
}
