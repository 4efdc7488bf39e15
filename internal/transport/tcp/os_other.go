//go:build !linux

package tcp

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"
)

func send(fd int, b []byte) (int, unix.Errno) { return withErrno(unix.Write(fd, b)) }

func receive(fd int, b []byte) (int, unix.Errno) { return withErrno(unix.Read(fd, b)) }

func withErrno(n int, err error) (int, unix.Errno) {
	errno, _ := errors.AsType[unix.Errno](err)
	return n, errno
}

func poll(fds *[2]unix.PollFd, limit time.Duration) {
	_, _ = unix.Poll(fds[:], int(limit/time.Millisecond)+1)
}

// Stalled is never true: only Linux tells. Heartbeats still notice a cut network.
func (*Link) Stalled(time.Duration) bool { return false }
