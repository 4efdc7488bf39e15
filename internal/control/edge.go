package control

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"syscall"

	"github.com/clusterenv/sdk/internal/control/wire"
)

// An edge is a control connection. The Mesh's lock guards it.
type edge struct {
	conn    net.Conn
	rank    int
	queue   net.Buffers // frames not yet written
	writing bool
	silence int    // ticks since the last frame came
	quiet   int    // and since the last heartbeat was sent
	refused uint64 // the Refused.Seq of that heartbeat
	ending  bool   // a goodbye is queued, and nothing may follow it
}

func (m *Mesh) edgesLocked() []*edge {
	var edges []*edge
	for _, p := range m.peers {
		edges = append(edges, p.edges...)
	}
	return edges
}

func (m *Mesh) addEdge(conn net.Conn, rank int, host string) {
	status := m.statusFor(rank)
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.ctx.Err() != nil {
		conn.Close()
		return
	}
	e, p := &edge{conn: conn, rank: rank}, m.peerLocked(rank)
	p.edges, p.host = append(p.edges, e), host
	if fault := m.fault.Load(); fault != nil {
		m.sendLocked(e, wire.FrameFault, fault.Encode())
	}
	if p.lost { // tell it so
		m.sendLocked(e, wire.FrameFault, m.lostLocked(rank, "was given up for lost").Encode())
	}
	if m.closed {
		m.sendLocked(e, wire.FrameGoodbye, status.Encode())
	}
	m.running.Go(func() { m.listen(e) })
	m.notifyLocked()
}

// sendLocked queues a frame, whose body must not change afterwards. It never
// blocks, so a frozen peer holds nobody up.
func (m *Mesh) sendLocked(e *edge, kind wire.FrameKind, body []byte) {
	if e.ending || m.ctx.Err() != nil {
		return
	}
	e.queue, e.ending = append(e.queue, wire.FrameHeader(kind, body), body), kind == wire.FrameGoodbye
	if !e.writing {
		e.writing = true
		m.running.Go(func() { m.flush(e) })
	}
}

func (m *Mesh) broadcastLocked(kind wire.FrameKind, body []byte) {
	for _, e := range m.edgesLocked() {
		m.sendLocked(e, kind, body)
	}
}

func (m *Mesh) flush(e *edge) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for len(e.queue) > 0 {
		frames := e.queue
		e.queue = nil
		m.mu.Unlock()
		_, _ = frames.WriteTo(e.conn) // listen sees the same error, after what the peer said last
		m.mu.Lock()
	}
	e.writing = false
	m.notifyLocked()
}

// drain waits until all that is queued for peers that are not lost has been written, or ctx ends.
func (m *Mesh) drain(ctx context.Context) {
	_ = m.await(ctx, func() bool {
		return !slices.ContainsFunc(m.edgesLocked(), func(e *edge) bool { return e.writing && !m.peers[e.rank].lost })
	})
}

// listen handles an edge's frames until it ends.
func (m *Mesh) listen(e *edge) {
	var kind wire.FrameKind
	var err error
	for err == nil && kind != wire.FrameGoodbye {
		var body []byte
		if kind, body, err = wire.ReadFrame(e.conn); err == nil {
			m.mu.Lock()
			e.silence = 0
			err = m.handleLocked(m.peers[e.rank], kind, body)
			m.mu.Unlock()
		}
	}
	e.conn.Close()

	m.mu.Lock()
	defer m.mu.Unlock()
	p := m.peers[e.rank]
	p.edges = slices.DeleteFunc(p.edges, func(other *edge) bool { return other == e })
	// Two ranks may share two edges. The peer has said all once both have ended.
	p.departed = p.departed || err == nil && len(p.edges) == 0
	if err != nil && !m.closed && !p.departed {
		m.failLocked(m.lostLocked(e.rank, "was lost: "+describe(err)))
	}
	m.notifyLocked()
}

func (m *Mesh) handleLocked(p *peer, kind wire.FrameKind, body []byte) (err error) {
	if p.lost && kind != wire.FrameRecords { // which the news of its death can overtake
		return nil // it may have woken up, with a view of the world that is out of date
	}
	switch kind {
	case wire.FrameBeat, wire.FrameGoodbye:
		p.status, err = wire.DecodeStatus(body)
		return err
	case wire.FrameFault:
		fault, err := wire.DecodeFault(body)
		if err != nil || fault.Who.Rank >= m.Size() {
			return wire.ErrMalformed
		}
		m.failLocked(fault)
	case wire.FrameRecords:
		err = p.records.add(body, m.Size())
	case wire.FrameOutcome:
		var o outcome
		if o, err = decodeOutcome(body); err == nil {
			m.learnOutcomeLocked(o)
		}
	case wire.FrameRoll:
		err = m.mergeRollLocked(body)
	case wire.FramePetition:
		d := wire.NewDecoder(body)
		p.petition, err = d.Port(), d.Err()
	case wire.FrameDecision:
		p.decision = body
	default:
		return wire.ErrMalformed
	}
	m.notifyLocked()
	return err
}

// Watch makes sure that an edge leads to rank, so that its loss, or a cut
// between the two, is noticed. The error is ctx's, or the world's fault.
func (m *Mesh) Watch(ctx context.Context, rank int) error {
	ctx, cancel := within(ctx, m.failed)
	defer cancel()
	select {
	case <-m.dialEdge(rank):
	case <-ctx.Done():
	}
	return m.verdict(ctx)
}

// dialEdge connects to rank in the background, unless an edge leads there or it
// is gone, and then closes done. Only Close abandons the dial: the peer may have
// accepted the edge already, and would take its end for this rank's death.
func (m *Mesh) dialEdge(rank int) (done chan struct{}) {
	done = make(chan struct{})
	m.mu.Lock()
	defer m.mu.Unlock()
	p := m.peerLocked(rank)
	if p.met() || m.ctx.Err() != nil {
		close(done)
		return done
	}
	m.running.Go(func() {
		defer close(done)
		conn, err := m.connect(m.ctx, rank, wire.ForControl)
		if err == nil {
			m.addEdge(conn, rank, "")
			return
		}
		m.mu.Lock()
		met := p.met() // it came, and perhaps went, meanwhile
		m.mu.Unlock()
		if !met {
			m.unreachable(m.ctx, rank, err)
		}
	})
	return done
}

// describe words the end of a connection for people.
func describe(err error) string {
	switch {
	case err == nil:
		return wire.ErrMalformed.Error()
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, syscall.ECONNRESET), errors.Is(err, syscall.EPIPE):
		return "its connection closed, so it was killed or it exited without Close"
	case errors.Is(err, syscall.ECONNREFUSED):
		return "it has exited or closed, or a firewall rejects its port (" + err.Error() + ")"
	case errors.Is(err, os.ErrDeadlineExceeded):
		return "it does not answer"
	}
	return err.Error()
}
