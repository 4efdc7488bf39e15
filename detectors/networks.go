package detectors

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/clusterenv/sdk/internal/settings"
	"github.com/clusterenv/sdk/internal/sys/netif"
)

const (
	maxNetworks = 16
	// ownNameTimeout bounds a lookup that only breaks a tie.
	ownNameTimeout = 500 * time.Millisecond
)

// networks holds a host's addresses, each with the length of its subnet.
type networks []netip.Prefix

// localNetworks returns the addresses that may lead to this host, IPv4 first.
// On rank 0, those that its name resolves to come before all others.
func localNetworks(ctx context.Context, d *detection, filter string) (networks, error) {
	var nets networks
	for _, iface := range netif.Routable(filter) {
		nets = append(nets, iface.Addrs...)
	}
	if len(nets) == 0 && filter != "" {
		return nil, fmt.Errorf("%s=%q matches no interface of %s that other hosts can reach; correct it, or unset it",
			d.env.label(settings.InterfacesVar), filter, d.env.Hostname())
	}
	var named []netip.Addr
	if d.Rank == 0 && len(nets) > 1 {
		ctx, cancel := context.WithTimeout(ctx, ownNameTimeout)
		defer cancel()
		named, _ = net.DefaultResolver.LookupNetIP(ctx, "ip", d.env.Hostname())
	}
	isNamed := func(p netip.Prefix) bool {
		return slices.ContainsFunc(named, func(a netip.Addr) bool { return a.Unmap() == p.Addr() })
	}
	slices.SortStableFunc(nets, func(a, b netip.Prefix) int {
		return cmp.Or(compareBools(isNamed(b), isNamed(a)), compareBools(b.Addr().Is4(), a.Addr().Is4()))
	})
	return nets[:min(len(nets), maxNetworks)], nil
}

func (n networks) addrs() []netip.Addr {
	addrs := make([]netip.Addr, len(n))
	for i, prefix := range n {
		addrs[i] = prefix.Addr()
	}
	return addrs
}

// reachableFirst orders rank 0's addresses by how likely all ranks are to
// reach it there: first one on a subnet that all hosts share, last one that
// another host has too.
func reachableFirst(byRank []networks) networks {
	own := byRank[0]
	sameHost := func(other networks) bool {
		return len(other) == len(own) && !slices.ContainsFunc(other, func(p netip.Prefix) bool { return !slices.Contains(own, p) })
	}
	others := slices.DeleteFunc(slices.Clone(byRank), sameHost)
	doubt := map[netip.Prefix]int{}
	for _, prefix := range own {
		for _, other := range others {
			addrs := other.addrs()
			switch {
			case slices.Contains(addrs, prefix.Addr()):
				doubt[prefix] = 3
			case !slices.ContainsFunc(addrs, func(a netip.Addr) bool { return a.Is4() == prefix.Addr().Is4() }):
				doubt[prefix] = max(doubt[prefix], 2)
			case !slices.ContainsFunc(addrs, prefix.Contains):
				doubt[prefix] = max(doubt[prefix], 1)
			}
		}
	}
	return slices.SortedStableFunc(slices.Values(own), func(a, b netip.Prefix) int { return cmp.Compare(doubt[a], doubt[b]) })
}
