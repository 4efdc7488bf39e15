//go:build !cgo || !linux

package mpi

import (
	"errors"
	"fmt"
)

var errNoLoader = fmt.Errorf("%w: opening libmpi takes a Linux build with CGO_ENABLED=1", errors.ErrUnsupported)

// No library can be made in this build.
type library struct{}

func loaded([]string) *library              { return nil }
func open(string, Family) (*library, error) { return nil, errNoLoader }

func (*library) state() (initialised, finalised bool) { return false, false }
func (*library) initialise() error                    { return errNoLoader }
func (*library) barrier() error                       { return errNoLoader }
func (*library) finalise() error                      { return errNoLoader }
func (*library) version() string                      { return "" }
func (*library) place() (rank, size int, err error)   { return 0, 0, errNoLoader }
func (*library) allGather(_, _ []byte) error          { return errNoLoader }
func (*library) broadcast([]byte) error               { return errNoLoader }
