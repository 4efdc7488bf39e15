package shm

import (
	"math"
	"math/rand/v2"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The operations without FUTEX_PRIVATE_FLAG, which work across processes.
const (
	futexWaitOp = 0
	futexWakeOp = 1
)

// futexWait may return early, as for a signal. Callers check and wait again.
func futexWait(word *atomic.Uint32, expected uint32, limit time.Duration) {
	timeout := unix.NsecToTimespec(int64(limit))
	_, _, errno := unix.Syscall6(unix.SYS_FUTEX, uintptr(unsafe.Pointer(word)), futexWaitOp, uintptr(expected),
		uintptr(unsafe.Pointer(&timeout)), 0, 0)
	if errno == unix.ENOSYS || errno == unix.EPERM {
		time.Sleep(min(limit, time.Millisecond))
	}
}

func futexWake(word *atomic.Uint32) {
	_, _, _ = unix.RawSyscall6(unix.SYS_FUTEX, uintptr(unsafe.Pointer(word)), futexWakeOp, math.MaxInt32, 0, 0, 0)
}

func (s *wakeSocket) open() bool {
	if s.address != 0 {
		return true
	}
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return false
	}
	address := rand.Uint64() | 1
	name := socketName(address)
	if _, _, errno := unix.RawSyscall(unix.SYS_BIND, uintptr(fd), uintptr(unsafe.Pointer(&name)), unsafe.Sizeof(name)); errno != 0 {
		_ = unix.Close(fd)
		return false
	}
	s.fd, s.address = fd, address
	return true
}

// An abstractName is the address of a Unix socket that has no file. Those of
// package unix would cost an allocation for each datagram.
type abstractName struct {
	family uint16
	path   [18]byte
}

func socketName(address uint64) abstractName {
	name := abstractName{family: unix.AF_UNIX}
	for i := 1; i < len(name.path); i, address = i+1, address>>4 {
		name.path[i] = "0123456789abcdef"[address&15]
	}
	return name
}

func (s *wakeSocket) wake(address uint64) {
	if name := socketName(address); s.open() {
		var ignored byte
		_, _, _ = unix.RawSyscall6(unix.SYS_SENDTO, uintptr(s.fd), uintptr(unsafe.Pointer(&ignored)), 1, 0,
			uintptr(unsafe.Pointer(&name)), unsafe.Sizeof(name))
	}
}

// drain takes one datagram. Another would only end the next sleep early.
func (s *wakeSocket) drain() {
	if s.address != 0 {
		_, _ = unix.Read(s.fd, s.ignored[:])
	}
}

func (s *wakeSocket) close() {
	if s.address != 0 {
		_ = unix.Close(s.fd)
	}
}
