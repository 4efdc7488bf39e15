package pmix

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

const (
	// storeVar names the directory of the shared-memory store (gds/ds21) in
	// which the PMIx 3 and 4 servers of Open MPI 4 keep a job's data.
	storeVar = "PMIX_DSTORE_21_BASE_PATH"

	// The store's lock file begins with its sizes and offsets. All that follows
	// is zero while no lock is taken or held.
	lockHeaderSize = 32
	// linkedSegments is how many 4 MiB segments of each kind a job's data may fill.
	linkedSegments = 64
)

// usePrivateLocks shows libpmix the job's store with locks of its own, until restore is called.
//
// The store has one lock for each rank of the node. A client takes one at
// PMIx_Init and never returns it, so that the rank's later MPI_Init would find
// none and fail. Reading without the real locks is safe as long as no rank of
// the node is in MPI_Init, since the server then only writes before it answers.
func usePrivateLocks() (restore func(), err error) {
	store, job := os.Getenv(storeVar), os.Getenv("PMIX_NAMESPACE")
	lockFile := "smlockseg-" + job
	locks, err := os.ReadFile(filepath.Join(store, lockFile))
	if store == "" || errors.Is(err, fs.ErrNotExist) {
		return func() {}, nil // the server uses another kind of store
	}
	if err != nil {
		return nil, err
	}
	private, err := os.MkdirTemp("", "clusterenv-pmix-")
	if err != nil {
		return nil, err
	}

	clear(locks[min(len(locks), lockHeaderSize):])
	errs := []error{os.WriteFile(filepath.Join(private, lockFile), locks, 0o600)}
	// The server makes the segments when its first client connects.
	for i := range linkedSegments {
		for _, kind := range []string{"initial-pmix_shared-segment", "smseg-" + job, "smdataseg-" + job} {
			name := fmt.Sprint(kind, "-", i)
			errs = append(errs, os.Symlink(filepath.Join(store, name), filepath.Join(private, name)))
		}
	}
	if err := errors.Join(errs...); err != nil {
		return nil, errors.Join(err, os.RemoveAll(private))
	}
	setLibraryVariable(storeVar, private)
	return func() {
		setLibraryVariable(storeVar, store)
		os.RemoveAll(private)
	}, nil
}
