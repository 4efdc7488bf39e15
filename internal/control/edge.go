package control

import (
	"context"
	"net"
	"slices"

	"github.com/clusterenv/sdk/internal/control/wire"
)

// An edge is a control connection. The World's lock guards it.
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

func (w *World) edgesLocked() []*edge {
	var edges []*edge
	for _, p := range w.peers {
		edges = append(edges, p.edges...)
	}
	return edges
}

func (w *World) addEdge(conn net.Conn, rank int, host string) {
	status := w.statusFor(rank)
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.ctx.Err() != nil {
		conn.Close()
		return
	}
	e, p := &edge{conn: conn, rank: rank}, w.peerLocked(rank)
	p.edges, p.host = append(p.edges, e), host
	if fault := w.fault.Load(); fault != nil {
		w.sendLocked(e, wire.FrameFault, fault.Encode())
	}
	if p.lost { // tell it so
		w.sendLocked(e, wire.FrameFault, w.lostLocked(rank, "was given up for lost").Encode())
	}
	w.repeatNoticesLocked(e)
	if w.closed {
		w.sendLocked(e, wire.FrameGoodbye, status.Encode())
	}
	w.running.Go(func() { w.listen(e) })
	w.notifyLocked()
}

// sendLocked queues a frame, whose body must not change afterwards. It never
// blocks, so a frozen peer holds nobody up.
func (w *World) sendLocked(e *edge, kind wire.FrameKind, body []byte) {
	if e.ending || w.ctx.Err() != nil {
		return
	}
	e.queue, e.ending = append(e.queue, wire.FrameHeader(kind, body), body), kind == wire.FrameGoodbye
	if !e.writing {
		e.writing = true
		w.running.Go(func() { w.flush(e) })
	}
}

func (w *World) broadcastLocked(kind wire.FrameKind, body []byte) {
	for _, e := range w.edgesLocked() {
		w.sendLocked(e, kind, body)
	}
}

func (w *World) flush(e *edge) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for len(e.queue) > 0 {
		frames := e.queue
		e.queue = nil
		w.mu.Unlock()
		_, _ = frames.WriteTo(e.conn) // listen sees the same error, after what the peer said last
		w.mu.Lock()
	}
	e.writing = false
	w.notifyLocked()
}

// drain waits until all that is queued for peers that are not lost has been written, or ctx ends.
func (w *World) drain(ctx context.Context) {
	_ = w.await(ctx, func() bool {
		return !slices.ContainsFunc(w.edgesLocked(), func(e *edge) bool { return e.writing && !w.peers[e.rank].lost })
	})
}

// listen handles an edge's frames until it ends.
func (w *World) listen(e *edge) {
	var kind wire.FrameKind
	var err error
	for err == nil && kind != wire.FrameGoodbye {
		var body []byte
		if kind, body, err = wire.ReadFrame(e.conn); err == nil {
			w.mu.Lock()
			e.silence = 0
			err = w.handleLocked(w.peers[e.rank], kind, body)
			w.mu.Unlock()
		}
	}
	e.conn.Close()

	w.mu.Lock()
	defer w.mu.Unlock()
	p := w.peers[e.rank]
	p.edges = slices.DeleteFunc(p.edges, func(other *edge) bool { return other == e })
	// Two ranks may share two edges. The peer has said all once both have ended.
	p.departed = p.departed || err == nil && len(p.edges) == 0
	if err != nil && !w.closed && !p.departed {
		w.failLocked(w.lostLocked(e.rank, "was lost: "+w.describe(err)))
	}
	w.notifyLocked()
}

func (w *World) handleLocked(p *peer, kind wire.FrameKind, body []byte) (err error) {
	if p.lost && kind != wire.FrameRecords { // which the news of its death can overtake
		return nil // it may have woken up, with a view of the world that is out of date
	}
	switch kind {
	case wire.FrameBeat, wire.FrameGoodbye:
		p.status, err = wire.DecodeStatus(body)
		return err
	case wire.FrameFault:
		fault, err := wire.DecodeFault(body)
		if err != nil || fault.Who.Rank >= w.Size() {
			return wire.ErrMalformed
		}
		w.failLocked(fault)
	case wire.FrameNotice:
		err = w.receiveNoticeLocked(body)
	case wire.FrameWaitChain:
		p.chain, err = decodeWaitChain(body, w.Size())
	case wire.FrameRecords:
		err = p.records.add(body, w.Size())
	case wire.FrameOutcome:
		var o outcome
		if o, err = decodeOutcome(body); err == nil {
			w.learnOutcomeLocked(o)
		}
	case wire.FrameRoll:
		err = w.mergeRollLocked(body)
	case wire.FramePetition:
		d := wire.NewDecoder(body)
		p.petition, err = d.Port(), d.Err()
	case wire.FrameDecision:
		p.decision = body
	default:
		return wire.ErrMalformed
	}
	w.notifyLocked()
	return err
}

// Watch makes sure that an edge leads to rank, so that its loss, or a cut
// between the two, is noticed. The error is ctx's, or the world's fault.
func (w *World) Watch(ctx context.Context, rank int) error {
	ctx, cancel := within(ctx, w.failed)
	defer cancel()
	select {
	case <-w.dialEdge(rank):
	case <-ctx.Done():
	}
	return w.verdict(ctx)
}

// dialEdge connects to rank in the background, unless an edge leads there or it
// is gone, and then closes done. Only Close abandons the dial: the peer may have
// accepted the edge already, and would take its end for this rank's death.
func (w *World) dialEdge(rank int) (done chan struct{}) {
	done = make(chan struct{})
	w.mu.Lock()
	defer w.mu.Unlock()
	p := w.peerLocked(rank)
	if p.met() || w.ctx.Err() != nil {
		close(done)
		return done
	}
	w.running.Go(func() {
		defer close(done)
		conn, err := w.connect(w.ctx, rank, wire.ForControl)
		if err == nil {
			w.addEdge(conn, rank, "")
			return
		}
		w.mu.Lock()
		met := p.met() // it came, and perhaps went, meanwhile
		w.mu.Unlock()
		if !met {
			w.suspect(rank, err)
		}
	})
	return done
}

// sendToLocked sends a frame on rank's first edge, which keeps frames in order, and reports whether there is one.
func (w *World) sendToLocked(rank int, kind wire.FrameKind, body []byte) bool {
	edges := w.peerLocked(rank).edges
	if len(edges) > 0 {
		w.sendLocked(edges[0], kind, body)
	}
	return len(edges) > 0
}
