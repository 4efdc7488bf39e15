package netif

import (
	"context"
	"net"
	"net/netip"
	"slices"
)

// An Interface is a running interface that other hosts could reach.
type Interface struct {
	Name  string
	Addrs []netip.Prefix // its global unicast addresses
}

// Routable returns the interfaces that filter selects and that have a global
// unicast address. The empty filter selects all but [Bridges].
func Routable(filter string) []Interface {
	if filter == "" {
		filter = "^" + Bridges
	}
	var found []Interface
	all, _ := net.Interfaces() // a sandbox may forbid this, and then shows none
	for _, iface := range all {
		if iface.Flags&net.FlagUp == 0 || !Match(filter, iface.Name) {
			continue
		}
		routable := Interface{Name: iface.Name}
		addrs, _ := iface.Addrs()
		for _, addr := range addrs {
			if prefix, err := netip.ParsePrefix(addr.String()); err == nil && prefix.Addr().IsGlobalUnicast() {
				routable.Addrs = append(routable.Addrs, prefix)
			}
		}
		if routable.Addrs != nil {
			found = append(found, routable)
		}
	}
	return found
}

// Toward returns the name of the interface, among those that filter selects,
// through which this host reaches the first of hosts that any of them leads to.
// Failing that it is the one with the default route, or the first, or "".
//
// It sends nothing to the hosts, and looks their names up only if there is a choice.
func Toward(ctx context.Context, filter string, hosts ...string) string {
	candidates := Routable(filter)
	if len(candidates) == 0 {
		return ""
	}
	if len(candidates) == 1 {
		return candidates[0].Name
	}
	// Only a default route leads to these addresses, which are reserved for documentation.
	for _, host := range append(slices.Clone(hosts), "192.0.2.1", "2001:db8::1") {
		for _, addr := range resolve(ctx, host) {
			source := sourceFor(addr)
			for _, iface := range candidates {
				if slices.ContainsFunc(iface.Addrs, func(p netip.Prefix) bool { return p.Addr() == source }) {
					return iface.Name
				}
			}
		}
	}
	return candidates[0].Name
}

func resolve(ctx context.Context, host string) []netip.Addr {
	if addr, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{addr}
	}
	addrs, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", host) // the next host may do
	return addrs
}

// sourceFor asks the kernel which of this host's addresses it would send to addr
// from. Connecting a UDP socket only chooses the route.
func sourceFor(addr netip.Addr) netip.Addr {
	const anyPort = 9
	conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(addr.Unmap(), anyPort)))
	if err != nil {
		return netip.Addr{}
	}
	defer conn.Close()
	return conn.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap()
}
