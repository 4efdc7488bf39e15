package agent

import (
	"net"
	"syscall"

	"golang.org/x/sys/unix"
)

// endOfRecord keeps the kernel from joining a write to the next.
const endOfRecord = unix.MSG_EOR

// deliveryRate returns the kernel's latest estimate of how fast the path carries
// conn's data while it has any, in bytes a second, or 0 if it has none.
func deliveryRate(conn net.Conn) (rate float64) {
	if raw, err := conn.(syscall.Conn).SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			if info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
				rate = float64(info.Delivery_rate)
			}
		})
	}
	return rate
}
