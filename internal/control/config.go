// Package control is the control plane of a job. It brings the ranks together, as
// NCCL does: they check in at a root, learn their neighbours, and all-gather
// the rest among themselves. The connections to those neighbours, at most
// eight, then carry heartbeats and the news of a fault.
package control

import (
	"context"
	"net/netip"
	"time"

	"github.com/clusterenv/sdk/internal/auth"
	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/settings"
)

// Config says where and with whom to meet.
type Config struct {
	// Job and Topic identify the meeting; anyone else is dropped. They must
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
	// OneHost keeps the meeting to loopback.
	OneHost bool
	// AvoidPort is never listened on.
	AvoidPort int

	// Proof is how a rank shows the root that it belongs to the job, and the root the rank.
	Proof    *auth.Proof
	Settings settings.Settings
}

// A Member is one rank as every rank knows it.
type Member struct {
	Host string
	// Addrs begins with the address of a connection that worked.
	Addrs  []netip.Addr
	Record []byte

	port int
}

func (m Member) encode() []byte {
	return wire.Encoder(nil).Bytes(m.Record).Text(m.Host).Int(m.port).Addrs(m.Addrs)
}

func decodeMember(entry []byte) (Member, error) {
	d := wire.NewDecoder(entry)
	m := Member{Record: d.Bytes(), Host: d.Text(), port: d.Port(), Addrs: d.Addrs()}
	return m, d.Err()
}

// Exchange meets the other ranks, gives each this rank's record of at most
// 4 KiB, and returns the members by rank. It leaves nothing open.
func Exchange(ctx context.Context, cfg Config, record []byte) ([]Member, error) {
	ctx, cancel := context.WithTimeout(ctx, cfg.Settings.Timeout)
	defer cancel()
	m, err := Join(ctx, cfg, record)
	if err != nil {
		return nil, err
	}
	defer m.Close()
	members := make([]Member, cfg.Size)
	for rank := range members {
		members[rank] = m.Member(rank)
	}
	return members, nil
}
