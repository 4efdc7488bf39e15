// Package tcp moves data over connections without ever blocking, so that one
// goroutine can send, receive and reduce together.
package tcp

import (
	"cmp"
	"io"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// A Link is a connection outside the runtime's poller, which would wake
// another thread for every packet. It is not safe for concurrent use.
type Link struct{ fd int }

// Adopt turns a TCP connection into a Link. It closes conn.
func Adopt(conn net.Conn) (*Link, error) {
	defer conn.Close()
	raw, err := conn.(*net.TCPConn).SyscallConn()
	if err != nil {
		return nil, err
	}
	link := new(Link)
	closed := raw.Control(func(fd uintptr) { link.fd, err = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) })
	if err := cmp.Or(closed, os.NewSyscallError("dup", err)); err != nil {
		return nil, err
	}
	return link, nil
}

// TryWrite writes what fits of b, which must not be empty.
func (l *Link) TryWrite(b []byte) (int, error) { return outcome(send(l.fd, b)) }

// TryRead reads what has arrived into b, which must not be empty.
func (l *Link) TryRead(b []byte) (int, error) {
	n, errno := receive(l.fd, b)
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

// Sleep waits until writer may take data or reader may have some, but not much
// longer than limit. Either may be nil.
func Sleep(writer, reader *Link, limit time.Duration) {
	fds := [2]unix.PollFd{{Fd: -1, Events: unix.POLLOUT}, {Fd: -1, Events: unix.POLLIN}}
	for i, link := range [...]*Link{writer, reader} {
		if link != nil {
			fds[i].Fd = int32(link.fd)
		}
	}
	poll(&fds, limit)
}

// Close closes the connection. What has been written is still delivered.
func (l *Link) Close() { _ = unix.Close(l.fd) }
