// Package modal asks Modal where a container stands in its cluster. It makes
// the one gRPC call that this takes with net/http and protowire, because the
// generated client would add 20 MB to every program that detects.
package modal

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/clusterenv/sdk/internal/sys"
)

// ownName resolves, in each container, to that container's private address.
const ownName = "i6pn.modal.local"

// OwnAddr looks up this container's address on Modal's private IPv6 network.
// It asks once, and gives up when ctx ends.
func OwnAddr(ctx context.Context) (netip.Addr, error) {
	addrs, err := net.DefaultResolver.LookupNetIP(ctx, "ip6", ownName)
	if err != nil {
		return netip.Addr{}, fmt.Errorf("finding this container's private address: %w", err)
	}
	return addrs[0], nil
}

// AwaitOwnAddr is OwnAddr, repeated until the name is in DNS or ctx ends.
func AwaitOwnAddr(ctx context.Context) (netip.Addr, error) {
	var first error // later ones may only say that time ran out
	for attempt := 0; ; attempt++ {
		addr, err := OwnAddr(ctx)
		if err == nil {
			return addr, nil
		}
		if first == nil {
			first = err
		}
		if !sys.Sleep(ctx, backoff(attempt)) {
			return netip.Addr{}, fmt.Errorf("%w (tried until: %w)", first, context.Cause(ctx))
		}
	}
}

// A Cluster is what Modal tells one container about its cluster.
type Cluster struct {
	ID   string   `json:"cluster_id"`
	Rank int      `json:"rank"`
	IPv6 []string `json:"container_ips"`      // by rank; its length is the cluster's size
	IPv4 []string `json:"container_ipv4_ips"` // by rank, or empty
}

// normalize puts the addresses in their standard form, and lists everything
// that keeps c from describing a cluster.
func (c *Cluster) normalize() error {
	errs := []error{
		normalizeAddrs("container_ips", c.IPv6),
		normalizeAddrs("container_ipv4_ips", c.IPv4),
	}
	size := len(c.IPv6)
	if size == 0 {
		errs = append(errs, errors.New("container_ips is empty"))
	} else if c.Rank < 0 || c.Rank >= size {
		errs = append(errs, fmt.Errorf("rank is %d, but container_ips lists %d containers", c.Rank, size))
	}
	if len(c.IPv4) != 0 && len(c.IPv4) != size {
		errs = append(errs, fmt.Errorf("container_ipv4_ips lists %d containers, but container_ips lists %d", len(c.IPv4), size))
	}
	if len(slices.Compact(slices.Sorted(slices.Values(c.IPv6)))) != size {
		errs = append(errs, errors.New("container_ips lists an address twice"))
	}
	return errors.Join(errs...)
}

func normalizeAddrs(field string, addrs []string) error {
	for i, text := range addrs {
		addr, err := netip.ParseAddr(strings.Trim(text, " \t\r\n[]"))
		if err != nil || addr.Zone() != "" {
			return fmt.Errorf("%s[%d] is %q, which is not an IP address", field, i, text)
		}
		addrs[i] = addr.String()
	}
	return nil
}
