package cpu

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/clusterenv/sdk/internal/control"
	"github.com/clusterenv/sdk/internal/control/wire"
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

// How a rank's attempt to attach to its host's memory went.
const (
	attached = iota
	failed
	tooEarly // nobody was listening yet
)

// shareMemory attaches this rank to its host's memory. Where any rank of a host
// cannot, its ranks become hosts of their own.
func (e *Engine) shareMemory(ctx context.Context, placements []placement) error {
	members := e.layout.Members(e.layout.HostOf(e.rank))
	self, memory := slices.Index(members, int32(e.rank)), e.tuning.memory(len(members), e.size)
	// An abstract socket leaves no file, and only this network namespace can reach it.
	socket := &net.UnixAddr{Net: "unix", Name: fmt.Sprintf("@clusterenv-%016x-%d", e.world.Generation(), members[0])}

	var trouble error
	if len(members) > 1 && self == 0 {
		var stop func()
		if stop, trouble = serveMemory(e.world, socket, memory); trouble == nil {
			defer stop()
		}
	}
	var outcomes control.Records
	outcomeOf := func(rank int32) uint64 { return wire.NewDecoder(outcomes.Of(int(rank))).Uint() }
	// After one all-gather every socket listens, so a second is needed only if a rank was far ahead.
	for patience, again := time.Second, true; again; patience = 0 {
		if len(members) > 1 && e.host.Group == nil && (trouble == nil || errors.Is(trouble, syscall.ECONNREFUSED)) {
			var files []*os.File
			if files, trouble = fetchMemory(ctx, e.world, socket, patience); trouble == nil {
				e.host.Group, trouble = shm.Attach(files, memory, self)
			}
		}
		outcome := attached
		if errors.Is(trouble, syscall.ECONNREFUSED) && patience > 0 {
			outcome = tooEarly
		} else if trouble != nil {
			outcome = failed
		}
		var err error
		if outcomes, err = e.world.AllGather(ctx, wire.Encoder(nil).Int(outcome)); err != nil {
			return err
		}
		again = false
		for rank := range int32(e.size) {
			again = again || outcomeOf(rank) == tooEarly
		}
	}

	regroup := false
	for host := range e.layout.Hosts() {
		ranks := e.layout.Members(host)
		first := slices.IndexFunc(ranks, func(rank int32) bool { return outcomeOf(rank) != attached })
		if first < 0 {
			continue
		}
		for _, rank := range ranks {
			placements[rank].shares, regroup = false, true
		}
		if int(ranks[first]) == e.rank {
			e.world.Settings().Log.Warn("no shared memory: this node's ranks will use TCP", "rank", e.rank, "reason", sys.ExplainLimit(trouble))
		}
	}
	if !placements[e.rank].shares && e.host.Group != nil {
		e.host.Close()
		e.host.Group = nil
	}
	if regroup {
		e.layout = layoutOf(placements, e.tuning.Group)
	}
	return nil
}

// serveMemory creates a host's memory and hands it to the ranks that come to socket.
func serveMemory(world *control.World, socket *net.UnixAddr, layout shm.Layout) (stop func(), err error) {
	files, err := shm.Create(layout)
	if err != nil {
		return nil, err
	}
	listener, err := net.ListenUnix("unix", socket)
	if err != nil {
		shm.CloseAll(files)
		return nil, err
	}
	stopServing := world.Serve(listener, func(conn net.Conn) {
		_ = shm.Send(conn.(*net.UnixConn), files) // the other end complains
	})
	return func() { stopServing(); shm.CloseAll(files) }, nil
}

// fetchMemory gets the memory from socket, which may take as long as patience to listen.
func fetchMemory(ctx context.Context, world *control.World, socket *net.UnixAddr, patience time.Duration) (files []*os.File, err error) {
	conn, err := net.DialUnix("unix", nil, socket)
	for pause := time.Millisecond; errors.Is(err, syscall.ECONNREFUSED) && pause < patience; pause *= 2 {
		select {
		case <-time.After(pause):
		case <-world.Failed():
		case <-ctx.Done():
		}
		conn, err = net.DialUnix("unix", nil, socket)
	}
	if err != nil {
		return nil, err
	}
	err = world.Authenticate(ctx, conn, func() (err error) {
		files, err = shm.Receive(conn)
		return err
	})
	if err != nil {
		shm.CloseAll(files)
	}
	return files, err
}
