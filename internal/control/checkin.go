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
	"strings"
	"time"

	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/settings"
)

// lastWordTimeout is how long a rank that gives up waits to hear who is missing.
const lastWordTimeout = time.Second

// processID tells a process that joins again from another that claims its rank.
var processID = rand.Uint64()

var errRetry = errors.New("the root sent this rank elsewhere")

// A meeting is one rank's way from its Config to a World.
type meeting struct {
	Config
	hello   wire.Hello
	hosts   []string
	ports   []int
	binder  binder
	offered []netip.Addr
	root    *root // if this process is the root
}

// Join meets the other ranks and returns their mesh, in which every rank knows
// every Member and its record. It waits until ctx ends.
func Join(ctx context.Context, cfg Config, record []byte) (*World, error) {
	mt, err := newMeeting(cfg)
	if err != nil {
		return nil, err
	}
	if cfg.Size == 1 {
		alone := Member{Host: mt.hello.Host, Addrs: []netip.Addr{loopback4}, Record: record}
		table := collectRecords(1, func(int) []byte { return alone.encode() })
		return newWorld(mt.hello, cfg.Proof.Session(), cfg.Settings, mt.binder, nil, table, lineage{family: new(family)}), nil
	}
	m, err := mt.checkIn(ctx)
	if err != nil {
		if mt.root != nil {
			mt.root.dismiss(ctx)
		}
		return nil, err
	}
	if m.root = mt.root; m.root != nil {
		m.root.handOver(m)
	}
	if err := m.introduce(ctx, record); err != nil {
		_ = m.Settle()
		m.Close()
		return nil, err
	}
	return m, nil
}

func newMeeting(cfg Config) (*meeting, error) {
	if cfg.Rank < 0 || cfg.Rank >= cfg.Size || cfg.Size > wire.MaxRanks {
		return nil, fmt.Errorf("rank %d of %d: want a size from 1 to %d, and a rank below it", cfg.Rank, cfg.Size, wire.MaxRanks)
	}
	host, err := os.Hostname()
	if err != nil || host == "" {
		host = "an unnamed host"
	}
	s, key := cfg.Settings, wire.KeyOf(cfg.Job, cfg.Topic)
	mt := &meeting{
		Config: cfg,
		hello: wire.Hello{
			Version: wire.Version, Purpose: wire.ForCheckIn, Job: key, Instance: rand.Uint64(),
			Rank: cfg.Rank, Size: cfg.Size, Host: host,
		},
		hosts:  cfg.Coordinator,
		ports:  rootPorts(key, s, cfg.AvoidPort),
		binder: binder{low: s.LowPort, high: s.HighPort, avoid: cfg.AvoidPort},
	}
	if s.RendezvousHost != "" {
		mt.hosts = []string{s.RendezvousHost}
	}
	remote := func(host string) bool { return !namesLoopback(host) }
	switch {
	case cfg.OneHost || cfg.Size == 1 || len(mt.hosts) > 0 && !slices.ContainsFunc(mt.hosts, remote):
		mt.hosts = []string{loopback4.String(), loopback6.String()}
		mt.binder.loopback = []netip.Addr{loopback4, loopback6}
	case len(mt.hosts) == 0 || mt.hosts[0] == "":
		return nil, errors.New("a job on several hosts needs a coordinator's address; set CLUSTERENV_COORDINATOR to rank 0's host")
	default:
		mt.offered, err = offeredAddrs(s.Interfaces)
		return mt, err
	}
	return mt, nil
}

// checkIn returns a mesh that knows only this rank and its neighbours.
func (mt *meeting) checkIn(ctx context.Context) (*World, error) {
	for {
		g, err := mt.reachRoot(ctx)
		if err != nil {
			return nil, err
		}
		m, err := mt.claimRank(ctx, g)
		g.conn.Close()
		if !errors.Is(err, errRetry) {
			return m, err
		}
		if mt.root != nil { // it has stepped down for another
			mt.root.close()
			mt.root, mt.Root, mt.Standby = nil, false, false
		}
	}
}

// reachRoot connects to the root, or becomes it.
func (mt *meeting) reachRoot(ctx context.Context) (greeted, error) {
	if !mt.Root {
		g, err := mt.findRoot(ctx)
		if !errors.Is(err, errHostHere) {
			return g, err
		}
	}
	// The ports may be held by another root of this job, or for a moment by its last one.
	for start := time.Now(); ; {
		listener, err := mt.binder.listenFirst(mt.ports)
		if err == nil {
			mt.root = startRoot(mt, listener)
			return greeted{mt.root.connectSelf(), wire.Greeting{Peer: mt.hello}, mt.Proof.Session()}, nil
		}
		if !errors.Is(err, errPortsTaken) {
			return greeted{}, fmt.Errorf("listen as the root: %w", err)
		}
		if !mt.Root {
			mt.Standby = false
			return mt.reachRoot(ctx)
		}
		if ctx.Err() != nil || time.Since(start) > linger+time.Second {
			return greeted{}, fmt.Errorf("listen as the root on port %s of %s: %w; free one, or choose others with %s or %s",
				mt.portList(), mt.hello.Host, err, settings.RendezvousVar, settings.PortRangeVar)
		}
		brief, cancel := context.WithTimeout(ctx, slowestRetry)
		g, err := (&search{meeting: mt}).run(brief)
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) {
			return g, err
		}
	}
}

func (mt *meeting) portList() string {
	return wire.FormatRanges(slices.Sorted(slices.Values(mt.ports)))
}

func (mt *meeting) findRoot(ctx context.Context) (greeted, error) {
	s := &search{meeting: mt, standby: mt.Standby}
	where := strings.Join(mt.hosts, " or ")
	stop := mt.remind(func() {
		mt.Settings.Log.Warn("waiting for the root: rank 0 is missing or out of reach", "rank", mt.Rank, "at", where, "reason", s.whyNot())
	})
	defer stop()
	g, err := s.run(ctx)
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return g, &wire.Fault{
			Kind: wire.Missing, Ranks: []int{0}, Cause: ctx.Err(),
			Who: claimOf(mt.hello, fmt.Sprintf("found no root at %s, port %s (%s)", where, mt.portList(), s.whyNot())),
			Remedy: "check that rank 0 started there with the same job id and that no firewall is in the way, or raise " +
				settings.TimeoutVar,
		}
	}
	return g, err
}

// remind calls report every so often, until the returned function is called.
func (mt *meeting) remind(report func()) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		for sleep(ctx, min(10*time.Second, mt.Settings.Timeout/3)) {
			report()
		}
	}()
	return func() { cancel(); <-done }
}

// claimRank checks in on conn and waits until the job is whole.
func (mt *meeting) claimRank(ctx context.Context, g greeted) (m *World, err error) {
	conn, root := g.conn, g.Peer
	if root.Version != mt.hello.Version {
		return nil, conflict(root, mt.hello)
	}
	// Only now, so that within a narrow range of ports the root has had its pick.
	listener, err := mt.binder.listen()
	if err != nil {
		quit := &wire.Fault{Kind: wire.Quit, Who: claimOf(mt.hello, "cannot listen: "+err.Error()), Cause: err}
		_ = say(conn, wire.FrameFault, quit.Encode())
		return nil, quit
	}
	defer func() {
		if err != nil {
			listener.Close()
		}
	}()
	own := claim{process: processID, port: portOf(listener), addrs: mt.offered, pinned: mt.Settings.Interfaces != ""}
	if len(mt.binder.loopback) > 0 {
		own.addrs, own.pinned = []netip.Addr{endpointOf(listener.Addr()).Addr()}, true
	}
	body, err := mt.converse(ctx, conn, own)
	if _, explained := errors.AsType[*wire.Fault](err); explained || errors.Is(err, errRetry) {
		return nil, err
	}
	hello := mt.hello
	var table Records
	if err == nil {
		hello.Generation, table, err = decodeWelcome(body, mt.Size)
	}
	if err != nil {
		return nil, &wire.Fault{
			Kind: wire.Lost, Cause: ctx.Err(),
			Who: claimOf(root, fmt.Sprintf("was lost while the ranks checked in at it: %s", err)),
		}
	}
	return newWorld(hello, g.session, mt.Settings, mt.binder, listener, table, lineage{family: new(family)}), nil
}

// converse sends a claim and returns the root's welcome.
func (mt *meeting) converse(ctx context.Context, conn net.Conn, own claim) ([]byte, error) {
	if err := say(conn, wire.FrameClaim, own.encode()); err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() {
		_ = conn.SetReadDeadline(time.Now().Add(lastWordTimeout))
		_ = say(conn, wire.FrameGiveUp, wire.Encoder(nil).Bool(errors.Is(ctx.Err(), context.DeadlineExceeded)))
	})
	defer stop()
	kind, body, err := wire.ReadFrame(conn)
	switch {
	case err != nil:
		return nil, err
	case kind == wire.FrameWelcome:
		return body, nil
	case kind == wire.FrameRetry:
		return nil, errRetry
	case kind != wire.FrameFault:
		return nil, wire.ErrMalformed
	}
	fault, err := wire.DecodeFault(body)
	if err != nil {
		return nil, err
	}
	if fault.Cause = ctx.Err(); fault.Kind == wire.Missing {
		fault.Cause = context.DeadlineExceeded
	}
	return nil, fault
}
