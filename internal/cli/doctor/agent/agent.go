// Package agent connects the ranks of doctor in a way that survives the faults
// that it looks for. The engine cannot serve for that, since it needs every rank.
//
// Each rank runs an Agent, which checks in at a registry and then answers
// requests. One rank leads: it collects the members from the registries, and
// asks them for their facts and to test each other. That is rank 0, or a deputy
// that stops hearing from it. Each request has a connection of its own, which
// proves membership as the engine's do, and may be passed on by a deputy.
package agent

import (
	"context"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/clusterenv/sdk/detectors"
	"github.com/clusterenv/sdk/internal/auth"
	"github.com/clusterenv/sdk/internal/control/socket"
	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/settings"
)

// Waits, as multiples of Config.Timeout.
const (
	// A deputy leads after this much silence, and the second after deputyStagger more.
	deputySilence, deputyStagger = 3, 2
	// abandonSilence outlasts the rounds of tests, in which most ranks hear nothing.
	abandonSilence = 30
)

// Config says who a rank is.
type Config struct {
	Info detectors.ClusterInfo
	// Host is the name by which a scheduler knows this host.
	Host string
	// Nodes holds each node's names or addresses, as far as they are known.
	Nodes    [][]string
	Settings settings.Settings
	Proof    *auth.Proof
	// Timeout is how long a live host may take to answer.
	Timeout time.Duration
	// CheckInBy is when a rank that has not checked in counts as missing.
	CheckInBy time.Time
	// Facts returns what the rank says of itself, given the address at which it is reached.
	Facts func(netip.Addr) any
}

// An Order ends a rank's wait.
type Order string

// The orders.
const (
	Join Order = "join" // go on to the engine's checks
	Pass Order = "pass" // the report is out, and the job has passed
	Fail Order = "fail" // the report is out, and the job has not passed
	Lead Order = "lead" // no leader is heard from, and it is this rank's turn
)

// ErrAbandoned says that no leader has been heard from for too long.
var ErrAbandoned = errors.New("no rank that leads doctor was heard from")

// An Agent is one rank's end of doctor's connections.
type Agent struct {
	Config
	self    Member
	hello   wire.Hello
	ports   socket.Ports
	server  *socket.Server
	orders  chan Order
	ctx     context.Context // ends at Close
	stop    context.CancelFunc
	running sync.WaitGroup
	tether  atomic.Pointer[chan bool] // gets whether the leader has reported

	checkingIn  context.Context // ends with the check-in
	endCheckIn  func()
	registries  []*registry
	ownRegistry *socket.Server

	mu        sync.Mutex
	roster    roster
	heard     time.Time // when a leader last showed that it is alive
	refusal   error     // why the coordinator refuses this rank's
	refusedAt time.Time
}

// Start opens the rank's listeners and begins to check in.
func Start(cfg Config) (*Agent, error) {
	info := cfg.Info
	a := &Agent{
		Config: cfg, orders: make(chan Order, 1),
		hello: wire.Hello{
			Version: wire.Version, Job: wire.KeyOf(info.JobID, "doctor"), Rank: info.Rank, Size: info.WorldSize, Host: cfg.Host,
		},
		self: Member{
			Rank: info.Rank, Size: info.WorldSize, Node: info.NodeRank, LocalSize: info.LocalSize,
			Host: cfg.Host, Process: rand.Uint32(), Deputy: deputyNumber(info),
		},
		ports: socket.Ports{Low: cfg.Settings.LowPort, High: cfg.Settings.HighPort, Avoid: info.Port},
	}
	a.ctx, a.stop = context.WithCancel(context.Background())
	var cancel context.CancelFunc
	a.checkingIn, cancel = context.WithCancel(a.ctx)
	a.endCheckIn = sync.OnceFunc(func() {
		if cancel(); a.ownRegistry != nil {
			a.ownRegistry.Listener.Close() // the engine's root may need the port
		}
	})
	if err := a.listen(); err != nil {
		a.Close()
		return nil, err
	}
	a.roster.add(a.self, true)
	for _, server := range []*socket.Server{a.server, a.ownRegistry} {
		if server != nil {
			server.Start()
		}
	}
	for i, r := range a.registries {
		a.running.Go(func() { a.checkIn(r, i > 0) })
	}
	return a, nil
}

// deputyNumber returns 1 or 2 for the first ranks of the nodes after rank 0's,
// or 1 for rank 1 where there are no such nodes, and otherwise 0.
func deputyNumber(info detectors.ClusterInfo) int {
	switch {
	case info.NumNodes > 1 && info.LocalRank == 0 && (info.NodeRank == 1 || info.NodeRank == 2) && info.Rank > 0:
		return info.NodeRank
	case info.NumNodes <= 1 && info.Rank == 1:
		return 1
	}
	return 0
}

func (a *Agent) listen() (err error) {
	if a.Info.WorldSize == 1 {
		a.self.Offered = socket.Loopback()[:1]
		return nil
	}
	if a.findRegistries(); !a.ports.Loopback {
		if a.self.Offered, err = socket.OfferedAddrs(a.Settings.Interfaces); err != nil {
			return err
		}
		a.self.Pinned = a.Settings.Interfaces != ""
	}
	// The registry goes first, so that within a narrow range of ports it has its pick.
	if err := a.openRegistry(); err != nil {
		return err
	}
	listener, err := a.ports.Listen()
	if err != nil {
		return err
	}
	a.server = a.newServer(listener, wire.ForControl)
	at := socket.Endpoint(listener.Addr())
	if a.self.Port = int(at.Port()); a.ports.Loopback {
		a.self.Offered = []netip.Addr{at.Addr()}
	}
	return nil
}

func (a *Agent) newServer(listener net.Listener, purpose wire.Purpose) *socket.Server {
	hello := a.hello
	hello.Purpose = purpose
	return &socket.Server{
		Listener: listener, Proof: a.Proof, Log: a.Settings.Log,
		Hello:  func() wire.Hello { return hello },
		Admit:  func(conn net.Conn, _ wire.Hello) { a.serve(conn) },
		Broken: func(err error) { a.Settings.Log.Warn("doctor cannot accept connections", "reason", err) },
	}
}

// Close ends all of the agent's connections but a tether, and frees its ports.
func (a *Agent) Close() {
	a.stop()
	for _, server := range []*socket.Server{a.ownRegistry, a.server} {
		if server != nil {
			server.Close()
		}
	}
	a.running.Wait()
}

// Refused returns why this rank last refused another's proof, or nil.
func (a *Agent) Refused() error {
	if a.ownRegistry == nil {
		return nil
	}
	return a.ownRegistry.LastRefusal()
}

// Self returns the agent's own rank.
func (a *Agent) Self() Member { return a.self }

// Members returns the ranks that this agent knows to have checked in, in order,
// and then those that claimed a rank that was taken, or another size.
func (a *Agent) Members() (members, conflicts []Member) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, m := range a.roster.since(0) {
		if m.Size == a.self.Size && a.roster.holder[m.Rank] == m.Process {
			members = append(members, m)
		} else {
			conflicts = append(conflicts, m)
		}
	}
	slices.SortFunc(members, func(a, b Member) int { return a.Rank - b.Rank })
	return members, conflicts
}

// Await answers requests until there is an order. A deputy is told to Lead only if mayLead is set.
func (a *Agent) Await(ctx context.Context, mayLead bool) (Order, error) {
	tick := time.NewTicker(a.Timeout / 10)
	defer tick.Stop()
	for {
		select {
		case order := <-a.orders:
			return order, nil
		case <-ctx.Done():
			return "", context.Cause(ctx)
		case <-tick.C:
		}
		a.mu.Lock()
		heard, refusal, refusedAt := a.heard, a.refusal, a.refusedAt
		a.mu.Unlock()
		silence := time.Since(heard)
		if heard.IsZero() {
			silence = time.Since(a.CheckInBy) + deputySilence*a.Timeout
		}
		switch turn := time.Duration(deputySilence + deputyStagger*(a.self.Deputy-1)); {
		case heard.IsZero() && refusal != nil && time.Since(refusedAt) > a.Timeout:
			return "", refusal
		case mayLead && a.self.Deputy > 0 && silence > turn*a.Timeout:
			return Lead, nil
		case silence > abandonSilence*a.Timeout:
			return "", ErrAbandoned
		}
	}
}

func (a *Agent) hear() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.heard = time.Now()
}

// serve answers the one request of a connection.
func (a *Agent) serve(conn net.Conn) {
	detach := context.AfterFunc(a.ctx, func() { conn.Close() })
	defer detach()
	var req request
	err := readMessage(conn, &req)
	if err == nil && req.Op == opTether && detach() {
		go a.holdTether(conn)
		return
	}
	defer conn.Close()
	if err != nil {
		return
	}
	switch req.Op {
	case opEcho:
		echo(conn, req.Small)
	case opReceive:
		receive(conn, req)
	default:
		reply := a.answer(req, conn)
		_ = writeMessage(conn, reply)
		if req.Op == opOrder { // only now, since the rank may exit on it
			select {
			case a.orders <- req.Order:
			default:
			}
		}
	}
}

// answer carries out a request. conn is nil for one from this rank itself.
func (a *Agent) answer(req request, conn net.Conn) (r reply) {
	if req.Op != opCheckIn && conn != nil {
		a.hear()
	}
	var err error
	switch req.Op {
	case opCheckIn:
		r.Members = a.register(req.Members, conn)
	case opSync:
		r.Members = a.exchangeMembers(req.Members, req.Since)
	case opFacts:
		a.endCheckIn()
		r.Facts, err = json.Marshal(a.Facts(req.Addr))
	case opPaths:
		r.Paths = a.tryPaths(req.Members)
	case opSpeed:
		r.Speed = a.measure(req)
	case opForward:
		r, err = a.send(a.ctx, req.Members[0], *req.Forward)
	case opOrder:
		a.exchangeMembers(req.Members, wire.MaxRanks)
		a.endCheckIn()
	}
	if err != nil {
		r.Error = err.Error()
	}
	return r
}
