package detectors

import (
	"context"
	"slices"

	"github.com/clusterenv/sdk/internal/launcher/address"
	"github.com/clusterenv/sdk/internal/launcher/layout"
)

// A launcher is a built-in detector.
type launcher struct {
	name string
	// signature holds variables that the launcher sets and others do not. It is
	// considered when any of them is set, and the ancestor at which their
	// values appear tells how deeply it is nested.
	signature []string
	// programs are the daemons that start its processes.
	programs []string
	// transient says that its variables mean nothing once another launcher's
	// daemon has passed them on.
	transient bool
	// generic says that other launchers set its signature too, so that to pass it
	// over is no news.
	generic bool
	// detect fills d, or returns ErrNotPresent. It leaves bad variables to d's
	// list and returns only other errors. Offline, it must talk to nobody.
	detect func(ctx context.Context, d *detection) error
}

// launchers lists the built-in detectors in the order that decides between
// them when ancestry does not.
func launchers() []launcher {
	return []launcher{
		torchrunLauncher(),
		runLauncher(),
		horovodLauncher(),
		jsrunAsOpenMPILauncher(),
		openMPILauncher(),
		hydraLauncher(),
		palsLauncher(),
		fluxLauncher(),
		jsrunLauncher(),
		slurmLauncher(),
		aprunLauncher(),
		kubeflowLauncher(),
		plainLauncher(),
		pmiLauncher(),
		mpiLauncher(),
		htCondorLauncher(),
		// These start one process on each node.
		lsfJobLauncher(),
		sageMakerLauncher(),
		vertexLauncher(),
		azureMLLauncher(),
		skyPilotLauncher(),
		awsBatchLauncher(),
		kubernetesLauncher(),
		tfConfigLauncher(),
		modalLauncher(),
		pbsJobLauncher(),
		gridEngineLauncher(),
		nodeRankLauncher(),
		localLauncher(),
	}
}

func (l launcher) seenIn(env Env) bool { return slices.ContainsFunc(l.signature, env.has) }

// read runs the detector. The error lists every bad variable.
func (l launcher) read(ctx context.Context, env Env) (*detection, error) {
	d := newDetection(l.name, env)
	if err := l.detect(ctx, d); err != nil {
		d.errs = append(d.errs, err)
	}
	return d, d.err()
}

// adapt makes a user's Detector look like a built-in one.
func adapt(custom Detector) launcher {
	return launcher{name: custom.Name(), detect: func(ctx context.Context, d *detection) error {
		info, err := custom.Detect(ctx, d.env)
		if err != nil {
			return err
		}
		info.LocalRank, info.LocalSize = layout.OrUnknown(info.LocalRank, info.LocalSize)
		info.NodeRank, info.NumNodes = layout.OrUnknown(info.NodeRank, info.NumNodes)
		info.Launcher, info.Notes = custom.Name(), slices.Clone(info.Notes)
		d.ClusterInfo = info
		if info.CoordinatorAddr != "" {
			host, port, err := address.Split(info.CoordinatorAddr)
			if err != nil {
				d.failf("CoordinatorAddr is %q: %w", info.CoordinatorAddr, err)
			}
			if d.CoordinatorAddr = host; d.Port == 0 {
				d.Port = port
			}
		}
		return nil
	}}
}
