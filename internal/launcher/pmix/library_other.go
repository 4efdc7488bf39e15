//go:build !cgo || !linux

package pmix

import "errors"

var errUnsupported = errors.New("this program cannot open libpmix, which takes a Linux build with cgo")

type library struct{}

func open(string) (library, error) { return library{}, errUnsupported }

func (library) hostname(string, int) (string, error) { return "", errUnsupported }
