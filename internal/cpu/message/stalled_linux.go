package message

import (
	"time"

	"golang.org/x/sys/unix"
)

// stalled reports whether the kernel has been sending the same data again for
// longer than limit, with no answer. A peer that is only slow to read answers.
func (s *socket) stalled(limit time.Duration) (stalled bool) {
	const enoughTries = 3
	_ = s.raw.Control(func(fd uintptr) {
		info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO)
		stalled = err == nil && max(info.Retransmits, info.Probes) >= enoughTries &&
			time.Duration(info.Last_ack_recv)*time.Millisecond > limit
	})
	return stalled
}
