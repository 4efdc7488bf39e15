// Package mpi is a binding to the few MPI calls that detection needs. It opens
// the library at run time and knows the ABIs of Open MPI, of MPICH and of the MPI
// standard, so a build needs no headers.
package mpi

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
)

// A Family is an ABI.
type Family int

// The families. Intel MPI, MVAPICH and Cray MPICH have MPICH's.
const (
	Any Family = iota
	OpenMPI
	MPICH
	Standard // MPI 5.0's, which any implementation may offer in a second library
)

func (f Family) String() string {
	return [...]string{"any MPI", "Open MPI", "MPICH", "the standard ABI"}[f]
}

// Sonames returns the names of the family's libraries.
func (f Family) Sonames() []string {
	switch f {
	case OpenMPI:
		return []string{"libmpi.so.40"}
	case MPICH:
		return []string{"libmpi.so.12", "libmpich.so.12", "libmpi_cray.so.12"}
	case Standard:
		return []string{"libmpi_abi.so.1", "libmpi_abi.so.0"}
	}
	// The standard ABI may be a layer over a library of another family, which is then loaded too.
	return slices.Concat(Standard.Sonames(), OpenMPI.Sonames(), MPICH.Sonames())
}

// World is MPI_COMM_WORLD, during a call of Run.
type World struct {
	Rank, Size int
	Library    string // the first line of its version text

	lib *library
}

// Run calls f with MPI initialised, and reports whether it was Run that did
// so. Only then does it finalise MPI, after which this process can never use
// it again.
//
// A library that the program has loaded is used whatever its family. Otherwise
// it is the first of paths that opens and belongs to family.
//
// MPI's calls cannot be interrupted. When ctx ends, Run abandons them if it
// began the session, and otherwise waits: the program's MPI may allow calls on
// the caller's thread only.
func Run(ctx context.Context, family Family, paths []string, f func(*World) error) (started bool, err error) {
	lib, err := load(family, paths)
	if err != nil {
		return false, err
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	switch initialised, finalised := lib.state(); {
	case finalised:
		return false, errors.New("this program has finalised MPI, which cannot start twice; detect before that")
	case initialised:
		return false, lib.use(f)
	}
	done := make(chan error, 1)
	go func() {
		runtime.LockOSThread() // for good, so that MPI's thread ends with it
		err := lib.initialise()
		if err == nil {
			err = errors.Join(lib.use(f), lib.finalise())
		}
		done <- err
	}()
	select {
	case err := <-done:
		return true, err
	case <-ctx.Done():
		return true, fmt.Errorf("MPI did not answer: %w", context.Cause(ctx))
	}
}

func load(family Family, paths []string) (*library, error) {
	if lib := loaded(Any.Sonames()); lib != nil {
		return lib, nil
	}
	var errs []error
	for _, path := range paths {
		lib, err := open(path, family)
		if err == nil {
			return lib, nil
		}
		if errors.Is(err, errors.ErrUnsupported) {
			return nil, err
		}
		errs = append(errs, err)
	}
	return nil, fmt.Errorf("found no library of %v; put the launcher's own on LD_LIBRARY_PATH:\n%w", family, errors.Join(errs...))
}

func (lib *library) use(f func(*World) error) error {
	w := &World{lib: lib, Library: lib.version()}
	var err error
	if w.Rank, w.Size, err = lib.place(); err != nil {
		return err
	}
	// MPICH 5 ends MPI_Init with an all-gather on the world, which can take a faster rank's next one for its own.
	if err := lib.barrier(); err != nil {
		return err
	}
	return f(w)
}

// AllGather returns every rank's value, by rank. All must have one length, above 0.
func (w *World) AllGather(value []byte) ([][]byte, error) {
	flat := make([]byte, len(value)*w.Size)
	if err := w.lib.allGather(value, flat); err != nil {
		return nil, err
	}
	values := make([][]byte, w.Size)
	for rank := range values {
		values[rank] = flat[rank*len(value):][:len(value)]
	}
	return values, nil
}

// Broadcast fills buf with rank 0's. All must have one length, above 0.
func (w *World) Broadcast(buf []byte) error { return w.lib.broadcast(buf) }
