package cpu

import (
	"context"
	"runtime"
	"sync/atomic"

	"github.com/clusterenv/sdk/internal/control"
	"github.com/clusterenv/sdk/internal/schedule"
	"github.com/clusterenv/sdk/internal/sys"
	"github.com/clusterenv/sdk/internal/sys/cpus"
	"github.com/clusterenv/sdk/internal/transport"
	"github.com/clusterenv/sdk/internal/transport/shm"
)

// Config says how to join a world.
type Config struct {
	control.Config
	Node      int      // ranks share memory only where it is equal
	HostOrder []string // host names in the order that the ring should take
	Tuning    Tuning
}

// Join returns this rank of a world, once all ranks have joined.
func Join(ctx context.Context, cfg Config) (*Engine, error) {
	ctx, cancel := context.WithTimeout(ctx, cfg.Settings.Timeout)
	defer cancel()
	world, err := control.Join(ctx, cfg.Config, ownLocality(cfg).encode())
	if err != nil {
		return nil, err
	}
	return form(ctx, world, cfg.Tuning)
}

// form builds an engine on world, which it closes on failure.
func form(ctx context.Context, world *control.World, tuning Tuning) (*Engine, error) {
	e := &Engine{world: world, tuning: tuning, rank: world.Rank(), size: world.Size()}
	if err := e.setUp(ctx); err != nil {
		fault := world.Settle()
		world.Close()
		if e.host.Group != nil {
			e.host.Close()
		}
		return nil, fault
	}
	m, h := &e.monitor, &e.host
	m.world, m.longWait, m.waitedFor = world, tuning.LongWait, make([]atomic.Int64, e.size)
	m.takesTurns = m.ranksPerCPU > 1 && m.ranksPerCPU <= maxYielders && !m.fewThreads && m.inKernel == h.Size
	m.status.messages = map[int]messageCount{}
	h.monitor, h.ranks = m, e.layout.Members(e.layout.HostOf(e.rank))
	h.operands, h.imported = make([][]byte, h.Size), make([]export, h.Size)
	e.exec = executor{
		monitor: m, host: h, burst: tuning.Burst, stride: tuning.Stride, oneHost: e.layout.Hosts() == 1,
		bufs: make([][]byte, 0, transport.MaxBuffers), awaited: make([]int32, 0, transport.MaxBuffers),
		conns: connections{monitor: m, host: h, byKey: map[connectionKey]*connection{}, established: make(chan struct{}, 1)},
	}
	e.plan = schedule.NewPlan(e.layout, &e.tuning.Tuning, e.rank)
	world.SetStatus(m.status.toward)
	world.Settings().Log.Debug("joined", "rank", e.rank, "size", e.size, "hosts", e.layout.Hosts(), "sharing", h.Size, "per_cpu", m.ranksPerCPU)
	return e, nil
}

// setUp finds the layout and maps the memory. It fails the world if it returns an error.
func (e *Engine) setUp(ctx context.Context) (err error) {
	own, _ := decodeLocality(e.world.Record(e.rank)) // checked below, with the others
	placements, rivals := make([]placement, e.size), competitors{own: own}
	for rank := range placements {
		l, err := decodeLocality(e.world.Record(rank))
		if err != nil {
			return e.world.Lose(rank, err)
		}
		placements[rank] = l.placement
		rivals.add(l)
		const share = 4 // most descriptors are left to the program, and to other worlds
		e.tuning.MaxPeers = min(e.tuning.MaxPeers, l.descriptors/share)
	}
	e.monitor.load = rivals.load(runtime.GOMAXPROCS(0), cpus.Quota)

	if e.layout = layoutOf(placements, e.tuning.Group); e.layout.Hosts() < e.size {
		if err := e.shareMemory(ctx, placements); err != nil {
			return err
		}
	}
	if e.host.Group == nil {
		if e.host.Group, err = shm.Alone(e.tuning.memory(1, e.size)); err != nil {
			return e.world.Quit("cannot map its buffers", sys.ExplainLimit(err))
		}
	}
	return nil
}
