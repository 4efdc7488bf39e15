package communicator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/cuda/driver"
	"github.com/clusterenv/sdk/internal/cuda/nccl"
	"github.com/clusterenv/sdk/internal/settings"
)

// A Backend names a back end, or leaves the choice open.
type Backend string

// The back ends.
const (
	Auto Backend = "auto"
	Ring Backend = "ring"
	NCCL Backend = "nccl"
)

// These two have not been tuned on hardware.
const (
	// defaultSegment is what crosses between a GPU and the network at a time.
	defaultSegment = 4 << 20
	// defaultWindow is the device memory through which buffers are staged.
	defaultWindow = 64 << 20
)

// Config holds the options of Join. Its zero value is the default.
type Config struct {
	Backend Backend
	Stream  *driver.Stream // the caller's own

	Segment, Window int // in bytes, the same on all ranks; tests make them small
}

// Join makes a Comm of host's ranks.
func Join(ctx context.Context, host *collective.Comm, device *Device, cfg Config) (*Comm, error) {
	s, err := settings.Load(os.LookupEnv, settings.Overrides{})
	if err != nil {
		return nil, err
	}
	world, err := host.Split(ctx, 0, host.Rank())
	if err != nil {
		return nil, err
	}
	cfg.Backend = cmp.Or(cfg.Backend, Auto)
	cfg.Segment, cfg.Window = cmp.Or(cfg.Segment, defaultSegment), cmp.Or(cfg.Window, defaultWindow)
	c := &Comm{world: world, rank: world.Rank(), size: world.Size(), device: device, gpu: device.GPU, cfg: cfg, watched: make(chan struct{})}
	c.life, c.fail = context.WithCancelCause(context.Background())
	go c.watch()

	// NCCL retries for ever where a firewall drops its packets.
	ctx, cancel := context.WithTimeoutCause(ctx, s.Timeout, fmt.Errorf(
		"the GPUs were not set up within %s (%v); NCCL_DEBUG=INFO shows where NCCL waits: %w",
		settings.TimeoutVar, s.Timeout, context.DeadlineExceeded))
	defer cancel()
	if err := c.do(ctx, c.start); err != nil {
		_ = c.Close() // it has nothing to add to a failure
		return nil, err
	}
	return c, nil
}

func (c *Comm) start(ctx context.Context) error {
	if b := c.cfg.Backend; b != Auto && b != Ring && b != NCCL {
		return fmt.Errorf("%q is not a back end; want auto, ring or nccl", b)
	}
	if err := c.stage.open(c.gpu, c.cfg, c.size); err != nil {
		return err
	}
	c.Stream = c.stage.main

	mine := hello{
		Host: c.world.Peer(c.rank).Host, Group: c.neighbours()[0],
		Wants: c.cfg.Backend, GPU: c.device.UUID, Board: c.device.Board,
	}
	var lib nccl.Library
	if mine.Wants != Ring {
		var err error
		if lib, err = nccl.Open(); err != nil {
			mine.NoNCCL = err.Error()
		} else {
			mine.NCCL = lib.Version()
		}
	}
	hellos, err := Gather(ctx, c.world, mine)
	if err != nil {
		return err
	}
	if c.Backend, c.Reason, err = choose(hellos); err != nil {
		return knownToAll{err}
	}

	if c.Backend == NCCL {
		b := &ncclBackend{c: c}
		c.backend = b
		err = b.start(ctx, lib)
	} else {
		r := &ring{c: c}
		c.backend = r
		err = r.start(ctx)
	}
	if err != nil {
		return err
	}
	return c.world.Barrier(ctx) // Join succeeds on all ranks or on none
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

// A hello is what a rank brings to the choice of a back end.
type hello struct {
	Host   string
	Group  int // its lowest neighbour: unlike a name, that tells hosts apart
	Wants  Backend
	GPU    string
	Board  string
	NCCL   nccl.Version
	NoNCCL string // why it did not load
}

// choose returns the back end and the reason for it, given each rank's hello.
func choose(all []hello) (Backend, string, error) {
	wants := all[0].Wants
	if err := mismatch(all, func(h hello) string { return fmt.Sprintf("cuda.Join with back end %s", h.Wants) }); err != nil {
		return "", "", err
	}
	if wants == Ring {
		return Ring, "the ring was asked for", nil
	}
	if obstacle := ncclObstacle(all); obstacle != "" {
		if wants == NCCL {
			return "", "", errors.New(obstacle)
		}
		return Ring, obstacle, nil
	}
	// The ring would hide a broken installation, at a fraction of the speed.
	if err := mismatch(all, func(h hello) string { return fmt.Sprintf("cuda.Join with NCCL %v", h.NCCL) }); err != nil {
		others := ranksWhere(all, func(h hello) bool { return h.NCCL != all[0].NCCL })
		return "", "", fmt.Errorf("the NCCL of %s differs from rank 0's; install one version on every host, or ask for the ring: %w",
			wire.FormatRanks(others), err)
	}
	return NCCL, fmt.Sprintf("every rank has NCCL %v and a GPU of its own", all[0].NCCL), nil
}

// ncclObstacle returns why NCCL cannot run, or nothing.
func ncclObstacle(all []hello) string {
	if lacking := ranksWhere(all, func(h hello) bool { return h.NoNCCL != "" }); lacking != nil {
		first := all[lacking[0]]
		return fmt.Sprintf("no NCCL on %s; on %s: %s", wire.FormatRanks(lacking), first.Host, first.NoNCCL)
	}
	taken := map[string]bool{}
	for _, h := range all {
		if taken[h.GPU] {
			sharing := ranksWhere(all, func(other hello) bool { return other.GPU == h.GPU })
			return fmt.Sprintf("%s share %s on %s, which only the ring allows; NCCL needs a GPU for each rank", wire.FormatRanks(sharing), h.GPU, h.Host)
		}
		taken[h.GPU] = true
	}
	// MIG instances have a UUID each, but an older NCCL goes by the PCI address.
	const tellsInstancesApart nccl.Version = 23000
	board := func(h hello) string { return fmt.Sprint(h.Group, " ", h.Board) }
	for _, h := range all {
		if taken[board(h)] && h.NCCL < tellsInstancesApart {
			sharing := ranksWhere(all, func(other hello) bool { return board(other) == board(h) })
			return fmt.Sprintf("%s have MIG instances of the GPU at %s on %s, which only the ring allows; NCCL %v needs a whole GPU for each rank",
				wire.FormatRanks(sharing), h.Board, h.Host, h.NCCL)
		}
		taken[board(h)] = true
	}
	return ""
}

func ranksWhere[T any](all []T, test func(T) bool) (ranks []int) {
	for rank, v := range all {
		if test(v) {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

// mismatch returns an error unless all ranks make the same claim.
func mismatch(all []hello, claim func(hello) string) error {
	first := claim(all[0])
	other := slices.IndexFunc(all, func(h hello) bool { return claim(h) != first })
	if other < 0 {
		return nil
	}
	return &collective.MismatchError{Claims: [2]collective.Claim{
		{Rank: 0, Host: all[0].Host, Text: first},
		{Rank: other, Host: all[other].Host, Text: claim(all[other])},
	}}
}
