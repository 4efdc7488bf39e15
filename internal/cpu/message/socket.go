package message

import (
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/clusterenv/sdk/internal/transport/tcp"
)

// A socket reads and writes without blocking, from any goroutine, while another waits on it.
type socket struct {
	conn net.Conn
	raw  syscall.RawConn
}

func newSocket(conn net.Conn) (*socket, error) {
	raw, err := conn.(syscall.Conn).SyscallConn()
	return &socket{conn, raw}, err
}

func (s *socket) close() { _ = s.conn.Close() }

// try makes one call of unix.Read or unix.Write. Having to wait is no error.
func (s *socket) try(call func(int, []byte) (int, error), b []byte) (n int, err error) {
	if closed := s.raw.Control(func(fd uintptr) { n, err = call(int(fd), b) }); closed != nil {
		return 0, closed
	}
	switch {
	case errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR) || errors.Is(err, unix.ENOBUFS):
		return 0, nil
	case err != nil:
		return 0, err
	case n == 0:
		return 0, io.EOF
	}
	return n, nil
}

func (s *socket) tryRead(b []byte) (int, error)  { return s.try(unix.Read, b) }
func (s *socket) tryWrite(b []byte) (int, error) { return s.try(unix.Write, b) }

var doorbellByte = []byte{0}

// ringDoorbell may drop its byte, but only when others are unread.
func (s *socket) ringDoorbell() { _, _ = s.tryWrite(doorbellByte) }

// awaitDoorbell returns when the doorbell has rung, or after interrupt.
func (s *socket) awaitDoorbell() error {
	_, err := s.conn.Read(make([]byte, 64))
	return s.unlessInterrupted(err)
}

// awaitData returns when a read would not have to wait, or after interrupt.
func (s *socket) awaitData() error {
	return s.unlessInterrupted(s.raw.Read(func(fd uintptr) bool { return ready(fd, unix.POLLIN) }))
}

// interrupt ends the present or the next wait to read.
func (s *socket) interrupt() { _ = s.conn.SetReadDeadline(epoch) }

func (s *socket) unlessInterrupted(err error) error {
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return s.conn.SetReadDeadline(time.Time{})
	}
	return err
}

// awaitSpace returns when a write would not have to wait, or after limit.
func (s *socket) awaitSpace(limit time.Duration) {
	_ = s.conn.SetWriteDeadline(time.Now().Add(limit))
	_ = s.raw.Write(func(fd uintptr) bool { return ready(fd, unix.POLLOUT) })
}

// stalled reports whether the network has failed to reach the other end for longer than limit.
func (s *socket) stalled(limit time.Duration) (stalled bool) {
	_ = s.raw.Control(func(fd uintptr) { stalled = tcp.Stalled(int(fd), limit) })
	return stalled
}

func ready(fd uintptr, events int16) bool {
	n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: events}}, 0)
	return n != 0
}
