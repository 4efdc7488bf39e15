package collective

import (
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/clusterenv/sdk/internal/cpu"
	"github.com/clusterenv/sdk/internal/settings"
)

// An Option configures [Join]. It wins over the variable that it names.
type Option struct{ apply func(*config) }

type config struct {
	overrides settings.Overrides
	hostOrder []string
	tuning    cpu.Tuning
	observer  func(Call)
}

func variable(name, value string) Option {
	return Option{func(c *config) { c.overrides.Set(name, value) }}
}

// WithRendezvous sets where the ranks check in, as "host:port", "ipv4:port" or
// "[ipv6]:port" (CLUSTERENV_RENDEZVOUS). The default is the coordinator's host,
// at the first free port of a short series that is derived from the job.
func WithRendezvous(address string) Option { return variable(settings.RendezvousVar, address) }

// WithPortRange limits the ports that a rank listens on, both ends included
// (CLUSTERENV_PORT_RANGE). A host needs one for each rank of each Comm, and one more.
func WithPortRange(low, high int) Option {
	return variable(settings.PortRangeVar, fmt.Sprintf("%d-%d", low, high))
}

// WithInterfaces selects the network interfaces that carry data between hosts,
// in the syntax of NCCL_SOCKET_IFNAME (CLUSTERENV_IFNAME). The default is the
// interface that reached the root.
func WithInterfaces(filter string) Option { return variable(settings.InterfacesVar, filter) }

// WithTimeout bounds the wait for the other ranks in [Join] and [Comm.Shrink]
// (CLUSTERENV_TIMEOUT). The default is 5 minutes.
func WithTimeout(d time.Duration) Option { return variable(settings.TimeoutVar, d.String()) }

// WithPeerTimeout sets how long a rank may be silent before it counts as lost
// (CLUSTERENV_PEER_TIMEOUT). The default is 30 seconds. A rank that is only slow
// is not silent: heartbeats run in the background.
func WithPeerTimeout(d time.Duration) Option { return variable(settings.PeerTimeoutVar, d.String()) }

// WithSecret sets a key that every connection must prove (CLUSTERENV_SECRET).
// The key is never sent. Traffic is not encrypted.
func WithSecret(key string) Option { return variable(settings.SecretVar, key) }

// WithTransport is "auto", the default, or "tcp", which uses no shared memory
// (CLUSTERENV_TRANSPORT).
func WithTransport(name string) Option { return variable(settings.TransportVar, name) }

// WithLogger sets where progress and warnings go. By default they go nowhere,
// or to standard error if CLUSTERENV_LOG sets a level.
func WithLogger(logger *slog.Logger) Option {
	return Option{func(c *config) { c.overrides.Log = logger }}
}

// WithHostOrder makes the ring visit hosts in the order of their names here, so
// that it can follow the network's topology. Hosts that are not listed come
// last. It does not change any rank. The default is the order of the ranks.
func WithHostOrder(hosts []string) Option {
	hosts = slices.Clone(hosts)
	return Option{func(c *config) { c.hostOrder = hosts }}
}

// WithObserver has f called after each call on the Comm, and on those that come
// from it by Split or Shrink. It runs on the goroutine that made the call, so it
// should be quick, and safe for concurrent use if several goroutines make calls.
func WithObserver(f func(Call)) Option { return Option{func(c *config) { c.observer = f }} }
