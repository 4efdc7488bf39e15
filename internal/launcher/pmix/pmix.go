// Package pmix asks a launcher's PMIx server where rank 0 runs, and hands rank
// 0's key to the other ranks. It opens libpmix at run time, so a build needs no headers.
package pmix

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"
)

const (
	hostKey = "pmix.hname"
	jobKey  = "clusterenv.key"

	// The directives of a get. With none it waits for the value.
	immediate    = "pmix.immediate"
	refreshCache = "pmix.get.refresh"

	retryPause = 10 * time.Millisecond
)

var errNotFound = errors.New("libpmix does not have the value")

// A Root is what every rank learns of rank 0.
type Root struct {
	Host string
	Key  string // random, and the same for every process of the job
}

// AskRoot describes rank 0 of this process's job, through the first of the
// libraries at paths that opens. It waits until rank 0 has called it.
//
// The server is done with the session when AskRoot returns. No rank of the
// node may call MPI_Init until then. idle reports whether the main thread of the
// server's process is asleep; it is nil if that process cannot be seen.
func AskRoot(ctx context.Context, paths []string, idle func() bool, rank int) (Root, error) {
	return ask(ctx, paths, idle, func(lib *library) (string, error) {
		if rank == 0 {
			return publishKey(lib)
		}
		return awaitKey(ctx, lib)
	})
}

// RootHost is like AskRoot for the host alone, and needs no other rank.
func RootHost(ctx context.Context, paths []string, idle func() bool) (string, error) {
	root, err := ask(ctx, paths, idle, func(*library) (string, error) { return "", nil })
	return root.Host, err
}

func ask(ctx context.Context, paths []string, idle func() bool, key func(*library) (string, error)) (Root, error) {
	type answer struct {
		root Root
		err  error
	}
	// A call into the library cannot be interrupted, only abandoned.
	done := make(chan answer, 1)
	go func() {
		root, err := runSession(paths, idle, key)
		done <- answer{root, err}
	}()
	select {
	case a := <-done:
		return a.root, a.err
	case <-ctx.Done():
		return Root{}, context.Cause(ctx)
	}
}

func openFirst(paths []string) (lib *library, err error) {
	err = errors.New("no libpmix to open")
	for _, path := range paths {
		if path != "" && err != nil {
			lib, err = open(path)
		}
	}
	return lib, err
}

func runSession(paths []string, idle func() bool, key func(*library) (string, error)) (root Root, err error) {
	lib, err := openFirst(paths)
	if err != nil {
		return Root{}, err
	}
	restore, err := usePrivateLocks()
	if err != nil {
		return Root{}, fmt.Errorf("sparing the rank's lock on the PMIx store: %w", err)
	}
	defer restore()
	p, err := startProxy(idle)
	if err != nil {
		return Root{}, err
	}
	defer p.finish()
	if err := lib.init(p.uri); err != nil {
		return Root{}, err
	}
	defer lib.finalize()
	if root.Host, err = lib.get(0, hostKey, ""); err != nil {
		return Root{}, err
	}
	root.Key, err = key(lib)
	return root, err
}

// publishKey keeps the key of an earlier process of rank 0, which other hosts may have cached.
func publishKey(lib *library) (string, error) {
	if key, err := lib.get(0, jobKey, immediate); err == nil {
		return key, nil
	}
	key := rand.Text()
	return key, lib.put(jobKey, key)
}

// awaitKey waits for rank 0 to publish the key. It asks in two ways by turns (OpenPMIx 5.0.8):
//
//   - Past the cache, which another host answers as soon as rank 0 commits
//     anything, as it may also have done in MPI_Init. On rank 0's host this finds nothing.
//   - Plainly, which rank 0's host answers at once, and another only every two seconds.
func awaitKey(ctx context.Context, lib *library) (string, error) {
	for {
		key, err := lib.get(0, jobKey, refreshCache)
		if err != nil {
			key, err = lib.get(0, jobKey, "")
		}
		if !errors.Is(err, errNotFound) || ctx.Err() != nil {
			return key, err
		}
		time.Sleep(retryPause)
	}
}
