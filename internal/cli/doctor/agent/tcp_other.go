//go:build !linux

package agent

import "net"

const endOfRecord = 0

func deliveryRate(net.Conn) float64 { return 0 }
