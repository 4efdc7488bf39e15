//go:build !linux

package message

import "time"

func (*socket) stalled(time.Duration) bool { return false }
