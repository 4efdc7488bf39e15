//go:build !linux

package output

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

func openTerminal() (master, slave *os.File, err error) { return nil, nil, errors.ErrUnsupported }

func copySize(_, _ *os.File) {}

func isTerminal(fd int) bool {
	_, err := unix.IoctlGetWinsize(fd, unix.TIOCGWINSZ)
	return err == nil
}
