package detectors

import "github.com/clusterenv/sdk/internal/auth"

// proof returns the way in which ranks prove membership in an exchange at a place.
// The number of nodes is left out, since only some ranks may know it yet.
func (c *claim) proof(m meeting, at place) (*auth.Proof, error) {
	return auth.Choose(auth.Job{
		Launcher: c.Launcher, Size: c.WorldSize, Coordinator: at.hosts, NodeAddrs: c.NodeAddrs,
		Settings: m.settings, Getenv: c.env.Get,
	})
}
