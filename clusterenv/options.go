package clusterenv

import (
	"fmt"
	"log/slog"
	"strconv"
	"time"

	"github.com/clusterenv/sdk/internal/launcher/process"
	"github.com/clusterenv/sdk/internal/settings"
)

// An Option changes how [Detect] works. One that has a CLUSTERENV_ variable
// wins over that variable.
type Option struct{ apply func(*options) }

type options struct {
	source process.Source
	custom []Detector
}

func override(name, value string) Option {
	return Option{func(o *options) { o.source.Overrides.Set(name, value) }}
}

// WithDetector adds a detector, which is asked before the built-in ones.
// Several are asked in the order given.
func WithDetector(d Detector) Option {
	return Option{func(o *options) { o.custom = append(o.custom, d) }}
}

// WithOffline makes detection talk to nobody. What only an exchange could tell
// is then [Unknown], or "" or 0 for JobID, CoordinatorAddr and Port.
func WithOffline() Option {
	return Option{func(o *options) { o.source.Offline = true }}
}

// WithEnviron makes detection read these variables, each of the form
// "NAME=value", in place of the process's. It then ignores the process's
// ancestors and descriptors, and remembers no exchange.
func WithEnviron(vars []string) Option {
	return Option{func(o *options) { o.source.Vars = process.Parse(vars) }}
}

// WithHostname replaces this host's name. Ranks with different names are on
// different nodes.
func WithHostname(name string) Option {
	return Option{func(o *options) { o.source.Hostname = name }}
}

// WithLauncher uses only the detector of that name, like CLUSTERENV_LAUNCHER.
func WithLauncher(name string) Option { return override(process.LauncherVar, name) }

// WithCoordinator names rank 0's host, as host or host:port, like CLUSTERENV_COORDINATOR.
func WithCoordinator(address string) Option { return override(process.CoordinatorVar, address) }

// WithJobID sets the job's identity, like CLUSTERENV_JOB_ID.
func WithJobID(id string) Option { return override(process.JobIDVar, id) }

// WithNumNodes gives the number of nodes where the platform does not, like CLUSTERENV_NUM_NODES.
func WithNumNodes(n int) Option { return override(process.NumNodesVar, strconv.Itoa(n)) }

// WithTimeout bounds the wait for other ranks, like CLUSTERENV_TIMEOUT. The
// default is five minutes.
func WithTimeout(d time.Duration) Option { return override(settings.TimeoutVar, d.String()) }

// WithRendezvous names the host:port where ranks check in for an exchange, like
// CLUSTERENV_RENDEZVOUS. A rank must run on that host.
func WithRendezvous(address string) Option { return override(settings.RendezvousVar, address) }

// WithPortRange limits the ports that an exchange listens on, like CLUSTERENV_PORT_RANGE.
func WithPortRange(low, high int) Option {
	return override(settings.PortRangeVar, fmt.Sprintf("%d-%d", low, high))
}

// WithInterfaces limits the interfaces whose addresses a rank offers, in the
// syntax of NCCL_SOCKET_IFNAME, like CLUSTERENV_IFNAME.
func WithInterfaces(filter string) Option { return override(settings.InterfacesVar, filter) }

// WithSecret sets the key that ranks must share to exchange, like CLUSTERENV_SECRET.
func WithSecret(secret string) Option { return override(settings.SecretVar, secret) }

// WithLogger sends warnings and progress to log. Without it nothing is logged
// unless CLUSTERENV_LOG is set.
func WithLogger(log *slog.Logger) Option {
	return Option{func(o *options) { o.source.Overrides.Log = log }}
}
