package pmix

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// serverTimeout bounds each wait for the server once the library has hung up.
	serverTimeout = 3 * time.Second
	// unseenGrace is what a server gets when there is no telling whether it is idle.
	unseenGrace  = 100 * time.Millisecond
	pollInterval = 200 * time.Microsecond
)

// A proxy carries the library's connection to the server, so as to choose when
// it ends. Left to the library, the end can make a later MPI_Init hang, in two
// ways (OpenPMIx 5.0.8, op_cbfunc2 and lost_connection):
//
//   - The daemon's main thread has the answer to PMIx_Finalize sent, and only
//     then marks the client as finalized. If the connection ends in between, the
//     server takes the rank for dead, and leaves it out of every later fence.
//     So the proxy stays connected until that thread has gone to sleep.
//   - Even a finalized client's end takes its rank out of the fences then under
//     way. So the proxy waits until the server has hung up too.
type proxy struct {
	uri      string // the proxy's address, as PMIx_Init wants it
	server   string
	idle     func() bool
	listener net.Listener
	running  sync.WaitGroup
}

// findServer returns the variable that the library would connect by, and the
// two halves of a value such as prterun-login-1525@0.2;tcp4://127.0.0.1:46339.
func findServer() (variable, name, address string, err error) {
	for _, version := range []string{"41", "4", "3"} {
		variable = "PMIX_SERVER_URI" + version
		uri := os.Getenv(variable)
		if uri == "" {
			continue
		}
		name, address, _ = strings.Cut(uri, ";")
		if scheme, address, _ := strings.Cut(address, "://"); scheme == "tcp4" || scheme == "tcp6" {
			return variable, name, address, nil
		}
		return "", "", "", fmt.Errorf("%s=%q names no TCP address", variable, uri)
	}
	return "", "", "", errors.New("PMIX_SERVER_URI41 is not set")
}

func startProxy(idle func() bool) (*proxy, error) {
	variable, name, server, err := findServer()
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp4", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("forwarding libpmix's connection: %w", err)
	}
	// The library takes the protocol's version from the text before the first colon.
	uri := fmt.Sprintf("%s:;%s;tcp4://%s", variable, name, listener.Addr())
	p := &proxy{uri: uri, server: server, idle: idle, listener: listener}
	p.running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			p.running.Go(func() { p.serve(client) })
		}
	})
	return p, nil
}

// finish returns when the server is done with the session. It leaves alone a
// session that goes on, as one does that another thread's MPI_Init has joined.
func (p *proxy) finish() {
	p.listener.Close()
	done := make(chan struct{})
	go func() {
		p.running.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(3 * serverTimeout):
	}
}

func (p *proxy) serve(client net.Conn) {
	defer client.Close()
	server, err := net.Dial("tcp", p.server)
	if err != nil {
		return // the library reports the lost connection
	}
	defer server.Close()

	var unanswered, hungUp atomic.Bool
	go func() {
		forward(client, server, func() { unanswered.Store(false) })
		hungUp.Store(true)
		client.Close()
	}()
	forward(server, client, func() { unanswered.Store(true) })

	// The library waits only two seconds for its last answer.
	await(func() bool { return hungUp.Load() || !unanswered.Load() })
	if p.idle == nil {
		time.Sleep(unseenGrace)
	} else {
		await(p.idle)
	}
	_ = server.(*net.TCPConn).CloseWrite() // fails only if the server has hung up
	await(hungUp.Load)
}

// forward copies src to dst until src ends, and calls arrived before each write.
func forward(dst io.Writer, src io.Reader, arrived func()) {
	buf := make([]byte, 32<<10)
	for {
		n, err := src.Read(buf)
		if n > 0 {
			arrived()
			_, _ = dst.Write(buf[:n]) // whoever reads dst learns that it has ended
		}
		if err != nil {
			return
		}
	}
}

// await returns when ready reports true, or serverTimeout runs out.
func await(ready func() bool) {
	for end := time.Now().Add(serverTimeout); !ready() && time.Now().Before(end); {
		time.Sleep(pollInterval)
	}
}
