//go:build !cgo || !linux

package pmix

import "errors"

var errUnsupported = errors.New("this program cannot open libpmix, which takes a Linux build with cgo")

type library struct{}

func open(string) (*library, error) { return nil, errUnsupported }

func (*library) init(string) error                      { return errUnsupported }
func (*library) finalize()                              {}
func (*library) put(_, _ string) error                  { return errUnsupported }
func (*library) get(_ int, _, _ string) (string, error) { return "", errUnsupported }
