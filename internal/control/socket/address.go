package socket

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/clusterenv/sdk/internal/settings"
	"github.com/clusterenv/sdk/internal/sys/netif"
)

// Loopback returns the loopback addresses, IPv4's first.
func Loopback() []netip.Addr {
	return []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}
}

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

// OfferedAddrs returns the addresses where peers may try this host: those of
// the user's interfaces, or else all that could lead here from elsewhere.
func OfferedAddrs(filter string) ([]netip.Addr, error) {
	if filter == "" {
		return slices.DeleteFunc(interfaceAddrs("^"+netif.Bridges), netip.Addr.IsLoopback), nil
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

// IsLocal reports whether addr is one of this host's.
func IsLocal(addr netip.Addr) bool {
	return addr.IsLoopback() || addr.IsUnspecified() || slices.Contains(interfaceAddrs(""), addr.WithZone(""))
}

// Endpoint returns the zero value for what is not a TCP address.
func Endpoint(addr net.Addr) netip.AddrPort {
	tcp, _ := addr.(*net.TCPAddr)
	endpoint := tcp.AddrPort()
	return netip.AddrPortFrom(endpoint.Addr().Unmap(), endpoint.Port())
}
