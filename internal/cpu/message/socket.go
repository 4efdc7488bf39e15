package message

import (
	"errors"
	"net"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/clusterenv/sdk/internal/transport/tcp"
)

// A socket reads and writes without blocking, from one goroutine at a time, while another waits on it.
type socket struct {
	conn net.Conn
	raw  syscall.RawConn

	// The try in progress is kept here, since a closure for each would be allocated.
	run   func(fd uintptr)
	move  func(fd int, parts [][]byte) (int, error)
	parts [][]byte
	moved int
	err   error
}

func newSocket(conn net.Conn) (*socket, error) {
	raw, err := conn.(syscall.Conn).SyscallConn()
	s := &socket{conn: conn, raw: raw}
	s.run = func(fd uintptr) { s.moved, s.err = s.move(int(fd), s.parts) }
	return s, err
}

func (s *socket) close() { _ = s.conn.Close() }

// tryRead and tryWrite move what they can without waiting.

func (s *socket) tryRead(b []byte) (int, error)         { return s.try(tcp.Read, b) }
func (s *socket) tryWrite(parts ...[]byte) (int, error) { return s.try(tcp.Write, parts...) }

func (s *socket) try(move func(int, [][]byte) (int, error), parts ...[]byte) (int, error) {
	s.move, s.parts = move, append(s.parts[:0], parts...)
	closed := s.raw.Control(s.run)
	if clear(s.parts); closed != nil { // let go of the caller's buffers
		return 0, closed
	}
	return s.moved, s.err
}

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
	return s.unlessInterrupted(s.raw.Read(func(fd uintptr) bool { return ready(fd, unix.POLLIN, 0) }))
}

// poll is awaitData for a goroutine other than the socket's own, and waits no longer than limit.
func (s *socket) poll(limit time.Duration) {
	_ = s.raw.Control(func(fd uintptr) { ready(fd, unix.POLLIN, limit) })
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
	_ = s.raw.Write(func(fd uintptr) bool { return ready(fd, unix.POLLOUT, 0) })
}

// stalled reports whether the network has failed to reach the other end for longer than limit.
func (s *socket) stalled(limit time.Duration) (stalled bool) {
	_ = s.raw.Control(func(fd uintptr) { stalled = tcp.Stalled(int(fd), limit) })
	return stalled
}

func ready(fd uintptr, events int16, limit time.Duration) bool {
	n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: events}}, int(limit.Milliseconds()))
	return n != 0
}
