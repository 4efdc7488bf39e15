package shm

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// populate zeroes a shared mapping and puts its pages in place, so that a lack
// of memory is an error now and not a signal later.
func populate(memory []byte) error {
	// Kernels before 5.14 do not know the advice, and fault the pages in on use.
	if err := unix.Madvise(memory, unix.MADV_POPULATE_WRITE); errors.Is(err, unix.ENOMEM) || errors.Is(err, unix.EFAULT) {
		return os.NewSyscallError("madvise", unix.ENOMEM)
	}
	clear(memory) // a sandbox or an emulator may have ignored removePages
	return nil
}

// removePages returns a shared mapping's pages to the system.
func removePages(memory []byte) { _ = unix.Madvise(memory, unix.MADV_REMOVE) }
