package bucket

import (
	"os"

	"golang.org/x/sys/unix"
)

// unnamedFile returns a file in memory, which needs no writable directory.
func unnamedFile() (*os.File, error) {
	fd, err := unix.MemfdCreate("clusterenv-mount", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	return os.NewFile(uintptr(fd), "clusterenv-mount"), nil
}
