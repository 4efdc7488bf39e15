package control

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/clusterenv/sdk/internal/auth"
	"github.com/clusterenv/sdk/internal/control/socket"
	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/launcher/address"
	"github.com/clusterenv/sdk/internal/settings"
	"github.com/clusterenv/sdk/internal/sys"
)

// verdictTimeout is how long a rank whose deadline has passed waits to hear who is missing.
const verdictTimeout = time.Second

// processID tells a process that joins again from another that takes its rank.
var processID = rand.Uint64()

// A retryError sends a rank to look for another root.
type retryError struct {
	duplicate *wire.Fault // if set, what is wrong unless another root turns up
}

func (*retryError) Error() string { return "the root there has all its ranks" }

// A rendezvous is one rank's way from its Config to a World.
type rendezvous struct {
	Config
	hello     wire.Hello
	hosts     []string
	rootPorts []int
	ports     socket.Ports
	offered   []netip.Addr
}

// Join finds the other ranks and returns their world, in which every rank knows
// every Member and its record. It waits until ctx ends.
func Join(ctx context.Context, cfg Config, record []byte) (*World, error) {
	r, err := newRendezvous(cfg)
	if err != nil {
		return nil, err
	}
	if cfg.Size == 1 {
		w, alone := r.newWorld(cfg.Proof.Session(), 0), Member{Host: r.hello.Host, Addrs: socket.Loopback()[:1], Record: record}
		w.complete(collectRecords(1, func(int) []byte { return alone.encode() }))
		return w, nil
	}
	for {
		w, err := r.attempt(ctx, record)
		fault, _ := errors.AsType[*wire.Fault](err)
		if _, retry := errors.AsType[*retryError](err); retry || fault != nil && fault.Kind == wire.Redirect {
			continue
		}
		if fault != nil && fault.Kind == wire.Missing {
			fault.Cause = context.DeadlineExceeded
		} else if fault != nil && fault.Cause == nil {
			fault.Cause = ctx.Err()
		}
		return w, err
	}
}

func newRendezvous(cfg Config) (*rendezvous, error) {
	if cfg.Rank < 0 || cfg.Rank >= cfg.Size || cfg.Size > wire.MaxRanks {
		return nil, fmt.Errorf("rank %d of %d: want a size from 1 to %d, and a rank below it", cfg.Rank, cfg.Size, wire.MaxRanks)
	}
	host, err := os.Hostname()
	if err != nil || host == "" {
		host = "an unnamed host"
	}
	s, key := cfg.Settings, wire.KeyOf(cfg.Job, cfg.Topic)
	r := &rendezvous{
		Config: cfg,
		hello: wire.Hello{
			Version: wire.Version, Purpose: wire.ForCheckIn, Job: key, Instance: newID(),
			Rank: cfg.Rank, Size: cfg.Size, Host: host,
		},
		hosts:     cfg.Coordinator,
		rootPorts: socket.RootPorts(key, s, cfg.AvoidPort),
		ports:     socket.Ports{Low: s.LowPort, High: s.HighPort, Avoid: cfg.AvoidPort},
	}
	if s.RendezvousHost != "" {
		r.hosts = []string{s.RendezvousHost}
	}
	remote := func(host string) bool { return !address.NamesLoopback(host) }
	switch {
	case cfg.OneHost || cfg.Size == 1 || len(r.hosts) > 0 && !slices.ContainsFunc(r.hosts, remote):
		r.hosts, r.ports.Loopback = []string{"127.0.0.1", "::1"}, true
		return r, nil
	case len(r.hosts) == 0 || r.hosts[0] == "":
		return nil, errors.New("a job on several hosts needs a coordinator's address; set CLUSTERENV_COORDINATOR to rank 0's host")
	}
	r.offered, err = socket.OfferedAddrs(s.Interfaces)
	return r, err
}

// newID returns a random number other than 0.
func newID() uint64 { return rand.Uint64() | 1 }

func (r *rendezvous) newWorld(session *auth.Proof, generation uint64) *World {
	id := identity{hello: r.hello, proof: session, ports: r.ports, settings: r.Settings}
	id.hello.Generation = generation
	return newWorld(id, lineage{family: new(family)})
}

// attempt forms a world at the root that it finds, or as the root.
func (r *rendezvous) attempt(ctx context.Context, record []byte) (*World, error) {
	if !r.Root {
		g, err := r.findRoot(ctx)
		if err == nil {
			return r.joinAt(ctx, g, record)
		}
		if !errors.Is(err, errHostHere) {
			return nil, err
		}
	}
	// The ports may be held by another root of this job, or for a moment by its last one.
	for start := time.Now(); ; {
		listener, err := r.ports.ListenFirst(r.rootPorts)
		switch {
		case err == nil:
			defer func() { r.Root, r.Standby = false, false }() // it tries again only if it has stepped down
			return r.joinAsRoot(ctx, listener, record)
		case !errors.Is(err, socket.ErrPortsTaken):
			return nil, fmt.Errorf("listen as the root: %w", err)
		case !r.Root:
			r.Standby = false
			return nil, &retryError{}
		case ctx.Err() != nil || time.Since(start) > linger+time.Second:
			return nil, fmt.Errorf("listen as the root on port %s of %s: %w; free one, or choose others with %s or %s",
				r.portList(), r.hello.Host, err, settings.RendezvousVar, settings.PortRangeVar)
		}
		brief, cancel := context.WithTimeout(ctx, slowestRetry)
		g, err := (&search{rendezvous: r}).run(brief)
		cancel()
		if err == nil {
			return r.joinAt(ctx, g, record)
		}
		if !errors.Is(err, context.DeadlineExceeded) {
			return nil, err
		}
	}
}

func (r *rendezvous) portList() string {
	return wire.FormatRanges(slices.Sorted(slices.Values(r.rootPorts)))
}

// listen opens this rank's own listener. It comes after the root's, which within a narrow range of ports must have its pick.
func (r *rendezvous) listen() (net.Listener, checkIn, *wire.Fault) {
	listener, err := r.ports.Listen()
	if err != nil {
		return nil, checkIn{}, &wire.Fault{Kind: wire.Quit, Who: claimOf(r.hello, "cannot listen: "+err.Error()), Cause: err}
	}
	own := checkIn{port: socket.PortOf(listener), addrs: r.offered, pinned: r.Settings.Interfaces != ""}
	if r.ports.Loopback {
		own.addrs, own.pinned = []netip.Addr{socket.Endpoint(listener.Addr()).Addr()}, true
	}
	return listener, own, nil
}

// joinAt checks in at the root that g leads to. The connection serves as an
// edge until this rank has others, so that the root holds none for long.
func (r *rendezvous) joinAt(ctx context.Context, g *socket.Greeted, record []byte) (*World, error) {
	if g.Peer.Version != r.hello.Version {
		g.Conn.Close()
		return nil, conflict(g.Peer, r.hello)
	}
	listener, own, fault := r.listen()
	if fault != nil {
		_ = writeFrame(g.Conn, wire.FrameFault, fault.Encode())
		g.Conn.Close()
		return nil, fault
	}
	wel, err := r.checkIn(ctx, g, own)
	if err != nil {
		listener.Close()
		g.Conn.Close()
		return nil, err
	}
	w := r.newWorld(g.Session, wel.generation)
	w.rootRank = g.Peer.Rank
	for rank, member := range wel.members {
		w.early.Store(rank, member)
	}
	toRoot := w.addEdge(g.Conn, g.Peer, true)
	w.start(listener)
	return w.form(ctx, record, func(forming context.Context) Member {
		defer w.suspectBeforeDeadline(ctx, wel.dial)()
		w.connectOverlay(forming, wel.dial, func() { w.detach(toRoot) })
		return wel.members[r.Rank]
	})
}

// checkIn sends own to the root, and returns its answer.
func (r *rendezvous) checkIn(ctx context.Context, g *socket.Greeted, own checkIn) (wel welcome, err error) {
	own.process, own.source, own.destination = processID, socket.Endpoint(g.Conn.LocalAddr()).Addr(), socket.Endpoint(g.Conn.RemoteAddr()).Addr()
	var kind wire.FrameKind
	var body []byte
	err = socket.During(ctx, g.Conn, func() (err error) {
		if err = writeFrame(g.Conn, wire.FrameCheckIn, own.encode()); err == nil {
			kind, body, err = wire.ReadFrame(socket.NewStream(g.Conn))
		}
		return err
	})
	if err == nil && kind == wire.FrameWelcome {
		wel, err = decodeWelcome(body, r.Size)
	}
	fault, malformed := wire.DecodeFault(body)
	switch {
	case ctx.Err() != nil:
		return wel, &wire.Fault{Kind: wire.Quit, Who: claimOf(r.hello, "gave up as it checked in: "+ctx.Err().Error())}
	case err != nil:
		return wel, &wire.Fault{Kind: wire.Lost, Who: claimOf(g.Peer, fmt.Sprint("was lost while the ranks checked in at it: ", err))}
	case kind == wire.FrameWelcome:
		return wel, nil
	case malformed != nil:
		return wel, &retryError{}
	case kind == wire.FrameRetry:
		return wel, &retryError{fault}
	}
	return wel, fault
}

// form completes the directory of a new world, or closes it. The connect
// function makes the edges, and returns this rank's entry.
func (w *World) form(ctx context.Context, record []byte, connect func(context.Context) Member) (*World, error) {
	// At a deadline the root says who is missing, and forming goes on until it has.
	forming, giveUp := context.WithCancel(w.ctx)
	defer giveUp()
	defer context.AfterFunc(ctx, func() {
		defer giveUp()
		if !errors.Is(ctx.Err(), context.DeadlineExceeded) {
			_ = w.Fail(&wire.Fault{Kind: wire.Quit, Who: w.Claim(w.Rank(), "was cancelled before the job had started")})
			return
		}
		w.mu.Lock()
		w.notices.sendLocked(notice{kind: deadline, from: w.Rank(), to: w.rootRank})
		w.mu.Unlock()
		if sys.Sleep(w.failed, verdictTimeout) {
			_ = w.Fail(&wire.Fault{Kind: wire.Missing, Who: w.Claim(w.Rank(), "reached its deadline"), Other: w.Claim(w.rootRank, "does not say who is missing")})
		}
	})()

	own := connect(forming)
	own.Record = record
	table, err := w.AllGather(forming, own.encode())
	if err != nil {
		fault := w.Settle()
		if w.root != nil {
			w.root.dismiss(ctx)
		}
		w.Close()
		return nil, fault
	}
	w.complete(table)
	w.forgetIdle()
	return w, nil
}

// suspectBeforeDeadline blames the dials to ranks that still hang when ctx has
// nearly ended, since a deadline that is shorter than the peer timeout would hide them.
func (w *World) suspectBeforeDeadline(ctx context.Context, ranks []int) (stop func() bool) {
	const lead = 2 * time.Second
	end, _ := ctx.Deadline()
	if time.Until(end) < 2*lead {
		return func() bool { return true }
	}
	return time.AfterFunc(time.Until(end)-lead, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		for d := range w.dials {
			if slices.Contains(ranks, d.rank) {
				d.cancel(os.ErrDeadlineExceeded)
			}
		}
	}).Stop
}

// remind calls report every so often, until the returned function is called.
func (r *rendezvous) remind(report func()) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		for sys.Sleep(ctx, min(10*time.Second, r.Settings.Timeout/3)) {
			report()
		}
	}()
	return func() { cancel(); <-done }
}
