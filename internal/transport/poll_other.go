//go:build !linux

package transport

import (
	"time"

	"golang.org/x/sys/unix"
)

func poll(fds []unix.PollFd, limit time.Duration) {
	_, _ = unix.Poll(fds, int((limit+time.Millisecond-1)/time.Millisecond))
}
