package transport

import (
	"time"

	"golang.org/x/sys/unix"
)

func poll(fds []unix.PollFd, limit time.Duration) {
	timeout := unix.NsecToTimespec(int64(limit))
	_, _ = unix.Ppoll(fds, &timeout, nil)
}
