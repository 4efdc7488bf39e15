//go:build !linux

package numa

import "errors"

var errUnsupported = errors.New("only Linux can bind a process to cores")

// Allowed returns an error.
func Allowed() ([]int, error) { return nil, errUnsupported }

// On returns an error.
func On([]int, func() error) error { return errUnsupported }
