package control

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"syscall"

	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/settings"
	"github.com/clusterenv/sdk/internal/sys"
)

// The root's ports lie below the ephemeral range, the frameworks' ports and
// Kubernetes' node ports. Ranks of different versions must find each other, so
// the series is frozen.
const (
	lowRootPort  = 16384
	highRootPort = 20479
	seriesLength = 8
)

// rootPorts returns the ports that the root tries, in order.
func rootPorts(key wire.JobKey, s settings.Settings, avoid int) []int {
	if s.RendezvousPort != 0 {
		return []int{s.RendezvousPort}
	}
	low, high := lowRootPort, highRootPort
	if s.LowPort != 0 {
		low, high = s.LowPort, s.HighPort
	}
	span := high - low + 1
	start := int(binary.LittleEndian.Uint32(key[:]) % uint32(span))
	var ports []int
	for i := range min(span, seriesLength) {
		ports = append(ports, low+(start+i*max(span/seriesLength, 1))%span)
	}
	return slices.DeleteFunc(ports, func(port int) bool { return port == avoid })
}

// A binder opens the listeners of one job.
type binder struct {
	loopback  []netip.Addr // if set, the first of these that works replaces the wildcard
	low, high int
	avoid     int
}

func (b binder) listenOn(port int) (listener net.Listener, err error) {
	if len(b.loopback) == 0 {
		return net.Listen("tcp", fmt.Sprintf(":%d", port))
	}
	for _, addr := range b.loopback {
		listener, err = net.Listen("tcp", netip.AddrPortFrom(addr, uint16(port)).String())
		if !errors.Is(err, syscall.EADDRNOTAVAIL) && !errors.Is(err, syscall.EAFNOSUPPORT) {
			break
		}
	}
	return listener, err
}

var errPortsTaken = errors.New("every port is taken")

// listenFirst listens on the first of ports that is free.
func (b binder) listenFirst(ports []int) (net.Listener, error) {
	for _, port := range ports {
		if listener, err := b.listenOn(port); !errors.Is(err, syscall.EADDRINUSE) {
			return listener, sys.ExplainLimit(err)
		}
	}
	return nil, errPortsTaken
}

// listen opens a rank's own listener, on any port that is allowed.
func (b binder) listen() (net.Listener, error) {
	if b.low == 0 {
		listener, err := b.listenOn(0)
		if err == nil && portOf(listener) == b.avoid {
			defer listener.Close()
			return b.listen()
		}
		return listener, sys.ExplainLimit(err)
	}
	var ports []int
	for _, i := range rand.Perm(b.high - b.low + 1) {
		if b.low+i != b.avoid {
			ports = append(ports, b.low+i)
		}
	}
	listener, err := b.listenFirst(ports)
	if errors.Is(err, errPortsTaken) {
		err = fmt.Errorf("%s=%d-%d: %w; allow a port for each rank on a host and each Comm, and one for the root",
			settings.PortRangeVar, b.low, b.high, err)
	}
	return listener, err
}

func portOf(listener net.Listener) int { return int(endpointOf(listener.Addr()).Port()) }
