package pmi

import "golang.org/x/sys/unix"

// ServerPID returns the process at the other end of PMI_FD without sending it
// anything, or 0 if that process is out of sight.
func ServerPID(fd int) int {
	if _, err := Open(fd); err != nil {
		return 0
	}
	peer, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return 0
	}
	return int(peer.Pid)
}
