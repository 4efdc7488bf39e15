package clusterenv

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/clusterenv/sdk/internal/launcher/address"
	"github.com/clusterenv/sdk/internal/launcher/layout"
)

const assignName = "assign"

// A Host is a node of a job whose launcher places the ranks itself.
type Host struct {
	// Addr is a name or an IP address by which the other hosts reach it. That of
	// the first host may have a port, which becomes the job's.
	Addr string
	// Slots is how many ranks it runs.
	Slots int
}

// Assign places a job's ranks on hosts, filling each before the next, and
// returns every rank's ClusterInfo by rank. It is for a launcher that starts the
// ranks itself: give each the [Environ] of its ClusterInfo, and its [Detect]
// returns that place.
//
// The first host is the coordinator. jobID must differ between jobs that run at
// once, and between the attempts of one job. The error lists every bad argument.
// Assign talks to nobody. The results share one NodeAddrs.
func Assign(jobID string, hosts []Host) ([]ClusterInfo, error) {
	jobID = strings.TrimSpace(jobID)
	addrs, port, err := checkHosts(hosts)
	if jobID == "" {
		err = errors.Join(errors.New("the job's id is empty; give each job one of its own"), err)
	}
	if err != nil {
		return nil, fmt.Errorf("assign: %w", err)
	}
	if port == 0 {
		port = address.PortFor(address.Hash(jobID))
	}
	var hostOfRank []int
	for i, host := range hosts {
		hostOfRank = append(hostOfRank, slices.Repeat([]int{i}, host.Slots)...)
	}
	nodes, nodeAddrs := layout.Of(hostOfRank), slices.Collect(slices.Chunk(addrs, 1))
	infos := make([]ClusterInfo, len(hostOfRank))
	for rank := range infos {
		info := ClusterInfo{
			Launcher: assignName, JobID: jobID, Rank: rank, WorldSize: len(infos),
			CoordinatorAddr: addrs[0], Port: port, NodeAddrs: nodeAddrs,
		}
		info.LocalRank, info.LocalSize, info.NodeRank, info.NumNodes = nodes.Place(rank)
		infos[rank] = info
	}
	return infos, nil
}

// checkHosts returns the bare address of each host, and the first one's port or 0.
func checkHosts(hosts []Host) (addrs []string, port int, err error) {
	const maxRanks = 1 << 20 // so that a wild count cannot exhaust memory
	if len(hosts) == 0 {
		return nil, 0, errors.New("there is no host")
	}
	var errs []error
	index, ranks, local := map[string]int{}, 0, 0
	for i, host := range hosts {
		fail := func(format string, args ...any) {
			errs = append(errs, fmt.Errorf("host %d (%.80q): %w", i, host.Addr, fmt.Errorf(format, args...)))
		}
		addr, ownPort, err := address.Split(strings.TrimSpace(host.Addr))
		earlier, repeated := index[strings.ToLower(addr)]
		switch {
		case err != nil:
			fail("%w", err)
		case repeated:
			fail("it repeats host %d; list each host once, with all its slots", earlier)
		case i == 0:
			port = ownPort
		case ownPort != 0:
			fail("only the first host may have a port")
		}
		if host.Slots < 1 || host.Slots > maxRanks {
			fail("it has %d slots; want 1 to %d, or leave the host out", host.Slots, maxRanks)
		} else {
			ranks += host.Slots
		}
		if address.IsLocalOnly(addr) {
			local++
		}
		index[strings.ToLower(addr)], addrs = i, append(addrs, addr)
	}
	if ranks > maxRanks {
		errs = append(errs, fmt.Errorf("the hosts have %d slots; want at most %d", ranks, maxRanks))
	}
	if errs == nil && local > 0 && local < len(hosts) {
		i := slices.IndexFunc(addrs, address.IsLocalOnly)
		errs = append(errs, fmt.Errorf("host %d (%q): the other hosts cannot reach it by that; give its name or a routable address", i, addrs[i]))
	}
	return addrs, port, errors.Join(errs...)
}

// isAssigned reports whether info comes straight from Assign, and so may be for
// another host. The same place, as the rank itself detects it, has no NodeAddrs.
func isAssigned(info ClusterInfo) bool { return info.Launcher == assignName && info.NodeAddrs != nil }
