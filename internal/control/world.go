package control

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/clusterenv/sdk/internal/auth"
	"github.com/clusterenv/sdk/internal/control/socket"
	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/settings"
)

// goodbyeTimeout bounds the wait for neighbours to take a rank's last frames.
const goodbyeTimeout = 500 * time.Millisecond

// An identity is what a rank needs to listen and to dial in one world.
type identity struct {
	hello    wire.Hello
	proof    *auth.Proof // of the session key
	ports    socket.Ports
	settings settings.Settings
}

// Rank returns this rank.
func (id *identity) Rank() int { return id.hello.Rank }

// Size returns the number of ranks.
func (id *identity) Size() int { return id.hello.Size }

// Generation is the same on the ranks of a world, and differs between worlds.
func (id *identity) Generation() uint64 { return id.hello.Generation }

// Settings returns the settings that the world was formed with.
func (id *identity) Settings() settings.Settings { return id.settings }

// A World is one rank's part of a world's control plane. Its methods may be
// called concurrently, except for those that every rank must call together.
//
// It owns the first fault, and hands each frame to the protocol that it belongs to.
type World struct {
	identity
	directory
	lineage
	peerSet // its lock guards the protocols too

	overlay overlay
	server  *socket.Server // nil if it does not listen
	root    *root          // if this process is the root
	closing sync.Once

	fault   atomic.Pointer[wire.Fault]
	failed  context.Context // ends when fault is set, or at Close
	setFail context.CancelFunc
	status  atomic.Pointer[func(peer int) wire.Status]

	arrivals   arrivals
	gather     gatherer
	notices    noticeFlood
	stragglers stragglerQuery
}

// newWorld returns a World that knows no rank, and does nothing until start.
func newWorld(id identity, l lineage) *World {
	id.hello.Purpose = 0
	w := &World{identity: id, lineage: l, overlay: overlayOf(id.Size())}
	w.initPeers()
	w.failed, w.setFail = context.WithCancel(w.ctx)
	w.gather.w, w.notices.w, w.stragglers.w = w, w, w
	w.family.add(w)
	return w
}

// start lets in the ranks that dial listener, and begins the heartbeats.
func (w *World) start(listener net.Listener) {
	w.server = w.serve(listener, w.admit, func(err error) { _ = w.Quit("cannot accept its peers", err) })
	w.running.Go(w.keepWatch)
}

func (w *World) admit(conn net.Conn, from wire.Hello) {
	switch {
	case from.Rank == w.Rank() || from.Purpose == wire.ForProbe:
		conn.Close()
	case from.Purpose == wire.ForControl || from.Purpose == wire.ForShrink:
		w.addEdge(conn, from, from.Purpose == wire.ForShrink)
	default:
		w.mu.Lock()
		defer w.mu.Unlock()
		w.arrivals.add(arrival{conn, from.Rank, from.Purpose})
		w.notifyLocked()
	}
}

// addEdge makes conn an edge, and tells its peer what that has missed.
func (w *World) addEdge(conn net.Conn, to wire.Hello, temporary bool) *edge {
	w.learnHost(to.Rank, to.Host)
	w.mu.Lock()
	defer w.mu.Unlock()
	e := w.addLocked(conn, to.Rank, temporary, w.handleLocked, w.brokeLocked)
	if fault := w.Fault(); fault != nil {
		w.sendLocked(e, wire.FrameFault, fault.Encode())
	}
	if e.peer.lost {
		w.sendLocked(e, wire.FrameFault, w.lost(to.Rank, "was given up for lost").Encode())
	}
	w.notices.repeatLocked(e)
	if w.closed {
		w.sendLocked(e, wire.FrameGoodbye, w.statusFor(to.Rank).Encode())
	}
	return e
}

func (w *World) handleLocked(e *edge, kind wire.FrameKind, body []byte) (err error) {
	p := e.peer
	if p.lost && kind != wire.FrameRecords { // which the news of its death can overtake
		return nil // it may have woken up, with a view of the world that is out of date
	}
	switch kind {
	case wire.FrameHeartbeat, wire.FrameGoodbye:
		p.status, err = wire.DecodeStatus(body)
		return err
	case wire.FrameFault:
		err = w.receiveFaultLocked(body)
	case wire.FrameNotice:
		err = w.notices.receiveLocked(body)
	case wire.FrameRecords:
		err = p.records.add(body, w.Size())
	case wire.FrameOutcome:
		err = w.gather.receiveOutcomeLocked(body)
	case wire.FrameEntered:
		err = w.stragglers.receiveLocked(body)
	case wire.FrameWaitChain:
		p.chain, err = decodeWaitChain(body, w.Size())
	case wire.FrameInvitation, wire.FrameAcceptance, wire.FrameDecision:
		err = p.shrink.receive(e, kind, body)
	default:
		return wire.ErrMalformed
	}
	w.notifyLocked()
	return err
}

// brokeLocked handles an edge that has ended with no goodbye.
func (w *World) brokeLocked(e *edge, err error) {
	_ = w.failLocked(w.lost(e.rank, "was lost: "+w.describe(err)))
}

// Close says goodbye, so that this rank's going is no fault, and releases everything.
func (w *World) Close() {
	w.closing.Do(func() {
		w.family.remove(w)
		w.mu.Lock()
		w.closed = true
		for _, e := range w.edges {
			w.sendLocked(e, wire.FrameGoodbye, w.statusFor(e.rank).Encode())
		}
		w.notifyLocked()
		w.mu.Unlock()
		// The peer hangs up on a goodbye. To hang up first, with a heartbeat
		// unread, would reset the connection and could destroy the goodbye.
		ctx, cancel := context.WithTimeout(w.ctx, goodbyeTimeout)
		_ = w.await(ctx, func() bool { return len(w.edges) == 0 })
		cancel()

		w.disconnect()
		if w.root != nil {
			w.root.close()
		}
		if w.server != nil {
			w.server.Close()
		}
		w.running.Wait()
		w.mu.Lock()
		defer w.mu.Unlock()
		w.arrivals.close()
	})
}
