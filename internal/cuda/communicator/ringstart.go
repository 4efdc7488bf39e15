package communicator

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/cuda/driver"
	"github.com/clusterenv/sdk/internal/cuda/ptx"
)

// largestSlot is the most bytes of a message that a block moves between two flags.
const largestSlot = 64 << 10

func (r *ring) start(ctx context.Context, hellos []hello) error {
	c := r.c
	if c.size == 1 {
		return nil
	}
	common, err1 := c.device.common()
	own, err2 := c.device.ring()
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	r.kernels, r.onePass = ptx.NewLauncher(c.gpu, c.device.Device, c.Stream, common, own), c.cfg.OnePass

	r.half = max(c.cfg.Window/2, align*c.size)
	slot := min(pieceSize(r.half, 2), largestSlot)
	r.window = c.resources.memory(ptx.WindowBytes(min(len(c.neighbours()), ptx.MaxRanks), r.half, slot))
	status := c.resources.pinned(align * 4)
	if c.resources.err != nil {
		return c.resources.err
	}
	clear(status.Bytes)
	r.status = &view[ptx.Status](status.Bytes)[0]
	c.background.Go(func() {
		<-c.life.Done()
		r.status.Abort()
	})
	if err := r.clearHeader(ctx); err != nil {
		return err
	}
	if err := r.findDomains(ctx, hellos); err != nil {
		return err
	}
	if err := r.split(ctx); err != nil {
		return err
	}

	members := len(r.windows)
	r.dsts, r.srcs, r.operands = make([]driver.Ptr, members), make([]driver.Ptr, members), make([]driver.Ptr, members)
	for _, window := range r.windows {
		r.data = append(r.data, window.Add(ptx.HeaderBytes))
	}
	r.kernels.Guard(r.window.Ptr)
	r.kernels.Connect(ptx.Windows{Status: status.Ptr, Bases: r.windows, Rank: r.index, Half: r.half, Slot: slot, Blocks: waitingBlocks(hellos)})
	return r.chooseMode(ctx, hellos)
}

func (r *ring) clearHeader(ctx context.Context) error {
	if err := r.c.copyIn(ctx, r.window.Ptr, make([]byte, ptx.HeaderBytes)); err != nil {
		return err
	}
	return r.c.drain(ctx)
}

// split makes the host communicators of the domain and of the rails.
func (r *ring) split(ctx context.Context) (err error) {
	split := func(member bool, color, key int) (*collective.Comm, error) {
		if !member {
			color = -1
		}
		return r.c.world.Split(ctx, color, key)
	}
	r.peers.ranks, r.peers.index, r.peers.notices = r.members(), r.index, make([]notice, len(r.windows))
	if r.rails > 1 {
		if r.peers.comm, err = split(len(r.windows) > 1, r.domain, r.index); err != nil {
			return err
		}
	}
	if r.alone() {
		return nil
	}
	r.railComms = make([]*collective.Comm, r.rails)
	for rail := range r.railComms {
		if r.railComms[rail], err = split(r.owner(rail) == r.index, 0, r.domain); err != nil {
			return err
		}
	}
	return nil
}

// ranksByGPU returns the ranks of each GPU in ascending order, and the GPUs by their lowest.
func ranksByGPU(hellos []hello) (gpus [][]int) {
	index := map[string]int{}
	for rank, h := range hellos {
		i, ok := index[h.GPU.UUID]
		if !ok {
			i, gpus = len(gpus), append(gpus, nil)
			index[h.GPU.UUID] = i
		}
		gpus[i] = append(gpus[i], rank)
	}
	return gpus
}

// waitingBlocks returns how many blocks each rank can keep waiting, and still leave its
// GPU room for those of the ranks that it waits for.
func waitingBlocks(hellos []hello) int {
	blocks := hellos[0].GPU.Multiprocessors
	for _, ranks := range ranksByGPU(hellos) {
		blocks = min(blocks, hellos[ranks[0]].GPU.Multiprocessors/len(ranks))
	}
	return max(blocks, 1)
}

// deviceObstacle returns why kernels must not wait for other ranks, or nothing.
func deviceObstacle(hellos []hello) string {
	for _, ranks := range ranksByGPU(hellos) {
		for _, rank := range ranks {
			if hellos[rank].Process != hellos[ranks[0]].Process {
				return fmt.Sprintf("the processes of %s take turns on one GPU", wire.FormatRanks([]int{ranks[0], rank}))
			}
		}
	}
	if ranks := firstAlike(hellos, func(h hello) string { return fmt.Sprint(h.GPU.UUID, " ", max(h.Stream, 1)) }); ranks != nil { // 0 and 1 are the default stream
		return wire.FormatRanks(ranks) + " have one stream"
	}
	return ""
}

// chooseMode takes the fastest mode that passes the self-test on every rank.
func (r *ring) chooseMode(ctx context.Context, hellos []hello) error {
	c := r.c
	test, err := c.newSelfTest(ctx)
	if err != nil {
		return err
	}
	obstacle := deviceObstacle(hellos)
	if !r.alone() {
		if err := r.network.open(r); err != nil {
			return err
		}
	}
	if obstacle == "" {
		siblings.willWait(c, hellos)
		if obstacle, err = r.testOnDevice(ctx, test, hellos); err != nil {
			return err
		}
		if obstacle == "" {
			c.Reason += "; ranks meet on the GPUs"
			c.health.Store(new(r.health))
			return nil
		}
		if err := errors.Join(r.clearHeader(ctx), test.reset(ctx)); err != nil {
			return err
		}
	}

	r.mode = onHost
	c.Reason += "; ranks meet on the host, since " + obstacle
	if gpus := ranksByGPU(hellos); r.alone() && len(gpus) < c.size {
		for _, ranks := range gpus {
			r.leaders = append(r.leaders, ranks[0])
		}
		r.mode = byLeaders
		c.Reason += "; one rank of each GPU works for all"
	}
	if err := r.network.open(r); err != nil {
		return err
	}
	if err := r.run(ctx, test.allReduce(0)); err != nil {
		return err
	}
	return test.verify(ctx)
}

// testOnDevice returns why mode onDevice failed its test on some rank, or nothing.
func (r *ring) testOnDevice(ctx context.Context, test *selfTest, hellos []hello) (obstacle string, err error) {
	c := r.c
	// Streams that share a hardware queue block each other only if one is far enough ahead.
	// So the ranks of a GPU enqueue all of their calls one after the other.
	turn, turns := 0, 0
	for _, ranks := range ranksByGPU(hellos) {
		turn, turns = max(turn, slices.Index(ranks, c.rank)), max(turns, len(ranks))
	}
	for i := 0; i < turns && err == nil; i++ {
		if err = c.world.Barrier(ctx); err == nil && i == turn {
			err = r.enqueueTest(ctx, test)
		}
	}
	if err != nil {
		return "", err
	}

	limited, cancel := context.WithTimeout(ctx, c.cfg.TestLimit)
	defer cancel()
	if err := c.drain(limited); err != nil {
		if limited.Err() == nil || ctx.Err() != nil {
			return "", err
		}
		r.status.Abort()
		obstacle = fmt.Sprintf("its kernels did not meet their peers' within %v", c.cfg.TestLimit)
		if turns > 1 {
			obstacle += " (ranks that share a GPU need a hardware queue each: raise CUDA_DEVICE_MAX_CONNECTIONS)"
		}
	}
	err = test.verify(ctx)
	if wrong, ok := errors.AsType[wrongResult](err); ok && obstacle == "" {
		obstacle = wrong.Error()
	} else if err != nil && !ok {
		return "", err
	}
	if err := c.awaitProxy(ctx, c.proxy.submitted); err != nil {
		return "", err
	}
	obstacles, err := collective.AllGatherValue(ctx, c.world, obstacle)
	for rank, obstacle := range obstacles {
		if obstacle != "" {
			return fmt.Sprintf("on rank %d %s", rank, obstacle), err
		}
	}
	return "", err
}

// enqueueTest uses each kind of kernel that waits.
func (r *ring) enqueueTest(ctx context.Context, test *selfTest) error {
	siblings.launching.RLock()
	defer siblings.launching.RUnlock()
	defer func() { r.onePass = r.c.cfg.OnePass }()
	for part, onePass := range []int{testBytes * r.c.size, 0} {
		r.onePass = onePass
		if err := r.enqueue(ctx, test.allReduce(part)); err != nil {
			return err
		}
	}
	if !r.alone() {
		return nil
	}
	return r.enqueue(ctx, test.shift())
}
