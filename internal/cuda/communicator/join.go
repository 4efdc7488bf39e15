package communicator

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/cpu/hostcomm"
	"github.com/clusterenv/sdk/internal/cuda/driver"
	"github.com/clusterenv/sdk/internal/cuda/nccl"
	"github.com/clusterenv/sdk/internal/settings"
)

// Config holds the options of Join. Its zero value is the default.
type Config struct {
	Backend Backend
	Stream  *driver.Stream // the caller's own

	// The rest is the same on all ranks, and only tests set it. The defaults have not been
	// tuned on hardware.
	Segment    int           // bytes that cross between a GPU and the network at a time
	Window     int           // bytes of device memory through which buffers are staged
	OnePass    int           // the most bytes that a rank reads to reduce a whole buffer by itself
	TestLimit  time.Duration // for the self-test of kernels that wait
	CloseLimit time.Duration // for Close to wait after a capture; by default the host's timeout
}

func (cfg Config) withDefaults() Config {
	cfg.Backend = cmp.Or(cfg.Backend, Auto)
	cfg.Segment, cfg.Window, cfg.OnePass = cmp.Or(cfg.Segment, 4<<20), cmp.Or(cfg.Window, 64<<20), cmp.Or(cfg.OnePass, 2<<20)
	cfg.TestLimit = cmp.Or(cfg.TestLimit, 10*time.Second)
	return cfg
}

// Join makes a Comm of host's ranks.
func Join(ctx context.Context, host *collective.Comm, device *Device, cfg Config) (*Comm, error) {
	// NCCL retries for ever where a firewall drops its packets.
	s := hostcomm.Settings(host)
	ctx, cancel := context.WithTimeoutCause(ctx, s.Timeout, fmt.Errorf(
		"the GPUs were not set up within %v (WithTimeout, or %s); NCCL_DEBUG=INFO shows where NCCL waits: %w",
		s.Timeout, settings.TimeoutVar, context.DeadlineExceeded))
	defer cancel()

	cfg.CloseLimit = cmp.Or(cfg.CloseLimit, s.Timeout)
	world, err := host.Split(ctx, 0, host.Rank())
	if err != nil {
		return nil, err
	}
	c := &Comm{
		world: world, rank: world.Rank(), size: world.Size(), device: device, gpu: device.GPU, cfg: cfg.withDefaults(),
		comparer: comparer{world: world, early: map[messageEnd][]wire.Call{}}, resources: resources{device: device},
	}
	c.life, c.cancel = context.WithCancelCause(context.Background())
	c.startProxy()
	c.background.Go(c.watch)
	if err := c.do(ctx, func() error { return c.start(ctx) }); err != nil {
		_ = c.Close() // it has nothing to add to a failure
		return nil, err
	}
	s.Log.Info("joined the GPUs", "rank", c.rank, "gpu", device.UUID, "backend", c.Backend, "reason", c.Reason)
	return c, nil
}

func (c *Comm) start(ctx context.Context) error {
	if b := c.cfg.Backend; b != Auto && b != Ring && b != NCCL {
		return fmt.Errorf("%q is not a back end; want auto, ring or nccl", b)
	}
	if err := c.openStream(); err != nil {
		return err
	}
	siblings.join(c)

	mine := hello{
		Host: c.world.Peer(c.rank).Host, Group: c.neighbours()[0], Process: process, Wants: c.cfg.Backend,
		GPU: c.device.Device, Stream: c.Stream, NCCLHost: os.Getenv("NCCL_HOSTID"),
	}
	var lib nccl.Library
	if mine.Wants != Ring {
		var err error
		if lib, err = nccl.Open(); err != nil {
			mine.NoNCCL = err.Error()
		} else {
			mine.NCCL, mine.NCCLPath = lib.Version(), lib.Path()
		}
	}
	hellos, err := collective.AllGatherValue(ctx, c.world, mine)
	if err != nil {
		return err
	}
	if c.Backend, c.Reason, err = choose(hellos); err != nil {
		c.end(err) // every rank has this error
		return err
	}

	if c.Backend == NCCL {
		b := &ncclBackend{c: c}
		c.backend = b
		err = b.start(ctx, lib, hellos)
	} else {
		r := &ring{c: c}
		c.backend = r
		err = r.start(ctx, hellos)
	}
	if err != nil {
		return c.cause(ctx, err)
	}
	c.collectives = 0
	return c.world.Barrier(ctx) // Join succeeds on all ranks or on none
}

// process tells this process from all others.
var process = rand.Text()

func (c *Comm) openStream() error {
	r := &c.resources
	if c.cfg.Stream == nil {
		c.Stream = r.stream()
	} else if c.Stream = *c.cfg.Stream; c.Stream == driver.PerThreadStream {
		return errors.New("the per-thread default stream cannot be used, since goroutines move between threads")
	} else if owned, err := c.gpu.Owns(c.Stream); err != nil {
		return err
	} else if !owned {
		return fmt.Errorf("stream %#x is not in the primary context of this GPU; pick the GPU that the framework uses", c.Stream)
	} else if err := c.refuseCapture(); err != nil {
		return err
	}
	c.drained = r.event()
	for i := range c.copier.slots {
		c.copier.slots[i] = copySlot{r.pinned(c.cfg.Segment), r.event()}
	}
	return r.err
}

// neighbours returns this rank and those that share host memory with it, in order.
func (c *Comm) neighbours() (ranks []int) {
	for rank := range c.size {
		if rank == c.rank || c.world.Peer(rank).SharedMemory {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}
