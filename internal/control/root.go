package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/clusterenv/sdk/internal/control/socket"
	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/settings"
	"github.com/clusterenv/sdk/internal/sys"
)

// linger is how long the root stays at least after its work is done, to tell
// ranks that come a little late why they cannot join.
const linger = 3 * time.Second

// A registration is a rank that has checked in.
type registration struct {
	Member
	process uint64
}

// A root takes the ranks' check-ins, and tells each which of its neighbours have
// come before it. The later of two neighbours dials, so the overlay grows as the
// ranks arrive, and carries the news of one that is lost while they wait.
type root struct {
	*rendezvous
	world    *World
	server   *socket.Server
	ctx      context.Context // ends at close
	stop     context.CancelFunc
	whole    context.Context // ends once every rank has checked in
	setWhole context.CancelFunc
	allHeard chan struct{}

	mu       sync.Mutex // may be taken while the world's is held
	ranks    map[int]registration
	latest   int // the rank that checked in last
	wholeAt  time.Time
	own      checkIn
	reached  []netip.Addr // where other hosts have reached this one
	heard    map[int]bool // the ranks that have had an answer, of any kind
	expected int          // the largest size in their hellos
}

// joinAsRoot serves the other ranks at listener, and joins their world.
func (rv *rendezvous) joinAsRoot(ctx context.Context, listener net.Listener, record []byte) (*World, error) {
	w := rv.newWorld(rv.Proof.Session(), newID())
	r := &root{
		rendezvous: rv, world: w, allHeard: make(chan struct{}), latest: rv.Rank, expected: rv.Size,
		ranks: map[int]registration{}, heard: map[int]bool{rv.Rank: true},
	}
	r.ctx, r.stop = context.WithCancel(w.ctx)
	r.whole, r.setWhole = context.WithCancel(r.ctx)
	r.server = &socket.Server{Listener: listener, Proof: rv.Proof, Log: rv.Settings.Log, Hello: r.currentHello, Admit: r.serve, Broken: r.broken}
	w.root, w.rootRank = r, rv.Rank

	own, ownCheckIn, fault := rv.listen()
	r.own = ownCheckIn
	r.ranks[rv.Rank] = registration{Member{Host: rv.hello.Host, port: r.own.port}, processID}
	r.noteAddrsLocked()
	if fault != nil {
		_ = w.Fail(fault)
	} else {
		w.start(own)
	}
	r.server.Start()
	w.running.Go(r.oversee)
	return w.form(ctx, record, func(forming context.Context) Member {
		w.connectOverlay(forming, nil, func() {})
		select { // only then are this host's addresses all known
		case <-r.whole.Done():
		case <-w.Failed():
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		return r.ranks[rv.Rank].Member
	})
}

// currentHello has a generation once the world is whole.
func (r *root) currentHello() wire.Hello {
	hello := r.hello
	if r.whole.Err() != nil {
		hello.Generation = r.world.Generation()
	}
	return hello
}

func (r *root) broken(err error) {
	r.fail(&wire.Fault{Kind: wire.Quit, Who: claimOf(r.hello, "cannot accept the ranks: "+err.Error())})
}

// fail ends the rendezvous, unless it is over.
func (r *root) fail(fault *wire.Fault) {
	if r.whole.Err() == nil {
		_ = r.world.Fail(fault)
	}
}

// oversee reports who is missing, and steps down if the ranks are checking in at
// another root: one on an earlier port, or one that is on the coordinator's
// host when this is not.
func (r *root) oversee() {
	waiting, cancel := within(r.whole, r.world.failed)
	defer cancel()
	stop := r.remind(func() {
		r.Settings.Log.Warn("waiting for ranks to check in", "missing", wire.FormatRanks(r.missing()), "size", r.Size)
	})
	g, err := (&search{rendezvous: r.rendezvous, rivalPort: socket.PortOf(r.server.Listener)}).run(waiting)
	switch fault, refused := errors.AsType[*wire.Fault](err); {
	case err == nil:
		g.Conn.Close()
		r.fail(&wire.Fault{Kind: wire.Redirect, Who: claimOf(r.hello, "has stepped down as the root")})
	case refused:
		r.fail(fault)
	case sys.LimitReached(err):
		r.broken(err)
	}
	<-waiting.Done()
	stop()
	// A port that the user chose may be needed again. One of the series stays, to explain itself to a duplicate.
	if s := r.Settings; (s.RendezvousPort != 0 || s.LowPort != 0) && r.world.Fault() == nil && sys.Sleep(r.ctx, linger) {
		r.close()
	}
}

func (r *root) missing() (ranks []int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for rank := range r.Size {
		if _, here := r.ranks[rank]; !here {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

// timedOut returns the fault of a rank whose deadline has passed.
func (r *root) timedOut(rank int) *wire.Fault {
	fault := &wire.Fault{
		Kind: wire.Missing, Ranks: r.missing(), Who: r.world.Claim(rank, "reached its deadline while the ranks checked in"),
		Remedy: "look for an error where they were started, or raise " + settings.TimeoutVar,
	}
	if fault.Ranks == nil {
		fault.Who.Text, fault.Remedy = "reached its deadline just after the last rank had checked in", "raise "+settings.TimeoutVar
	} else if refusal := r.server.LastRefusal(); refusal != nil {
		fault.Remedy += fmt.Sprint("; the root refused a connection ", refusal)
	}
	return fault
}

// serve answers one rank, and holds its connection until that rank has edges of its own.
func (r *root) serve(conn net.Conn, hello wire.Hello) {
	if !r.answer(conn, hello) {
		conn.Close()
		return
	}
	e := r.world.addEdge(conn, hello, true)
	r.hear(hello)
	select {
	case <-e.ended:
	case <-r.world.Failed(): // the ranks that wait behind it need only be told
	case <-r.ctx.Done():
	}
}

// answer reports whether it has welcomed the rank.
func (r *root) answer(conn net.Conn, hello wire.Hello) bool {
	if hello.Purpose != wire.ForCheckIn {
		return false
	}
	if hello.Version != wire.Version {
		r.fail(conflict(r.hello, hello))
		r.hear(hello)
		return false
	}
	var kind wire.FrameKind
	var body []byte
	_ = socket.During(r.ctx, conn, func() (err error) {
		kind, body, err = wire.ReadFrame(socket.NewStream(conn))
		return err
	})
	if fault, err := wire.DecodeFault(body); kind == wire.FrameFault && err == nil && hello.Size == r.Size {
		r.fail(fault)
		r.hear(hello)
		return false
	}
	c, err := decodeCheckIn(body)
	if kind != wire.FrameCheckIn || err != nil {
		return false // it greeted several addresses, and kept another
	}

	wel, clash, whole := r.register(conn, hello, c)
	switch {
	case wel != nil:
		_ = writeFrame(conn, wire.FrameWelcome, wel.encode()) // or the edge breaks
		return true
	case whole:
		r.turnAway(conn, hello, c, clash)
	default:
		_ = writeFrame(conn, wire.FrameFault, r.world.Fail(cmp.Or(r.world.Fault(), clash)).Encode())
		r.hear(hello)
	}
	return false
}

// register gives a rank its place. It returns no welcome if the rank clashes with another, or the world is whole or has failed.
func (r *root) register(conn net.Conn, hello wire.Hello, c checkIn) (wel *welcome, clash *wire.Fault, whole bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	whole = len(r.ranks) == r.Size
	if holder, taken := r.ranks[hello.Rank]; hello.Size != r.Size {
		return nil, conflict(r.hello, hello), whole
	} else if taken {
		first := hello
		first.Host = holder.Host
		return nil, conflict(first, hello), whole
	}
	if r.world.Fault() != nil {
		return nil, nil, false
	}

	// One that has no neighbour yet dials the rank before it, which keeps the overlay in one piece.
	dial := slices.DeleteFunc(union(r.world.overlay.neighbours(hello.Rank)), func(rank int) bool { return r.ranks[rank].port == 0 })
	if len(dial) == 0 {
		dial = []int{r.latest}
	}
	r.ranks[hello.Rank], r.latest = registration{r.locateLocked(conn, hello, c), c.process}, hello.Rank
	r.world.learnHost(hello.Rank, hello.Host)
	wel = &welcome{r.world.Generation(), dial, map[int]Member{}}
	for _, rank := range append([]int{r.Rank, hello.Rank}, dial...) {
		wel.members[rank] = r.ranks[rank].Member
	}
	if len(r.ranks) == r.Size {
		r.wholeAt = time.Now()
		r.setWhole()
	}
	return wel, nil, false
}

// locateLocked works out where the others reach a rank, and learns from it where they reach this host.
func (r *root) locateLocked(conn net.Conn, hello wire.Hello, c checkIn) Member {
	here, there := socket.Endpoint(conn.LocalAddr()).Addr().WithZone(""), socket.Endpoint(conn.RemoteAddr()).Addr().WithZone("")
	m := Member{Host: hello.Host, Addrs: c.addrs, port: c.port}
	if here == there || there.IsLoopback() {
		m.besideRoot = !c.pinned
		return m
	}
	if m.translated = there != c.source; !c.pinned {
		m.Addrs = union([]netip.Addr{there}, c.addrs)
	}
	reached := []netip.Addr{here, c.destination}
	if m.translated { // both are in containers, whose own addresses lead nowhere
		slices.Reverse(reached)
	}
	r.reached = union(r.reached, reached)
	self := r.ranks[r.Rank]
	self.translated = self.translated || here != c.destination
	r.ranks[r.Rank] = self
	r.noteAddrsLocked()
	return m
}

// noteAddrsLocked updates the addresses of the root's own rank.
func (r *root) noteAddrsLocked() {
	self := r.ranks[r.Rank]
	if self.Addrs = r.own.addrs; !r.own.pinned {
		self.Addrs = union(r.reached, r.own.addrs)
	}
	if len(self.Addrs) == 0 {
		self.Addrs = socket.Loopback()
	}
	r.ranks[r.Rank] = self
}

// turnAway answers a rank that has come to a whole world: it is one too many, or it belongs to the job's next world.
func (r *root) turnAway(conn net.Conn, hello wire.Hello, c checkIn, clash *wire.Fault) {
	r.mu.Lock()
	holder, taken := r.ranks[hello.Rank]
	recent := time.Since(r.wholeAt) < linger
	r.mu.Unlock()
	switch {
	case taken && holder.process == c.process:
		_ = writeFrame(conn, wire.FrameRetry, nil)
		r.server.Listener.Close() // the next root may have the port
	case taken && hello.Rank != r.Rank && r.world.probe(r.ctx, hello.Rank) != nil:
		_ = writeFrame(conn, wire.FrameRetry, nil)
	case recent:
		_ = writeFrame(conn, wire.FrameFault, clash.Encode())
	default: // it may be a child of the rank, which forms a world with its like
		_ = writeFrame(conn, wire.FrameRetry, clash.Encode())
	}
}

// hear records that a rank has had its answer.
func (r *root) hear(hello wire.Hello) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.heard) < r.expected {
		r.heard[hello.Rank], r.expected = true, max(r.expected, hello.Size)
		if len(r.heard) == r.expected {
			close(r.allHeard)
		}
	}
}

// dismiss closes the root of a world that has failed to form. It first lingers,
// since the caller will exit, and a late rank would wait and then blame the root.
func (r *root) dismiss(ctx context.Context) {
	if r.world.Fault().Kind != wire.Redirect {
		select {
		case <-r.allHeard:
		case <-time.After(linger):
		case <-ctx.Done():
		}
	}
	r.close()
}

func (r *root) close() {
	r.stop()
	r.server.Close()
}
