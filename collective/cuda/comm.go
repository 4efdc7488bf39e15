package cuda

import (
	"context"
	"errors"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/internal/cuda/communicator"
	"github.com/clusterenv/sdk/internal/cuda/driver"
)

// A Backend is what moves the data.
type Backend string

const (
	// Auto chooses NCCL if every rank can load it and has a GPU of its own, and
	// otherwise Ring.
	Auto Backend = "auto"
	// NCCL is NVIDIA's library, version 2.18.5 or later and the same on all ranks.
	// Rounding, and the minimum or maximum of a NaN, are as NCCL has them.
	NCCL Backend = "nccl"
	// Ring uses its own kernels within a host, and package collective between hosts.
	// Every rank gets the same bits. Where processes share a GPU, its calls return only
	// when they are complete.
	Ring Backend = "ring"
)

// An Option configures [Join].
type Option struct{ apply func(*communicator.Config) }

// WithBackend asks for a back end in place of [Auto]. All ranks must ask alike.
func WithBackend(b Backend) Option {
	return Option{func(cfg *communicator.Config) { cfg.Backend = communicator.Backend(b) }}
}

// WithStream puts the work on a framework's stream, a CUstream or cudaStream_t, in
// place of a new one. Zero is the default stream. The stream must be on the Comm's
// device, and must outlive the Comm.
func WithStream(stream uintptr) Option {
	return Option{func(cfg *communicator.Config) { cfg.Stream = new(driver.Stream(stream)) }}
}

// A Comm runs collectives on one stream. Any goroutine may use it, and calls are
// serialised. While the stream captures a graph, calls go into the graph: all ranks must
// capture and replay alike, on the Comm's stream, and destroy the graph before Close.
//
// Failure is sticky and shared. A lost rank, a mismatch, a bad argument, an error
// from CUDA, or a context that ends during a call fails the Comm on every rank,
// and leaves the buffers of unfinished calls undefined. To go on, Close it, Shrink
// the host communicator if a rank was lost, and Join again with the same buffers.
type Comm struct{ core *communicator.Comm }

// Join makes a Comm with the ranks of host, all of which must call it. It uses host's
// options, and host's timeout bounds it as ctx does. The Comm fails if host does, but
// can fail, or outlast host's Close, on its own.
func Join(ctx context.Context, host *collective.Comm, d *Device, opts ...Option) (*Comm, error) {
	if host == nil {
		return nil, named("Join", errors.New("the host communicator is nil"))
	}
	if err := d.check(); err != nil {
		return nil, named("Join", err)
	}
	var cfg communicator.Config
	for _, opt := range opts {
		if opt.apply != nil {
			opt.apply(&cfg)
		}
	}
	core, err := communicator.Join(ctx, host, d.core, cfg)
	if err != nil {
		return nil, named("Join", err)
	}
	return &Comm{core}, nil
}

// Rank returns this process's rank, which is the host communicator's.
func (c *Comm) Rank() int { return c.core.Rank() }

// Size returns the number of ranks.
func (c *Comm) Size() int { return c.core.Size() }

// Backend returns [NCCL] or [Ring], and the reason in words for a log. Both are
// the same on all ranks.
func (c *Comm) Backend() (b Backend, reason string) { return Backend(c.core.Backend), c.core.Reason }

// Stream returns the CUstream on which calls are enqueued. Kernels that are
// launched on it run in order with them.
func (c *Comm) Stream() uintptr { return uintptr(c.core.Stream) }

// Wait returns once the work now on the stream is done, and is known to match the other
// ranks'. They need not call it. Trust a result only after Wait or [CopyOut] has returned
// nil: a failure empties the stream too.
func (c *Comm) Wait(ctx context.Context) error { return named("Comm.Wait", c.core.Wait(ctx)) }

// Err returns the first cause of failure, or nil. It reports a lost rank even if
// no call is made.
func (c *Comm) Err() error { return c.core.Err() }

// Close waits as [Comm.Wait] does, and until the messages sent from GPU to GPU have been
// read, unless the Comm has failed. Then it releases the Comm. Buffers stay valid.
// If a call has been captured in a graph, the host's timeout bounds that wait.
//
// Close may also wait up to five seconds for this host's other ranks to close. What the
// ring has shared with a later one is released once that one has closed or died. If NCCL
// is still waiting, the Comm's memory stays allocated.
func (c *Comm) Close() error { return named("Comm.Close", c.core.Close()) }
