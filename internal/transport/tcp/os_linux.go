package tcp

import (
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The socket never blocks, so the scheduler need not hear of these two calls.

func send(fd int, b []byte) (int, unix.Errno) {
	n, _, errno := unix.RawSyscall6(unix.SYS_SENDTO, uintptr(fd), uintptr(unsafe.Pointer(&b[0])), uintptr(len(b)), unix.MSG_NOSIGNAL, 0, 0)
	return int(n), errno
}

func receive(fd int, b []byte) (int, unix.Errno) {
	n, _, errno := unix.RawSyscall6(unix.SYS_RECVFROM, uintptr(fd), uintptr(unsafe.Pointer(&b[0])), uintptr(len(b)), 0, 0, 0)
	return int(n), errno
}

func poll(fds *[2]unix.PollFd, limit time.Duration) {
	timeout := unix.NsecToTimespec(int64(limit))
	_, _ = unix.Ppoll(fds[:], &timeout, nil)
}

// Stalled reports whether the kernel has been sending the same data again for
// longer than limit, with no answer. A peer that is only slow to read answers.
func (l *Link) Stalled(limit time.Duration) bool {
	const enoughTries = 3
	info, err := unix.GetsockoptTCPInfo(l.fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	return err == nil && max(info.Retransmits, info.Probes) >= enoughTries &&
		time.Duration(info.Last_ack_recv)*time.Millisecond > limit
}
