//go:build !linux

package auth

import (
	"errors"
	"net/netip"
)

const canFindOwner = false

func socketOwner(_, _ netip.AddrPort) (int, error) { return 0, errors.ErrUnsupported }
