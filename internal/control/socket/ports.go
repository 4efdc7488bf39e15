package socket

import (
	"context"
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

// RootPorts returns the ports that the root tries, in order.
func RootPorts(key wire.JobKey, s settings.Settings, avoid int) []int {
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

// Ports says where the listeners of one job may be.
type Ports struct {
	Loopback  bool // and not on every interface
	Low, High int  // or 0 for any port
	Avoid     int
}

func listen(address string) (net.Listener, error) {
	config := net.ListenConfig{KeepAlive: -1} // ranks have heartbeats
	config.SetMultipathTCP(false)
	return config.Listen(context.Background(), "tcp", address)
}

func (p Ports) listenOn(port int) (listener net.Listener, err error) {
	if !p.Loopback {
		return listen(fmt.Sprintf(":%d", port))
	}
	for _, addr := range Loopback() {
		listener, err = listen(netip.AddrPortFrom(addr, uint16(port)).String())
		if !errors.Is(err, syscall.EADDRNOTAVAIL) && !errors.Is(err, syscall.EAFNOSUPPORT) {
			break
		}
	}
	return listener, err
}

// ErrPortsTaken is the error of ListenFirst where no port is free.
var ErrPortsTaken = errors.New("every port is taken")

// ListenFirst listens on the first of ports that is free.
func (p Ports) ListenFirst(ports []int) (net.Listener, error) {
	for _, port := range ports {
		if listener, err := p.listenOn(port); !errors.Is(err, syscall.EADDRINUSE) {
			return listener, sys.ExplainLimit(err)
		}
	}
	return nil, ErrPortsTaken
}

// Listen opens a rank's own listener, on any port that is allowed.
func (p Ports) Listen() (net.Listener, error) {
	if p.Low == 0 {
		listener, err := p.listenOn(0)
		if err == nil && PortOf(listener) == p.Avoid {
			defer listener.Close()
			return p.Listen()
		}
		return listener, sys.ExplainLimit(err)
	}
	var ports []int
	for _, i := range rand.Perm(p.High - p.Low + 1) {
		if p.Low+i != p.Avoid {
			ports = append(ports, p.Low+i)
		}
	}
	listener, err := p.ListenFirst(ports)
	if errors.Is(err, ErrPortsTaken) {
		err = fmt.Errorf("%s=%d-%d: %w; allow a port for each rank on a host and each Comm, and one for the root",
			settings.PortRangeVar, p.Low, p.High, err)
	}
	return listener, err
}

// PortOf returns the port of a TCP listener.
func PortOf(listener net.Listener) int { return int(Endpoint(listener.Addr()).Port()) }
