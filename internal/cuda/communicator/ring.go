package communicator

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/cuda/driver"
	"github.com/clusterenv/sdk/internal/cuda/ptx"
)

// ring is the back end that needs only the driver. Two rules keep a failure from
// spreading to memory or to the GPU:
//
//   - A rank reads its peers' memory and writes only its own, so a rank that was
//     given up for lost cannot wake and spoil a buffer that is in use again.
//   - Ranks wait for each other on the CPU, never on a stream, so a stream always
//     drains, and a context can end any wait.
type ring struct {
	c *Comm
	layout
	kernels, uploads *ptx.Launcher
	local            island
	teams            []team // by rail; nil for those that others carry, and all if alone
	window           Buffer // stands in for buffers that cannot be lent

	// By member.
	windows, dsts, srcs, operands []driver.Ptr
}

func (r *ring) start(ctx context.Context) (err error) {
	c := r.c
	r.local = island{gpu: c.gpu, lent: map[*allocation]struct{}{}, borrowed: map[loanKey]driver.Ptr{}}
	common, err := c.device.common()
	if err != nil {
		return err
	}
	own, err := c.device.ring()
	if err != nil {
		return err
	}
	r.kernels = ptx.NewLauncher(c.gpu, c.device.Device, c.Stream, common, own)
	r.uploads = ptx.NewLauncher(c.gpu, c.device.Device, c.stage.upload, common, own)
	if r.window, err = c.device.Alloc(max(c.cfg.Window, sharingUnit, align*c.size), 1); err != nil {
		return err
	}
	if err := r.findIslands(ctx); err != nil {
		return err
	}

	members := r.members()
	r.local.ranks, r.local.index, r.local.notices = members, r.index, make([]notice, len(members))
	r.dsts, r.srcs, r.operands = make([]driver.Ptr, len(members)), make([]driver.Ptr, len(members)), make([]driver.Ptr, len(members))
	split := func(member bool, color, key int) (*collective.Comm, error) {
		if !member {
			color = -1
		}
		return c.world.Split(ctx, color, key)
	}
	if r.rails > 1 {
		if r.local.Comm, err = split(len(members) > 1, r.island, r.index); err != nil {
			return err
		}
	}
	if r.alone() {
		return nil
	}
	r.teams = make([]team, r.rails)
	for rail := range r.teams {
		r.teams[rail].ranks = r.railRanks(rail)
		if r.teams[rail].Comm, err = split(r.carrier(rail) == r.index, 0, r.island); err != nil {
			return err
		}
	}
	return nil
}

// An offer lets a rank's neighbours test that they can read its window.
type offer struct {
	Window loan
	Nonce  string // at the start of the window
}

// findIslands sets the layout and the windows. The ranks that share host memory
// form an island if each can read the others' windows; if not, each is its own.
func (r *ring) findIslands(ctx context.Context) error {
	c := r.c
	neighbours := c.neighbours()
	mine, problem := offer{Nonce: rand.Text()}, error(nil)
	if len(neighbours) > ptx.MaxRanks {
		problem = fmt.Errorf("more than %d ranks are on the host", ptx.MaxRanks)
	} else if len(neighbours) > 1 {
		mine.Window, problem = r.local.lend(r.window)
	}
	if err := c.stage.copyIn(ctx, r.window.Ptr, []byte(mine.Nonce)); err != nil {
		return err
	}
	if err := c.stage.drain(ctx, c.Stream); err != nil {
		return err
	}
	offers, err := Gather(ctx, c.world, mine)
	if err != nil {
		return err
	}
	if problem == nil {
		problem = r.probe(ctx, neighbours, offers)
	}

	type verdict struct {
		Group   int
		Problem string
	}
	v := verdict{Group: neighbours[0]}
	if problem != nil {
		v.Problem = problem.Error()
	}
	verdicts, err := Gather(ctx, c.world, v)
	if err != nil {
		return err
	}
	broken, firstProblem := map[int]bool{}, ""
	for rank, v := range verdicts {
		if v.Problem != "" {
			if len(broken) == 0 {
				firstProblem = fmt.Sprintf("rank %d: %s", rank, v.Problem)
			}
			broken[v.Group] = true
		}
	}
	keys := make([]int, c.size)
	for rank, v := range verdicts {
		if keys[rank] = v.Group; broken[v.Group] {
			keys[rank] = rank
		}
	}
	r.layout = newLayout(keys, c.rank)
	if len(broken) == 0 {
		return nil
	}

	c.Reason += fmt.Sprintf("; CUDA IPC does not work for %s, whose data goes through host memory (%s)",
		wire.FormatRanks(ranksWhere(verdicts, func(v verdict) bool { return broken[v.Group] })), firstProblem)
	if !broken[v.Group] {
		return c.world.Barrier(ctx)
	}
	r.windows = []driver.Ptr{r.window.Ptr}
	if err := r.local.giveAllBack(); err != nil {
		return err
	}
	if err := c.world.Barrier(ctx); err != nil {
		return err
	}
	return r.local.releaseAll()
}

// probe opens and reads the neighbours' windows.
func (r *ring) probe(ctx context.Context, neighbours []int, offers []offer) error {
	for _, rank := range neighbours {
		if rank == r.c.rank {
			r.windows = append(r.windows, r.window.Ptr)
			continue
		}
		window, err := r.local.borrow(rank, offers[rank].Window)
		if window == 0 {
			return err // or nil, if the lender has a problem to report
		}
		got := make([]byte, len(offers[rank].Nonce))
		if err := r.c.stage.copyOut(ctx, got, window); err != nil {
			return err
		}
		if string(got) != offers[rank].Nonce {
			return fmt.Errorf("it read wrong data from the GPU of rank %d; check the IOMMU and PCIe ACS settings", rank)
		}
		r.windows = append(r.windows, window)
	}
	return nil
}

// lends reports which of a call's buffers the other members read.
func lends(kind Kind) (dst, src bool) {
	return kind == AllReduce || kind == AllGather || kind == Broadcast, kind == AllReduce || kind == ReduceScatter || kind == AllToAll
}

func (r *ring) staged(call *Call) bool {
	if call.Kind == AllToAll && call.Dst.Ptr == call.Src.Ptr {
		return true
	}
	dst, src := lends(call.Kind)
	return len(r.members()) > 1 && (dst && !call.Dst.sharable() || src && !call.Src.sharable())
}

func (r *ring) run(ctx context.Context, call *Call, staged bool) error {
	var dst, src Buffer
	lendsDst, lendsSrc := lends(call.Kind)
	if lendsDst && !staged {
		dst = call.Dst
	}
	if lendsSrc && !staged {
		src = call.Src
	}
	if err := r.local.exchange(ctx, dst, src, r.dsts, r.srcs); err != nil {
		return err
	}

	chunk := call.chunk(r.c.size)
	p := &pass{ring: r, ctx: ctx, call: call, dst: call.Dst.Ptr, src: call.Src.Ptr, size: chunk, stride: chunk, dsts: r.dsts, srcs: r.srcs}
	if staged {
		p.runStaged()
	} else {
		p.run()
		p.sync()
	}
	if p.err != nil {
		return p.err
	}
	// A member that gives up inside a barrier may let the others through, and its
	// caller may overwrite what they have yet to read. It never reaches this one.
	if r.rails > 1 {
		if err := r.c.world.Barrier(ctx); err != nil {
			return err
		}
	}
	return r.local.releaseRecalled()
}

// wait has nothing to wait for: a call is complete when run returns.
func (r *ring) wait(context.Context) error { return nil }

func (r *ring) close() error {
	err := r.c.stage.quiesce()
	if err == nil {
		err = r.local.close()
		if r.window.owner != nil {
			err = errors.Join(err, r.window.owner.release())
		}
	}
	for _, t := range append(r.teams, r.local.team) {
		if t.Comm != nil {
			err = errors.Join(err, t.Close())
		}
	}
	return err
}
