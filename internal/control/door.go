package control

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/clusterenv/sdk/internal/auth"
	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/sys"
)

const (
	// handshakeTimeout is how long a connection may stay anonymous.
	handshakeTimeout = 30 * time.Second
	// When descriptors run out, connections that have been anonymous for
	// crowdedTimeout are dropped. If twice that long brings no relief, the
	// limit is too low for the job itself.
	crowdedTimeout = 500 * time.Millisecond
	acceptPause    = 20 * time.Millisecond
)

// A door accepts connections and lets in those of its job. Each handshake has
// its own goroutine, so a stranger delays nobody.
type door struct {
	listener net.Listener
	proof    *auth.Proof
	log      *slog.Logger
	hello    func() wire.Hello
	admit    func(net.Conn, wire.Hello) // owns the connection
	broken   func(error)                // nothing can be accepted

	running   sync.WaitGroup
	mu        sync.Mutex
	anonymous map[net.Conn]time.Time // nil once closed
}

func (d *door) open() {
	d.anonymous = map[net.Conn]time.Time{}
	d.running.Go(d.accept)
}

func (d *door) accept() {
	for failures := 0; ; {
		conn, err := d.listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			if failures++; d.dropIdle() {
				failures = 0
			} else if failures == int(2*crowdedTimeout/acceptPause) {
				d.broken(sys.ExplainLimit(err))
			}
			time.Sleep(acceptPause)
			continue
		}
		failures = 0
		d.mu.Lock()
		if d.anonymous == nil {
			conn.Close()
		} else {
			d.anonymous[conn] = time.Now()
			d.running.Go(func() { d.identify(conn) })
		}
		d.mu.Unlock()
	}
}

func (d *door) identify(conn net.Conn) {
	_ = conn.SetDeadline(time.Now().Add(handshakeTimeout))
	peer, err := wire.Answer(conn, d.hello(), d.proof)
	_ = conn.SetDeadline(time.Time{})
	d.mu.Lock()
	delete(d.anonymous, conn)
	d.mu.Unlock()
	if err != nil {
		level := slog.LevelDebug
		if errors.Is(err, auth.ErrRefused) {
			level = slog.LevelWarn
		}
		d.log.Log(context.Background(), level, "dropped a connection", "from", conn.RemoteAddr(), "reason", err)
		conn.Close()
		return
	}
	d.admit(conn, peer)
}

func (d *door) dropIdle() (dropped bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for conn, since := range d.anonymous {
		if time.Since(since) > crowdedTimeout {
			conn.Close()
			dropped = true
		}
	}
	return dropped
}

// close returns once every call of admit has.
func (d *door) close() {
	d.listener.Close()
	d.mu.Lock()
	for conn := range d.anonymous {
		conn.Close()
	}
	d.anonymous = nil
	d.mu.Unlock()
	d.running.Wait()
}
