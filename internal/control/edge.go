package control

import (
	"bufio"
	"context"
	"maps"
	"net"
	"slices"
	"sync"

	"github.com/clusterenv/sdk/internal/control/socket"
	"github.com/clusterenv/sdk/internal/control/wire"
)

// An edge is a control connection.
type edge struct {
	conn      socket.Stream
	rank      int
	peer      *peer
	temporary bool // its dialer will detach it

	queue    net.Buffers // what is not yet written
	writing  bool
	sealed   bool // its last frame has been sent
	detached bool // that frame was a detach
	ended    chan struct{}
	accepted bool // an invitation has been accepted on it
	heartbeat
}

// A peer is what a rank knows of another.
type peer struct {
	edges       []*edge
	status      wire.Status
	lost        bool // it died, froze or was cut off
	saidGoodbye bool

	records          inbox // what it has sent of an all-gather
	chain, sentChain waitChain
	shrink           shrinkState
}

// departed reports whether the peer has closed. Two ranks may share two edges, and it has said all once both have ended.
func (p *peer) departed() bool { return p.saidGoodbye && len(p.edges) == 0 }

func (p *peer) gone() bool { return p.lost || p.departed() }

// edge returns the peer's first lasting edge, or nil. To use no other keeps frames in order.
func (p *peer) edge() *edge {
	if i := slices.IndexFunc(p.edges, func(e *edge) bool { return !e.temporary }); i >= 0 {
		return p.edges[i]
	}
	return nil
}

// met reports whether there is no edge to wait for.
func (p *peer) met() bool { return p.edge() != nil || p.gone() }

// A peerSet carries frames between a rank and its peers. It does not know what they mean.
type peerSet struct {
	ctx     context.Context // ends at disconnect
	stop    context.CancelFunc
	running sync.WaitGroup

	mu      sync.Mutex
	awaited []*condition
	closed  bool // this rank has said goodbye
	peers   map[int]*peer
	edges   []*edge
	dials   map[*dial]bool
}

func (s *peerSet) initPeers() {
	s.ctx, s.stop = context.WithCancel(context.Background())
	s.peers, s.dials = map[int]*peer{}, map[*dial]bool{}
}

func (s *peerSet) peerLocked(rank int) *peer {
	p := s.peers[rank]
	if p == nil {
		p = &peer{}
		s.peers[rank] = p
	}
	return p
}

// spawn runs f in the background. It does nothing after disconnect.
func (s *peerSet) spawn(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() == nil {
		s.running.Go(f)
	}
}

// A condition is what a goroutine waits for.
type condition struct {
	ready func() bool
	met   chan struct{}
}

// notifyLocked wakes those whose condition now holds. To test it here spares them a wake-up for every frame.
func (s *peerSet) notifyLocked() {
	s.awaited = slices.DeleteFunc(s.awaited, func(c *condition) bool {
		ready := c.ready()
		if ready {
			close(c.met)
		}
		return ready
	})
}

// await returns once ready has been true, or ctx ends. Ready is called with the
// lock held, from any goroutine, and never again once it has been true.
func (s *peerSet) await(ctx context.Context, ready func() bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if ready() {
		return nil
	}
	c := &condition{ready, make(chan struct{})}
	s.awaited = append(s.awaited, c)
	s.mu.Unlock()
	select {
	case <-c.met:
	case <-ctx.Done():
	}
	s.mu.Lock()
	if i := slices.Index(s.awaited, c); i >= 0 {
		s.awaited = slices.Delete(s.awaited, i, i+1)
		return ctx.Err()
	}
	return nil
}

// addLocked makes conn an edge. Its frames go to handle, and an end that nobody
// announced to broke. Both are called with the lock held.
func (s *peerSet) addLocked(conn net.Conn, rank int, temporary bool, handle func(*edge, wire.FrameKind, []byte) error, broke func(*edge, error)) *edge {
	e := &edge{conn: socket.NewStream(conn), rank: rank, peer: s.peerLocked(rank), temporary: temporary, ended: make(chan struct{})}
	if s.ctx.Err() != nil {
		conn.Close()
		close(e.ended)
		return e
	}
	e.peer.edges, s.edges = append(e.peer.edges, e), append(s.edges, e)
	s.running.Go(func() {
		err := s.read(e, handle)
		conn.Close()
		s.mu.Lock()
		defer s.mu.Unlock()
		is := func(other *edge) bool { return other == e }
		e.peer.edges, s.edges, e.sealed = slices.DeleteFunc(e.peer.edges, is), slices.DeleteFunc(s.edges, is), true
		if err != nil && !s.closed && !e.detached && !e.peer.saidGoodbye {
			broke(e, err)
		}
		close(e.ended)
		s.notifyLocked()
	})
	s.notifyLocked()
	return e
}

// read handles an edge's frames until its last.
func (s *peerSet) read(e *edge, handle func(*edge, wire.FrameKind, []byte) error) error {
	const mostFrames = 128 // bytes
	for in := bufio.NewReaderSize(e.conn, mostFrames); ; {
		kind, body, err := wire.ReadFrame(in)
		if err != nil || kind == wire.FrameDetach {
			return err
		}
		s.mu.Lock()
		e.silence, err = 0, handle(e, kind, body)
		e.peer.saidGoodbye = e.peer.saidGoodbye || kind == wire.FrameGoodbye
		s.mu.Unlock()
		if err != nil || kind == wire.FrameGoodbye {
			return err
		}
	}
}

// sendLocked writes or queues a frame, whose body must not change afterwards. It
// never blocks, so a frozen peer holds nobody up.
func (s *peerSet) sendLocked(e *edge, kind wire.FrameKind, body []byte) {
	if e.sealed || s.ctx.Err() != nil {
		return
	}
	e.sealed, e.detached = kind == wire.FrameGoodbye || kind == wire.FrameDetach, kind == wire.FrameDetach
	const worthCopying = 4 << 10
	parts := [2][]byte{wire.FrameHeader(kind, body), body}
	if len(body) <= worthCopying {
		parts = [2][]byte{append(parts[0], body...)}
	}
	for _, part := range parts {
		if !e.writing {
			part = part[e.conn.TryWrite(part):]
		}
		if len(part) == 0 {
			continue
		}
		if e.queue = append(e.queue, part); !e.writing {
			e.writing = true
			s.running.Go(func() { s.flush(e) })
		}
	}
}

// sendToLocked sends a frame to rank, and reports whether a lasting edge leads there.
func (s *peerSet) sendToLocked(rank int, kind wire.FrameKind, body []byte) bool {
	e := s.peerLocked(rank).edge()
	if e != nil {
		s.sendLocked(e, kind, body)
	}
	return e != nil
}

func (s *peerSet) broadcastLocked(kind wire.FrameKind, body []byte) {
	for _, e := range s.edges {
		s.sendLocked(e, kind, body)
	}
}

// detach ends a temporary edge, which is no fault.
func (s *peerSet) detach(e *edge) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sendLocked(e, wire.FrameDetach, nil)
}

func (s *peerSet) flush(e *edge) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(e.queue) > 0 {
		parts := e.queue
		e.queue = nil
		s.mu.Unlock()
		_, _ = parts.WriteTo(e.conn.Conn) // read sees the same error, after what the peer said last
		s.mu.Lock()
	}
	e.writing = false
	s.notifyLocked()
}

// drain waits until all that is queued for peers that are not lost has been written, or ctx ends.
func (s *peerSet) drain(ctx context.Context) {
	_ = s.await(ctx, func() bool {
		return !slices.ContainsFunc(s.edges, func(e *edge) bool { return e.writing && !e.peer.lost })
	})
}

// forgetIdle drops the peers of which there is nothing to know, as the root has one for every rank.
func (s *peerSet) forgetIdle() {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.peers, func(_ int, p *peer) bool { return len(p.edges) == 0 && !p.gone() })
}

// disconnect ends every edge and dial.
func (s *peerSet) disconnect() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	s.stop()
	for _, e := range s.edges {
		e.conn.Close()
	}
}

// Departed reports whether rank is known to have closed. See Watch.
func (s *peerSet) Departed(rank int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.peers[rank]
	return p != nil && p.departed()
}
