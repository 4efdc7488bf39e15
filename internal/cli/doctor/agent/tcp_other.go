//go:build !linux

package agent

import (
	"net"
	"time"
)

const endOfRecord = 0

func timeOnNetwork(net.Conn) time.Duration { return -1 }
