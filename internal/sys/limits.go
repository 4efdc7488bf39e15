package sys

import (
	"errors"
	"fmt"
	"syscall"
)

// LimitReached reports whether err comes from a limit of this process or host, and not from a peer.
func LimitReached(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) || errors.Is(err, syscall.ENOMEM)
}

// ExplainLimit adds the limit and its remedy to an error for which LimitReached is true.
func ExplainLimit(err error) error {
	switch {
	case errors.Is(err, syscall.EMFILE):
		var limit syscall.Rlimit
		_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit)
		return fmt.Errorf("%w (the open file limit is %d; raise it with ulimit -n)", err, limit.Cur)
	case errors.Is(err, syscall.ENFILE):
		return fmt.Errorf("%w (raise the host's open file limit, fs.file-max)", err)
	case errors.Is(err, syscall.ENOMEM):
		return fmt.Errorf("%w (check the memory limit, ulimit -v and vm.max_map_count)", err)
	}
	return err
}
