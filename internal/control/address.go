package control

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/clusterenv/sdk/internal/settings"
	"github.com/clusterenv/sdk/internal/sys/netif"
)

// hostBridges matches interfaces that have the same address on every host.
const hostBridges = "docker,virbr,br-,podman,lxdbr"

var (
	loopback4 = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	loopback6 = netip.IPv6Loopback()
)

// interfaceAddrs returns the routable addresses of the running interfaces that filter selects.
func interfaceAddrs(filter string) []netip.Addr {
	var found []netip.Addr
	interfaces, _ := net.Interfaces() // where a sandbox forbids this, the address that worked is enough
	for _, iface := range interfaces {
		if iface.Flags&net.FlagUp == 0 || !netif.Match(filter, iface.Name) {
			continue
		}
		addrs, _ := iface.Addrs()
		for _, addr := range addrs {
			if prefix, err := netip.ParsePrefix(addr.String()); err == nil && !prefix.Addr().IsLinkLocalUnicast() {
				found = append(found, prefix.Addr().Unmap())
			}
		}
	}
	return found
}

// offeredAddrs returns the addresses where peers may try this host: those of
// the user's interfaces, or else all that could lead here from elsewhere.
func offeredAddrs(filter string) ([]netip.Addr, error) {
	if filter == "" {
		return slices.DeleteFunc(interfaceAddrs("^"+hostBridges), netip.Addr.IsLoopback), nil
	}
	addrs := interfaceAddrs(filter)
	if len(addrs) == 0 {
		var names []string
		interfaces, _ := net.Interfaces()
		for _, iface := range interfaces {
			names = append(names, iface.Name)
		}
		return nil, fmt.Errorf("%s=%q matches no running interface with an address; this host has %s",
			settings.InterfacesVar, filter, strings.Join(names, ", "))
	}
	// A filter such as "^docker" leaves loopback in without meaning to.
	if remote := slices.DeleteFunc(slices.Clone(addrs), netip.Addr.IsLoopback); len(remote) > 0 {
		return remote, nil
	}
	return addrs, nil
}

func isLocal(addr netip.Addr) bool {
	return addr.IsLoopback() || addr.IsUnspecified() || slices.Contains(interfaceAddrs(""), addr.WithZone(""))
}

func namesLoopback(host string) bool {
	addr, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && addr.IsLoopback()
}

// endpointOf returns the zero value for what is not a TCP address.
func endpointOf(addr net.Addr) netip.AddrPort {
	tcp, _ := addr.(*net.TCPAddr)
	endpoint := tcp.AddrPort()
	return netip.AddrPortFrom(endpoint.Addr().Unmap(), endpoint.Port())
}

// union returns the lists' distinct addresses, in order.
func union(lists ...[]netip.Addr) []netip.Addr {
	var all []netip.Addr
	for _, addr := range slices.Concat(lists...) {
		if !slices.Contains(all, addr) {
			all = append(all, addr)
		}
	}
	return all
}
