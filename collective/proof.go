package collective

import (
	"os"

	"github.com/clusterenv/sdk/detectors"
	"github.com/clusterenv/sdk/internal/auth"
	"github.com/clusterenv/sdk/internal/settings"
)

// proofFor returns the way in which the ranks of info's job prove membership.
func proofFor(info detectors.ClusterInfo, s settings.Settings) (*auth.Proof, error) {
	return auth.Choose(auth.Job{
		Launcher: info.Launcher, Size: info.WorldSize, Nodes: info.NumNodes,
		Coordinator: []string{info.CoordinatorAddr}, NodeAddrs: info.NodeAddrs,
		Settings: s, Getenv: os.Getenv,
	})
}
