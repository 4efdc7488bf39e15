//go:build !linux

package socket

import (
	"errors"
	"syscall"
)

func read(fd uintptr, b []byte) (int, syscall.Errno) {
	n, err := syscall.Read(int(fd), b)
	errno, _ := errors.AsType[syscall.Errno](err)
	return n, errno
}

func write(fd uintptr, b []byte) int {
	n, _ := syscall.Write(int(fd), b)
	return n
}
