// Package pmix asks a launcher's PMIx server where a rank runs. It opens
// libpmix at run time, so a build needs no headers.
package pmix

import (
	"context"
	"errors"
	"fmt"
)

// Hostname returns the host of a rank of this process's job, through the first
// of the libraries at paths that opens. It needs no other rank.
//
// The server is done with the session when Hostname returns. No rank of the
// node may call MPI_Init until then. idle reports whether the main thread of the
// server's process is asleep; it is nil if that process cannot be seen.
func Hostname(ctx context.Context, paths []string, idle func() bool, rank int) (string, error) {
	type answer struct {
		host string
		err  error
	}
	// A call into the library cannot be interrupted, only abandoned.
	done := make(chan answer, 1)
	go func() {
		err := errors.New("no libpmix to open")
		for _, path := range paths {
			if path == "" {
				continue
			}
			var lib library
			if lib, err = open(path); err == nil {
				host, err := ask(lib, idle, rank)
				done <- answer{host, err}
				return
			}
		}
		done <- answer{err: err}
	}()
	select {
	case a := <-done:
		return a.host, a.err
	case <-ctx.Done():
		return "", fmt.Errorf("libpmix did not answer: %w", context.Cause(ctx))
	}
}

func ask(lib library, idle func() bool, rank int) (string, error) {
	r, err := startRelay(idle)
	if err != nil {
		return "", err
	}
	defer r.finish()
	return lib.hostname(r.uri, rank)
}
