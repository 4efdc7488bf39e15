package control

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/clusterenv/sdk/internal/auth"
	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/settings"
)

// farewellTimeout bounds the wait for neighbours to take a rank's last words.
const farewellTimeout = 500 * time.Millisecond

// A World is one rank's part of a world's control plane. Its methods may be
// called concurrently, except for those that every rank must call together.
type World struct {
	hello    wire.Hello
	proof    *auth.Proof // of the session key
	settings settings.Settings
	binder   binder
	overlay  overlay
	lineage
	door *door // nil in a world of one
	root *root // while it lingers

	ctx     context.Context // ends at Close
	stop    context.CancelFunc
	running sync.WaitGroup
	closing sync.Once

	fault   atomic.Pointer[wire.Fault]
	failed  context.Context // ends when fault is set
	setFail context.CancelFunc
	status  atomic.Pointer[func(peer int) wire.Status]
	source  atomic.Pointer[World] // the ancestor whose fault this world has, if any

	gathers uint64 // begun; it belongs to the caller of AllGather

	mu       sync.Mutex
	changed  chan struct{} // closed and replaced when anything below changes
	closed   bool
	table    Records // each rank's encoded Member
	peers    map[int]*peer
	roll     rollCall
	outcome  outcome
	notices  map[notice]bool
	arrivals []arrival
}

// A peer is what a rank knows of another.
type peer struct {
	edges            []*edge
	host             string
	status           wire.Status
	lost             bool  // it died, froze or was cut off
	departed         bool  // it said goodbye, and status is its last
	records          inbox // what it has sent of an all-gather
	petition         int   // the port where it awaits a smaller world
	chain, sentChain waitChain
	decision         []byte // the smaller world that it has decided on
}

func (p *peer) gone() bool { return p.lost || p.departed }

// met reports whether there is no edge to wait for.
func (p *peer) met() bool { return len(p.edges) > 0 || p.gone() }

func newWorld(hello wire.Hello, proof *auth.Proof, s settings.Settings, b binder, listener net.Listener, table Records, l lineage) *World {
	hello.Purpose = 0
	w := &World{
		hello: hello, proof: proof, settings: s, binder: b, overlay: overlayOf(hello.Size), table: table,
		changed: make(chan struct{}), peers: map[int]*peer{}, notices: map[notice]bool{}, lineage: l,
	}
	w.ctx, w.stop = context.WithCancel(context.Background())
	w.failed, w.setFail = context.WithCancel(w.ctx)
	if listener != nil {
		w.door = &door{
			listener: listener, proof: proof, log: s.Log, admit: w.admit,
			hello:  func() wire.Hello { return hello },
			broken: func(err error) { _ = w.Quit("cannot accept its peers", err) },
		}
		w.door.open()
		w.running.Go(w.keepWatch)
	}
	w.family.add(w)
	return w
}

// Rank returns this rank.
func (w *World) Rank() int { return w.hello.Rank }

// Size returns the number of ranks.
func (w *World) Size() int { return w.hello.Size }

// Generation is the same on the ranks of a world, and differs between worlds.
func (w *World) Generation() uint64 { return w.hello.Generation }

// Settings returns the settings that the world was formed with.
func (w *World) Settings() settings.Settings { return w.settings }

// Member describes rank.
func (w *World) Member(rank int) Member {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.memberLocked(rank)
}

func (w *World) memberLocked(rank int) Member {
	member, err := decodeMember(w.table.Of(rank))
	if err != nil { // not yet introduced
		member = Member{Host: "an unknown host"}
		if p := w.peers[rank]; p != nil && p.host != "" {
			member.Host = p.host
		}
	}
	return member
}

// Record returns Member(rank).Record without allocating.
func (w *World) Record(rank int) []byte {
	w.mu.Lock()
	defer w.mu.Unlock()
	return wire.NewDecoder(w.table.Of(rank)).Bytes()
}

func (w *World) peerLocked(rank int) *peer {
	p := w.peers[rank]
	if p == nil {
		p = &peer{}
		w.peers[rank] = p
	}
	return p
}

func (w *World) notifyLocked() {
	close(w.changed)
	w.changed = make(chan struct{})
}

// await calls ready, with the lock held, until it is true or ctx ends.
func (w *World) await(ctx context.Context, ready func() bool) error {
	for {
		w.mu.Lock()
		ok, changed := ready(), w.changed
		w.mu.Unlock()
		if ok {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// within returns a context that ends when either does.
func within(ctx, other context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(other, cancel)
	return ctx, func() { stop(); cancel() }
}

func (w *World) admit(conn net.Conn, from wire.Hello) {
	if from.Generation != w.hello.Generation || from.Size != w.Size() || from.Rank == w.Rank() {
		conn.Close()
		return
	}
	switch from.Purpose {
	case wire.ForControl:
		w.addEdge(conn, from.Rank, from.Host)
	case wire.ForCollectives, wire.ForMessages, wire.ForTagged:
		w.addArrival(arrival{conn, from.Rank, from.Purpose})
	default:
		conn.Close()
	}
}

// Close says goodbye, so that this rank's going is no fault, and releases everything.
func (w *World) Close() {
	w.closing.Do(func() {
		w.mu.Lock()
		w.closed = true
		w.notifyLocked()
		for _, e := range w.edgesLocked() {
			w.sendLocked(e, wire.FrameGoodbye, w.statusFor(e.rank).Encode())
		}
		w.mu.Unlock()
		// The peer hangs up on a goodbye. To hang up first, with a heartbeat
		// unread, would reset the connection and could destroy the goodbye.
		ctx, cancel := context.WithTimeout(w.ctx, farewellTimeout)
		_ = w.await(ctx, func() bool { return len(w.edgesLocked()) == 0 })
		cancel()

		w.stop()
		w.family.remove(w)
		if w.root != nil {
			w.root.close()
		}
		if w.door != nil {
			w.door.close()
		}
		w.mu.Lock()
		for _, e := range w.edgesLocked() {
			e.conn.Close()
		}
		for _, a := range w.arrivals {
			a.conn.Close()
		}
		w.mu.Unlock()
		w.running.Wait()
	})
}
