package cpu

import (
	"context"
	"fmt"
	"net"
	"os"
	"runtime"
	"slices"

	"github.com/clusterenv/sdk/internal/control"
	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/sys"
	"github.com/clusterenv/sdk/internal/transport/shm"
	"github.com/clusterenv/sdk/internal/transport/tcp"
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
	m, err := control.Join(ctx, cfg.Config, ownSite(cfg).encode())
	if err != nil {
		return nil, err
	}
	return form(ctx, m, cfg.Tuning)
}

// form builds an engine on m, which it closes on failure.
func form(ctx context.Context, m *control.World, tuning Tuning) (*Engine, error) {
	e := &Engine{mesh: m, tuning: tuning, links: map[int]*tcp.Link{}, partners: map[int]*partner{}}
	if err := e.setUp(ctx); err != nil {
		fault := m.Settle()
		m.Close()
		if e.group != nil {
			e.group.Close()
		}
		return nil, fault
	}
	m.SetStatus(e.status)
	m.Settings().Log.Debug("joined", "rank", e.rank, "size", e.size, "hosts", len(e.hosts), "sharing", len(e.local), "per_cpu", e.perCPU)
	return e, nil
}

// setUp fails the world if it returns an error.
func (e *Engine) setUp(ctx context.Context) error {
	m := e.mesh
	berths, err := e.surveySites()
	if err != nil {
		return err
	}
	hosts := groupRanks(berths, e.tuning.Group)
	if len(hosts) < m.Size() {
		if hosts, err = e.shareMemory(ctx, hosts); err != nil {
			return err
		}
	}
	e.topology = newTopology(m.Rank(), m.Size(), hosts)
	if e.group == nil {
		if e.group, err = shm.Alone(e.layout(1)); err != nil {
			return m.Quit("cannot map its buffers", sys.ExplainLimit(err))
		}
	}
	e.loans, e.operands = make([]loan, e.group.Size), make([][]byte, e.group.Size)
	return nil
}

// surveySites finds how crowded this rank's processors are, and returns every rank's berth.
func (e *Engine) surveySites() ([]berth, error) {
	m := e.mesh
	own, _ := decodeSite(m.Record(m.Rank())) // checked below, with the others
	berths, rivals := make([]berth, m.Size()), crowd{own: own}
	for rank := range berths {
		s, err := decodeSite(m.Record(rank))
		if err != nil {
			return nil, m.Lose(rank, err)
		}
		berths[rank] = s.berth
		rivals.add(s)
	}
	e.perCPU, e.goroutines = rivals.density(runtime.GOMAXPROCS(0))
	return berths, nil
}

func (e *Engine) layout(members int) shm.Layout {
	t := e.tuning
	return shm.Layout{Members: members, Slot: max(t.Window, t.Small), Tray: max(t.piece(members), t.Short), Board: t.Round, Pipe: t.Pipe}
}

// shareMemory sets e.group if it can, and returns the groups that worked. The
// ranks of any other become hosts of their own.
func (e *Engine) shareMemory(ctx context.Context, groups [][]int) ([][]int, error) {
	m := e.mesh
	own := groups[slices.IndexFunc(groups, func(ranks []int) bool { return slices.Contains(ranks, m.Rank()) })]
	self, layout := slices.Index(own, m.Rank()), e.layout(len(own))
	// An abstract socket leaves no file, and only this network namespace can reach it.
	socket := &net.UnixAddr{Net: "unix", Name: fmt.Sprintf("@clusterenv-%016x-%d", m.Generation(), own[0])}

	var trouble error
	if len(own) > 1 && self == 0 {
		var withdraw func()
		if withdraw, trouble = offerMemory(m, socket, layout); trouble == nil {
			defer withdraw()
		}
	}
	if _, err := m.AllGather(ctx, nil); err != nil { // now every offer stands
		return nil, err
	}
	if len(own) > 1 && trouble == nil {
		var files []*os.File
		if files, trouble = fetchMemory(ctx, m, socket); trouble == nil {
			e.group, trouble = shm.Attach(files, layout, self)
		}
	}
	attached, err := m.AllGather(ctx, wire.Encoder(nil).Bool(trouble == nil))
	if err != nil {
		return nil, err
	}

	var hosts [][]int
	for _, ranks := range groups {
		i := slices.IndexFunc(ranks, func(rank int) bool { return !wire.NewDecoder(attached.Of(rank)).Bool() })
		if i < 0 {
			hosts = append(hosts, ranks)
			continue
		}
		hosts = slices.AppendSeq(hosts, slices.Chunk(ranks, 1))
		if ranks[i] == m.Rank() {
			m.Settings().Log.Warn("no shared memory: this node's ranks will use TCP", "rank", m.Rank(), "reason", sys.ExplainLimit(trouble))
		}
		if ranks[0] == own[0] && e.group != nil {
			e.group.Close()
			e.group = nil
		}
	}
	return hosts, nil
}

// offerMemory creates a group's memory and hands it to the ranks that come to socket.
func offerMemory(m *control.World, socket *net.UnixAddr, layout shm.Layout) (withdraw func(), err error) {
	files, err := shm.Create(layout)
	if err != nil {
		return nil, err
	}
	listener, err := net.ListenUnix("unix", socket)
	if err != nil {
		shm.CloseAll(files)
		return nil, err
	}
	stop := m.Serve(listener, func(conn net.Conn) {
		_ = shm.Send(conn.(*net.UnixConn), files) // the other end complains
	})
	return func() { stop(); shm.CloseAll(files) }, nil
}

func fetchMemory(ctx context.Context, m *control.World, socket *net.UnixAddr) (files []*os.File, err error) {
	conn, err := net.DialUnix("unix", nil, socket)
	if err != nil {
		return nil, err
	}
	err = m.Authenticate(ctx, conn, func() (err error) {
		files, err = shm.Receive(conn)
		return err
	})
	if err != nil {
		shm.CloseAll(files)
	}
	return files, err
}
