package detectors

import (
	"context"
	"errors"

	"github.com/clusterenv/sdk/internal/launcher/process"
	"github.com/clusterenv/sdk/internal/settings"
)

var errNoCoordinator = errors.New("nothing names rank 0's host: set MASTER_ADDR or CLUSTERENV_COORDINATOR to it on every rank")

// complete turns what a launcher said into a whole answer, or an error.
func complete(ctx context.Context, d *detection, set settings.Settings) error {
	o := readOverrides(d)
	if len(d.errs) == 0 {
		checkRanges(d)
	}
	deduceLayout(d)
	// A launcher with its own way to exchange finds rank 0 by it.
	if d.plan.gather == nil && d.NumNodes != 1 && d.WorldSize != Unknown && o.coordinator(d) == "" &&
		!d.env.has(masterAddrVar) && !d.env.has(process.CoordinatorVar) && (!d.env.Offline() || d.Launcher == plainName) {
		d.errs = append(d.errs, errNoCoordinator)
	}
	if err := d.err(); err != nil {
		return err
	}
	if !d.env.Offline() && d.WorldSize > 1 && (d.plan.required || !layoutKnown(d.ClusterInfo)) {
		if err := exchangeLayout(ctx, d, set, o); err != nil {
			return err
		}
	}
	if d.plan.agreed != nil {
		o = d.plan.agreed.resolve(o)
	}
	o.apply(d)
	if d.CoordinatorAddr == "" && !d.env.Offline() {
		return errNoCoordinator
	}
	return nil
}

// checkRanges refuses numbers that cannot describe any job.
func checkRanges(d *detection) {
	if d.env.Offline() && (d.WorldSize == Unknown || d.Rank == Unknown) {
		d.failf("the rank and the world size cannot be told offline here; detect without the offline option")
		return
	}
	for _, err := range d.rangeErrors() {
		d.failf("%w; check the launcher's variables", err)
	}
	if len(d.errs) == 0 && !d.countsFit() {
		d.failf("%d ranks on this node (%s) and %d nodes (%s) cannot make a world of %d (%s); correct them, or unset what %s left behind",
			d.LocalSize, d.sourceOf(fieldLocalSize), d.NumNodes, d.sourceOf(fieldNumNodes), d.WorldSize, d.sourceOf(fieldWorldSize), d.outerJob)
	}
}

// deduceLayout fills the layout where the counts leave only one. It uses only
// what every rank can see alike, so that all agree on whether to exchange.
func deduceLayout(d *detection) {
	fill := func(why string, localRank, localSize, nodeRank, numNodes int) {
		for _, f := range []struct {
			name  string
			field *int
			value int
		}{
			{fieldLocalRank, &d.LocalRank, localRank}, {fieldLocalSize, &d.LocalSize, localSize},
			{fieldNodeRank, &d.NodeRank, nodeRank}, {fieldNumNodes, &d.NumNodes, numNodes},
		} {
			if *f.field == Unknown {
				*f.field = f.value
				d.source(why, f.name)
			}
		}
	}
	switch {
	case d.WorldSize == Unknown:
	case d.WorldSize == 1 || d.NumNodes == 1 || d.LocalSize == d.WorldSize:
		if d.LocalRank != Unknown && d.LocalRank != d.Rank && len(d.errs) == 0 {
			warnOfLocalRank(d, d.sourceOf(fieldLocalRank), d.LocalRank, d.Rank)
			d.LocalRank = Unknown
		}
		fill("all ranks are on one node", d.Rank, d.WorldSize, 0, 1)
	case d.NumNodes == d.WorldSize:
		fill("as many nodes as ranks", 0, 1, d.Rank, d.WorldSize)
	}
}

func warnOfLocalRank(d *detection, from string, given, actual int) {
	d.warnf(fieldLocalRank, "%s says %d, but this is rank %d of those on its host; choose devices by the latter", from, given, actual)
}

func layoutKnown(c ClusterInfo) bool {
	return c.LocalRank != Unknown && c.LocalSize != Unknown && c.NodeRank != Unknown && c.NumNodes != Unknown
}
