package tcp

import (
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/clusterenv/sdk/internal/transport"
)

func send(fd int, bufs [][]byte) (int, unix.Errno) {
	return transfer(unix.SYS_SENDTO, unix.SYS_WRITEV, fd, bufs, unix.MSG_NOSIGNAL)
}

func receive(fd int, bufs [][]byte) (int, unix.Errno) {
	return transfer(unix.SYS_RECVFROM, unix.SYS_READV, fd, bufs, 0)
}

// transfer makes the system call for one buffer or that for several. The socket
// never blocks, so the scheduler need not hear of it.
func transfer(one, several uintptr, fd int, bufs [][]byte, flags uintptr) (int, unix.Errno) {
	if b := bufs[0]; len(bufs) == 1 {
		n, _, errno := unix.RawSyscall6(one, uintptr(fd), uintptr(unsafe.Pointer(&b[0])), uintptr(len(b)), flags, 0, 0)
		return int(n), errno
	}
	var vector [transport.MaxBuffers]unix.Iovec
	for i, b := range bufs {
		vector[i].Base = &b[0]
		vector[i].SetLen(len(b))
	}
	n, _, errno := unix.RawSyscall(several, uintptr(fd), uintptr(unsafe.Pointer(&vector)), uintptr(len(bufs)))
	return int(n), errno
}

// Stalled reports whether the kernel has been sending data or probes on a socket for
// longer than limit, with no answer. A peer that is only slow to read answers.
func Stalled(fd int, limit time.Duration) bool {
	info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	return err == nil && max(info.Retransmits, info.Probes) >= enoughTries &&
		time.Duration(info.Last_ack_recv)*time.Millisecond > limit
}
