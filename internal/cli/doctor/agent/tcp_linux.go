package agent

import (
	"net"
	"time"

	"golang.org/x/sys/unix"
)

// endOfRecord keeps the kernel from joining a write to the next.
const endOfRecord = unix.MSG_EOR

// timeOnNetwork returns for how long conn has had data under way that the
// receiver had room for. For the rest of the time it waited for a program at one
// end. The result is negative if the kernel does not tell.
func timeOnNetwork(conn net.Conn) time.Duration {
	spent := time.Duration(-1)
	if tcp, ok := conn.(*net.TCPConn); ok {
		if raw, err := tcp.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) {
				if info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO); err == nil && info.Bytes_sent > 0 {
					spent = time.Duration(info.Busy_time-info.Rwnd_limited) * time.Microsecond
				}
			})
		}
	}
	return spent
}
