package collective

import (
	"context"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/clusterenv/sdk/detectors"
	"github.com/clusterenv/sdk/internal/control"
	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/cpu"
	"github.com/clusterenv/sdk/internal/cpu/hostcomm"
	"github.com/clusterenv/sdk/internal/cpu/message"
	"github.com/clusterenv/sdk/internal/settings"
)

// A Comm is one rank's membership of a world of ranks.
//
// It makes one call at a time: a call that overlaps another goroutine's fails
// the Comm, since their order could differ between ranks. Rank, Size, Peer, Err,
// Stats, Abort, Close, [Alloc], [SendMessage] and [RecvMessage] may be used from
// any goroutine at any time.
type Comm struct {
	*world
	last    atomic.Pointer[Request] // of those that Go has queued, until it is done
	running atomic.Pointer[Request] // the one whose function is running
}

// A world is what a Comm shares with the Comms that Go passes to its functions.
type world struct {
	options
	engine   *cpu.Engine
	messages *message.Endpoint
	meter
	steps    sync.Mutex // see lockSteps
	averager averager
	failure  atomic.Pointer[error]
}

// The alias keeps the embedded field unexported.
type options = hostcomm.Options

func newComm(e *cpu.Engine, o options, observer func(Call)) *Comm {
	c := &Comm{world: &world{options: o, engine: e}}
	local := func(rank int) bool { return c.Peer(rank).SharedMemory }
	c.observer, c.clockAll = observer, observer != nil
	for rank := 0; rank < c.Size() && !c.clockAll; rank++ {
		c.clockAll = !local(rank)
	}
	c.messages = message.Open(message.Config{
		World: e.World(), Rank: e.Rank(), Size: e.Size(), Local: local, Err: e.Err,
		Oversubscribed: e.Oversubscribed(), PeerTimeout: hostcomm.Settings(c).PeerTimeout,
	})
	return c
}

// Join meets the other ranks of the job that info describes, and returns once
// all have joined. It waits no longer than ctx and [WithTimeout] allow.
//
// It needs Rank, WorldSize, JobID and, unless NumNodes is 1, CoordinatorAddr.
// Ranks share memory where their NodeRank is equal and a probe shows that they can.
func Join(ctx context.Context, info detectors.ClusterInfo, opts ...Option) (*Comm, error) {
	cfg := config{tuning: cpu.DefaultTuning}
	for _, opt := range opts {
		if opt.apply != nil {
			opt.apply(&cfg)
		}
	}
	s, err := settings.Load(os.LookupEnv, cfg.overrides)
	if err != nil {
		return nil, public(err)
	}
	proof, err := proofFor(info, s)
	if err != nil {
		return nil, public(err)
	}
	e, err := cpu.Join(ctx, cpu.Config{
		Config: control.Config{
			Job: info.JobID, Topic: "engine", Rank: info.Rank, Size: info.WorldSize,
			Coordinator: []string{info.CoordinatorAddr}, OneHost: info.NumNodes == 1, AvoidPort: info.Port,
			// Under torchrun rank 0 need not be on the coordinator's host.
			Root: info.Rank == 0, Standby: info.LocalRank == 0 && info.NodeRank > 0, StandbyDelay: time.Second,
			Proof: proof, Settings: s,
		},
		Node: info.NodeRank, HostOrder: cfg.hostOrder, Tuning: cfg.tuning,
	})
	if err != nil {
		return nil, public(err)
	}
	return newComm(e, hostcomm.New(s), cfg.observer), nil
}

// Rank returns the caller's rank, from 0 to Size()-1.
func (c *Comm) Rank() int { return c.engine.Rank() }

// Size returns the number of ranks.
func (c *Comm) Size() int { return c.engine.Size() }

// A Peer says where a rank is. Later releases may add fields.
type Peer struct {
	Host         string     // the name that its host gives itself
	Addr         netip.Addr // where other hosts try it first
	SharedMemory bool       // it shares memory with the caller, or is the caller
}

// Peer describes rank, which may be the caller's own. For a number that is no
// rank it returns the zero Peer.
func (c *Comm) Peer(rank int) Peer {
	if rank < 0 || rank >= c.Size() {
		return Peer{}
	}
	member, local := c.engine.Peer(rank)
	peer := Peer{Host: member.Host, SharedMemory: local}
	if len(member.Addrs) > 0 {
		peer.Addr = member.Addrs[0]
	}
	return peer
}

// Err returns the first cause of failure, [ErrClosed] after Close, or nil. A
// failure elsewhere shows here without any call being made.
func (c *Comm) Err() error { return c.result(c.engine.Err()) }

// Barrier returns once every rank has called it.
func (c *Comm) Barrier(ctx context.Context) error {
	return c.do(ctx, &cpu.Args{Kind: wire.Barrier})
}

// Split is a collective that divides the ranks by color, and returns the
// caller's part, whose ranks are ordered by key and then by their rank in c. A
// negative color takes part in no new Comm, and gets nil.
//
// A failure of c fails the new Comm too. Otherwise they are independent: the new
// Comm can fail, and either can be closed, without the other.
func (c *Comm) Split(ctx context.Context, color, key int) (*Comm, error) {
	if err := c.awaitTurn(ctx); err != nil {
		return nil, err
	}
	t := c.beginClocked(ctx, callKind(wire.Split))
	e, err := c.engine.Split(ctx, color, key)
	if err = c.end(t, callKind(wire.Split), 0, c.result(err)); e == nil {
		return nil, err
	}
	return newComm(e, c.options, c.observer), nil
}

// Shrink returns a Comm of the ranks that are left after a failure, renumbered
// in order. Every rank that is alive must call Shrink or Close, and one that is
// slow to do so is waited for. More than half of c's ranks must be left, so that
// a cut network cannot make two worlds; otherwise the error is [ErrNoMajority].
//
// The survivors need not have finished the same calls: one may have seen the
// last call succeed where another saw it fail. Agree on where to resume.
//
// Shrink fails c, and the groups split from it, if nothing else has. It can be
// called once. Close c afterwards.
func (c *Comm) Shrink(ctx context.Context) (*Comm, error) {
	e, err := c.engine.Shrink(ctx)
	if err != nil {
		return nil, public(err)
	}
	return newComm(e, c.options, c.observer), nil
}

// Close leaves the world and releases all that c holds, but for the buffers
// from [Alloc]. It does not wait for the other ranks, and is no fault unless
// they still need this one. A call that is in progress or queued fails. Messages
// that c has sent are still delivered. Closing again does nothing.
//
// A process that exits without Close counts as lost.
func (c *Comm) Close() error {
	c.engine.Close()
	c.messages.Close()
	return nil
}
