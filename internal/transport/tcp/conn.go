// Package tcp is the transport between hosts.
package tcp

import (
	"cmp"
	"io"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/clusterenv/sdk/internal/transport"
)

// A Conn is a connection outside the runtime's poller, which would wake another thread for every packet.
type Conn struct{ fd int }

// maxUnsent bounds what a write may leave in the kernel beyond what is in flight. TCP shares a link
// unevenly, so rails that could queue megabytes would drift apart, and the next host waits for the slowest (BenchmarkWire).
const maxUnsent = 64 << 10

// Adopt turns a TCP connection into a Conn, and closes conn. While it is idle the
// kernel probes it, so that a rank that only receives is Stalled soon after timeout too.
func Adopt(conn net.Conn, timeout time.Duration) (*Conn, error) {
	defer conn.Close()
	interval := max(timeout/(enoughTries+1), time.Second)
	_ = conn.(*net.TCPConn).SetKeepAliveConfig(net.KeepAliveConfig{Enable: true, Idle: interval, Interval: interval})
	raw, err := conn.(*net.TCPConn).SyscallConn()
	if err != nil {
		return nil, err
	}
	c := new(Conn)
	closed := raw.Control(func(fd uintptr) { c.fd, err = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) })
	if err := cmp.Or(closed, os.NewSyscallError("dup", err)); err != nil {
		return nil, err
	}
	_ = unix.SetsockoptInt(c.fd, unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, maxUnsent)
	return c, nil
}

// enoughTries is how many packets must go unanswered before a connection is stalled.
const enoughTries = 3

// Write implements [transport.Conn].
func (c *Conn) Write(bufs [][]byte) (int, error) { return Write(c.fd, bufs) }

// Read implements [transport.Conn].
func (c *Conn) Read(bufs [][]byte) (int, error) { return Read(c.fd, bufs) }

// Write is [Conn.Write] for any stream socket that does not block.
func Write(fd int, bufs [][]byte) (int, error) { return outcome(send(fd, bufs)) }

// Read is [Conn.Read] for any stream socket that does not block.
func Read(fd int, bufs [][]byte) (int, error) {
	n, errno := receive(fd, bufs)
	if n == 0 && errno == 0 {
		return 0, io.EOF
	}
	return outcome(n, errno)
}

func outcome(n int, errno unix.Errno) (int, error) {
	switch errno {
	case 0:
		return n, nil
	case unix.EAGAIN, unix.EINTR, unix.ENOBUFS:
		return 0, nil
	}
	return 0, errno
}

// Watch implements [transport.Conn].
func (c *Conn) Watch(p *transport.Poller, writing bool) { p.WatchFD(c.fd, writing) }

// Stalled implements [transport.Conn].
func (c *Conn) Stalled(limit time.Duration) bool { return Stalled(c.fd, limit) }

// Close implements [transport.Conn].
func (c *Conn) Close() { _ = unix.Close(c.fd) }
