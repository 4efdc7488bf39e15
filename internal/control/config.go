// Package control is the control plane of a job. It brings the ranks together, as
// NCCL does: they check in at a root, connect to a few neighbours, and all-gather
// the rest among themselves. Those connections, the edges of the overlay, then
// carry heartbeats and the news of a fault.
package control

import (
	"context"
	"time"

	"github.com/clusterenv/sdk/internal/auth"
	"github.com/clusterenv/sdk/internal/settings"
)

// Config describes a rendezvous, and this process's part in it.
type Config struct {
	// Job and Topic identify the rendezvous; anyone else is dropped. They must
	// not depend on the size, or a rank that has it wrong could not be told.
	Job, Topic string
	Rank, Size int

	// Coordinator holds names or addresses of the one host where the root is.
	// Settings.RendezvousHost replaces it.
	Coordinator []string
	// Root makes this process listen as the root. Standby does so only if
	// Coordinator is its own host. Of several roots, all but one step down.
	Root, Standby bool
	// StandbyDelay is the head start that a Root has over a Standby.
	StandbyDelay time.Duration
	// OneHost keeps every connection to loopback.
	OneHost bool
	// AvoidPort is never listened on.
	AvoidPort int

	// Proof is how a rank shows the root that it belongs to the job, and the root the rank.
	Proof    *auth.Proof
	Settings settings.Settings
}

// Exchange gives every rank this rank's record of at most 4 KiB, and returns
// the members by rank. It leaves nothing open.
func Exchange(ctx context.Context, cfg Config, record []byte) ([]Member, error) {
	ctx, cancel := context.WithTimeout(ctx, cfg.Settings.Timeout)
	defer cancel()
	w, err := Join(ctx, cfg, record)
	if err != nil {
		return nil, err
	}
	defer w.Close()
	members := make([]Member, cfg.Size)
	for rank := range members {
		members[rank] = w.Member(rank)
	}
	return members, nil
}
