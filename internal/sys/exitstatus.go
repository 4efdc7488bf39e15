package sys

import (
	"errors"
	"io/fs"
	"os/exec"
	"syscall"
)

// SignalStatus returns the status that a shell gives a process that sig killed.
func SignalStatus(sig syscall.Signal) int { return 128 + int(sig) }

// StartStatus returns the status that a shell gives a program that could not be started.
func StartStatus(err error) int {
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return 127
	}
	return 126
}
