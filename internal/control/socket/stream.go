package socket

import (
	"io"
	"net"
	"syscall"
)

// A Stream reads and writes a connection without telling the scheduler of each
// system call, none of which blocks. To tell it would wake the runtime's monitor
// thread, whose polling was half the cost of Join on a busy host (BenchmarkJoin).
type Stream struct {
	net.Conn
	raw syscall.RawConn
}

// NewStream returns the Stream of a TCP or Unix connection. Either may be used at any time.
func NewStream(conn net.Conn) Stream {
	raw, _ := conn.(syscall.Conn).SyscallConn() // fails only for a nil connection
	return Stream{conn, raw}
}

func (s Stream) Read(b []byte) (int, error) {
	if len(b) == 0 {
		return 0, nil
	}
	var n int
	var errno syscall.Errno
	err := s.raw.Read(func(fd uintptr) bool {
		n, errno = read(fd, b)
		return errno != syscall.EAGAIN
	})
	switch {
	case err != nil:
		return 0, err
	case errno != 0:
		return 0, errno
	case n == 0:
		return 0, io.EOF
	}
	return n, nil
}

func (s Stream) Write(b []byte) (int, error) {
	n := s.TryWrite(b)
	if n == len(b) {
		return n, nil
	}
	more, err := s.Conn.Write(b[n:])
	return n + more, err
}

// TryWrite writes what fits of b at once. It leaves an error for Read or Write to find.
func (s Stream) TryWrite(b []byte) (n int) {
	if len(b) > 0 {
		_ = s.raw.Control(func(fd uintptr) { n = write(fd, b) })
	}
	return max(n, 0)
}
