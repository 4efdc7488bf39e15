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

// A Mesh is one rank's part of a world's control plane. Its methods may be
// called concurrently, except for those that every rank must call together.
type Mesh struct {
	hello    wire.Hello
	proof    *auth.Proof // of the session key
	settings settings.Settings
	binder   binder
	overlay  overlay
	door     *door // nil in a world of one
	root     *root // while it lingers

	ctx     context.Context // ends at Close
	stop    context.CancelFunc
	running sync.WaitGroup
	closing sync.Once

	fault   atomic.Pointer[wire.Fault]
	failed  context.Context // ends when fault is set
	setFail context.CancelFunc
	status  atomic.Pointer[func(peer int) wire.Status]

	gathers uint64 // begun; it belongs to the caller of AllGather

	mu      sync.Mutex
	changed chan struct{} // closed and replaced when anything below changes
	closed  bool
	table   Records // each rank's encoded Member
	peers   map[int]*peer
	links   map[linkKey]net.Conn // accepted, and not yet taken
	roll    rollCall
	outcome outcome
}

// A peer is what a rank knows of another.
type peer struct {
	edges    []*edge
	host     string
	status   wire.Status
	lost     bool   // it died, froze or was cut off
	departed bool   // it said goodbye, and status is its last
	records  inbox  // what it has sent of an all-gather
	petition int    // the port where it awaits a smaller world
	decision []byte // the smaller world that it has decided on
}

func (p *peer) gone() bool { return p.lost || p.departed }

// met reports whether there is no edge to wait for.
func (p *peer) met() bool { return len(p.edges) > 0 || p.gone() }

func newMesh(hello wire.Hello, proof *auth.Proof, s settings.Settings, b binder, listener net.Listener, table Records) *Mesh {
	hello.Purpose = 0
	m := &Mesh{
		hello: hello, proof: proof, settings: s, binder: b, overlay: overlayOf(hello.Size), table: table,
		changed: make(chan struct{}), peers: map[int]*peer{}, links: map[linkKey]net.Conn{},
	}
	m.ctx, m.stop = context.WithCancel(context.Background())
	m.failed, m.setFail = context.WithCancel(m.ctx)
	if listener != nil {
		m.door = &door{
			listener: listener, proof: proof, log: s.Log, admit: m.admit,
			hello:  func() wire.Hello { return hello },
			broken: func(err error) { _ = m.Quit("cannot accept its peers", err) },
		}
		m.door.open()
		m.running.Go(m.keepWatch)
	}
	return m
}

// Rank returns this rank.
func (m *Mesh) Rank() int { return m.hello.Rank }

// Size returns the number of ranks.
func (m *Mesh) Size() int { return m.hello.Size }

// Generation is the same on the ranks of a world, and differs between worlds.
func (m *Mesh) Generation() uint64 { return m.hello.Generation }

// Settings returns the settings that the world was formed with.
func (m *Mesh) Settings() settings.Settings { return m.settings }

// Member describes rank.
func (m *Mesh) Member(rank int) Member {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.memberLocked(rank)
}

func (m *Mesh) memberLocked(rank int) Member {
	member, err := decodeMember(m.table.Of(rank))
	if err != nil { // not yet introduced
		member = Member{Host: "an unknown host"}
		if p := m.peers[rank]; p != nil && p.host != "" {
			member.Host = p.host
		}
	}
	return member
}

// Record returns Member(rank).Record without allocating.
func (m *Mesh) Record(rank int) []byte {
	m.mu.Lock()
	defer m.mu.Unlock()
	return wire.NewDecoder(m.table.Of(rank)).Bytes()
}

func (m *Mesh) peerLocked(rank int) *peer {
	p := m.peers[rank]
	if p == nil {
		p = &peer{}
		m.peers[rank] = p
	}
	return p
}

func (m *Mesh) notifyLocked() {
	close(m.changed)
	m.changed = make(chan struct{})
}

// await calls ready, with the lock held, until it is true or ctx ends.
func (m *Mesh) await(ctx context.Context, ready func() bool) error {
	for {
		m.mu.Lock()
		ok, changed := ready(), m.changed
		m.mu.Unlock()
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

func (m *Mesh) admit(conn net.Conn, from wire.Hello) {
	if from.Generation != m.hello.Generation || from.Size != m.Size() || from.Rank == m.Rank() {
		conn.Close()
		return
	}
	switch from.Purpose {
	case wire.ForControl:
		m.addEdge(conn, from.Rank, from.Host)
	case wire.ForCollectives, wire.ForMessages:
		m.addLink(conn, linkKey{from.Rank, from.Purpose})
	default:
		conn.Close()
	}
}

// Close says goodbye, so that this rank's going is no fault, and releases everything.
func (m *Mesh) Close() {
	m.closing.Do(func() {
		m.mu.Lock()
		m.closed = true
		for _, e := range m.edgesLocked() {
			m.sendLocked(e, wire.FrameGoodbye, m.statusFor(e.rank).Encode())
		}
		m.mu.Unlock()
		// The peer hangs up on a goodbye. To hang up first, with a heartbeat
		// unread, would reset the connection and could destroy the goodbye.
		ctx, cancel := context.WithTimeout(m.ctx, farewellTimeout)
		_ = m.await(ctx, func() bool { return len(m.edgesLocked()) == 0 })
		cancel()

		m.stop()
		if m.root != nil {
			m.root.close()
		}
		if m.door != nil {
			m.door.close()
		}
		m.mu.Lock()
		for _, e := range m.edgesLocked() {
			e.conn.Close()
		}
		for _, conn := range m.links {
			conn.Close()
		}
		m.mu.Unlock()
		m.running.Wait()
	})
}
