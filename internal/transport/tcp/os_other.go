//go:build !linux

package tcp

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"
)

func send(fd int, bufs [][]byte) (int, unix.Errno) { return withErrno(unix.Write(fd, bufs[0])) }

func receive(fd int, bufs [][]byte) (int, unix.Errno) { return withErrno(unix.Read(fd, bufs[0])) }

func withErrno(n int, err error) (int, unix.Errno) {
	errno, _ := errors.AsType[unix.Errno](err)
	return n, errno
}

// Stalled is never true: only Linux tells. A cut connection ends when the kernel gives up its probes.
func Stalled(int, time.Duration) bool { return false }
