package socket

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/clusterenv/sdk/internal/auth"
	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/sys"
)

const (
	// HandshakeTimeout is how long a connection has to prove that it belongs to the job.
	HandshakeTimeout = 30 * time.Second
	// After acceptTries failures in a row, a limit is too low for the job itself.
	acceptPause = 20 * time.Millisecond
	acceptTries = 50
	// roomPause is how often a Server that holds all it may looks for room.
	roomPause = time.Millisecond
)

// A Server accepts connections and lets in those of its job. Each handshake has
// its own goroutine, so a stranger delays nobody. It holds no more connections
// than the open file limit leaves room for: the rest wait in the kernel.
type Server struct {
	Listener net.Listener
	Proof    *auth.Proof
	Log      *slog.Logger
	Hello    func() wire.Hello
	Admit    func(net.Conn, wire.Hello) // owns the connection, which counts as held until it returns
	Broken   func(error)                // nothing can be accepted

	running   sync.WaitGroup
	closed    atomic.Bool
	admitting atomic.Int32
	refusals  atomic.Uint64
	refusal   atomic.Pointer[error]
}

// Start serves in the background.
func (s *Server) Start() { s.running.Go(s.accept) }

func (s *Server) accept() {
	for failures := 0; ; {
		conn, err := s.Listener.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err == nil:
			failures = 0
			s.begin(conn)
		case unproven.evict():
			failures = 0
		default:
			if failures++; failures == acceptTries {
				s.Broken(sys.ExplainLimit(err))
			}
			time.Sleep(acceptPause)
		}
	}
}

// begin starts conn's handshake, once there is room for it.
func (s *Server) begin(conn net.Conn) {
	h := &handshake{Stream: NewStream(conn), server: s, ended: make(chan struct{})}
	for budget := Budget(); !s.closed.Load() && (int(s.admitting.Load()) > budget/2 || unproven.len() >= budget && !unproven.evict()); {
		time.Sleep(roomPause)
	}
	_ = h.SetDeadline(time.Now().Add(HandshakeTimeout))
	if unproven.add(h); s.closed.Load() { // Close may have missed it
		conn.Close()
	}
	s.running.Go(func() { s.identify(h) })
}

func (s *Server) identify(h *handshake) {
	own := s.Hello()
	peer, err := wire.Answer(h, own, s.Proof)
	if unproven.remove(h, err == nil); err == nil {
		close(h.ended)
		_ = h.SetDeadline(time.Time{})
		s.admitting.Add(1)
		defer s.admitting.Add(-1)
		s.Admit(h.Conn, peer)
		return
	}
	h.Close()
	close(h.ended)
	if peer.Version != 0 && peer.Version != own.Version {
		err = errOtherVersion(own, peer)
	}
	if errors.Is(err, auth.ErrRefused) {
		s.refuse(h.RemoteAddr(), err)
	} else if sys.LimitReached(err) && unproven.len() == 0 { // a proof may need a descriptor, and no stranger has one
		s.Broken(sys.ExplainLimit(err))
	} else if sys.LimitReached(err) {
		unproven.evict()
	}
}

// refuse keeps the reason, and logs the 1st, 2nd, 4th and so on, so that a stranger cannot fill the log.
func (s *Server) refuse(from net.Addr, reason error) {
	refusal := fmt.Errorf("from %v: %w", Endpoint(from).Addr(), reason)
	s.refusal.Store(&refusal)
	if count := s.refusals.Add(1); count&(count-1) == 0 {
		s.Log.Warn("refused a connection", "from", from, "reason", reason, "so_far", count)
	}
}

// LastRefusal says where the last connection came from that knew the job and failed its proof, and why. It is nil if none has.
func (s *Server) LastRefusal() error {
	if refusal := s.refusal.Load(); refusal != nil {
		return *refusal
	}
	return nil
}

// Close returns once every call of Admit has.
func (s *Server) Close() {
	s.closed.Store(true)
	s.Listener.Close()
	unproven.closeAll(s)
	s.running.Wait()
}
