package hostfile

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/internal/sys/netif"
)

const (
	// Each host looks up the names of so many others. For all to look up all
	// would flood the name server.
	namesChecked  = 8
	lookupTimeout = 5 * time.Second
)

// A report is what the first rank of a host tells the others.
type report struct {
	SlurmName, Position, Err string       `json:",omitempty"`
	Addrs                    []netip.Addr `json:",omitempty"`
}

// Gather returns the hosts of c in topology order. Hosts that share a part of
// their position are neighbours; beyond that they keep the order of their
// ranks, so rank 0's host is first.
//
// Every rank must call it, and each gets the same result. The lowest rank of a
// host gives its position.
func Gather(ctx context.Context, c *collective.Comm, opts Options) ([]Host, error) {
	hosts, err := gather(ctx, c, opts)
	if err != nil {
		return nil, fmt.Errorf("hostfile: %w", err)
	}
	return order(hosts, 0), nil
}

func gather(ctx context.Context, c *collective.Comm, opts Options) ([]Host, error) {
	own := report{SlurmName: os.Getenv("SLURMD_NODENAME"), Addrs: ownAddrs()}
	ids, err := collective.AllGatherValue(ctx, c, hostID(c.Peer(c.Rank()).Host, own))
	if err != nil {
		return nil, err
	}
	var (
		hosts      []Host
		firstRanks []int
		index      = map[string]int{}
	)
	for rank, id := range ids {
		if _, seen := index[id]; !seen {
			index[id] = len(hosts)
			hosts, firstRanks = append(hosts, Host{Name: c.Peer(rank).Host}), append(firstRanks, rank)
		}
		hosts[index[id]].Slots++
	}

	self := slices.Index(firstRanks, c.Rank())
	if self < 0 {
		own = report{}
	} else if own.Position, err = locate(ctx, opts); err != nil {
		own.Err = err.Error()
	}
	reports, err := collective.AllGatherValue(ctx, c, own)
	if err != nil {
		return nil, err
	}
	addrs := make([][]netip.Addr, len(hosts))
	for i, rank := range firstRanks {
		r := reports[rank]
		if r.Err != "" {
			return nil, fmt.Errorf("host %s: %s", hosts[i].Name, r.Err)
		}
		hosts[i].SlurmName, hosts[i].Position, addrs[i] = r.SlurmName, r.Position, r.Addrs
		if tried := c.Peer(rank).Addr; tried.IsGlobalUnicast() {
			addrs[i] = slices.Insert(addrs[i], 0, tried)
		}
	}

	unresolved, err := collective.AllGatherValue(ctx, c, checkNames(ctx, hosts, addrs, self))
	if err != nil {
		return nil, err
	}
	for _, i := range append(slices.Concat(unresolved...), namesakes(hosts)...) {
		if len(addrs[i]) > 0 {
			hosts[i].Addr = addrs[i][0].String()
		}
	}
	return hosts, nil
}

// hostID tells hosts apart. Clones and containers share names and boot ids, but
// not those and their addresses too.
func hostID(name string, own report) string {
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return fmt.Sprintf("%.12x", sha256.Sum256(fmt.Appendf(nil, "%q %q %q %v", name, boot, own.SlurmName, own.Addrs)))
}

// ownAddrs returns the addresses at which other hosts might reach this one.
func ownAddrs() []netip.Addr {
	var addrs []netip.Addr
	interfaces, _ := net.Interfaces()
	for _, i := range interfaces {
		if netif.IsBridge(i.Name) {
			continue
		}
		list, _ := i.Addrs()
		for _, addr := range list {
			if prefix, err := netip.ParsePrefix(addr.String()); err == nil && prefix.Addr().IsGlobalUnicast() {
				addrs = append(addrs, prefix.Addr())
			}
		}
	}
	return addrs
}

// checkNames returns those of the hosts after hosts[self] whose name does not
// lead to one of their addresses. A rank that is not its host's first has self -1.
func checkNames(ctx context.Context, hosts []Host, addrs [][]netip.Addr, self int) []int {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	var (
		lookups    sync.WaitGroup
		mu         sync.Mutex
		unresolved []int
	)
	for step := 1; self >= 0 && step <= min(namesChecked, len(hosts)-1); step++ {
		i := (self + step) % len(hosts)
		lookups.Go(func() {
			found, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", hosts[i].Name)
			if !slices.ContainsFunc(found, func(a netip.Addr) bool { return slices.Contains(addrs[i], a.Unmap()) }) {
				mu.Lock()
				defer mu.Unlock()
				unresolved = append(unresolved, i)
			}
		})
	}
	lookups.Wait()
	return unresolved
}

// namesakes returns the hosts whose name another has too.
func namesakes(hosts []Host) []int {
	count := map[string]int{}
	for _, h := range hosts {
		count[h.Name]++
	}
	var shared []int
	for i, h := range hosts {
		if count[h.Name] > 1 {
			shared = append(shared, i)
		}
	}
	return shared
}
