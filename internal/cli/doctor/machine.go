package doctor

import (
	"math"
	"net"
	"net/netip"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/clusterenv/sdk/internal/cli/doctor/node"
	"github.com/clusterenv/sdk/internal/sys/cpus"
)

// An Interface is the network interface at which the other ranks reach a rank.
type Interface struct {
	// Name is empty if no interface has the address, as behind address translation.
	Name    string `json:"name"`
	Address string `json:"address"`
	MTU     int    `json:"mtu,omitempty"`
	// Mbps is the speed that the driver claims, if any.
	Mbps int `json:"mbps,omitempty"`
}

func interfaceWith(addr netip.Addr, root string) Interface {
	if !addr.IsValid() {
		return Interface{}
	}
	interfaces, _ := net.Interfaces()
	for _, candidate := range interfaces {
		addrs, _ := candidate.Addrs()
		for _, a := range addrs {
			if prefix, err := netip.ParsePrefix(a.String()); err == nil && prefix.Addr() == addr.Unmap().WithZone("") {
				mbps, _ := strconv.Atoi(node.ReadText(root, "sys/class/net", candidate.Name, "speed"))
				return Interface{Name: candidate.Name, Address: addr.String(), MTU: candidate.MTU, Mbps: max(mbps, 0)}
			}
		}
	}
	return Interface{Address: addr.String()}
}

// Limits holds the resources that a rank, or the ranks of a host, may use.
type Limits struct {
	// CPUs is set only for a host.
	CPUs         int   `json:"cpus"`
	OpenFiles    int64 `json:"open_files"`
	LockedMemory int64 `json:"locked_memory_bytes"`
	// SharedMemory is the size of /dev/shm, or 0 if there is none.
	SharedMemory int64 `json:"dev_shm_bytes"`
}

func readLimits(root string) (l Limits) {
	l.OpenFiles, l.LockedMemory, _ = node.ProcessLimits(root) // the node's checks report a failure
	var fs unix.Statfs_t
	if unix.Statfs(filepath.Join(root, "dev/shm"), &fs) == nil {
		l.SharedMemory = int64(fs.Blocks * uint64(fs.Bsize))
	}
	return l
}

// A cpuShare is the CPUs that a rank may run on, and its control group's quota, if any.
type cpuShare struct {
	Allowed []byte
	Quota   float64
	Group   uint64
}

func readCPUShare() cpuShare {
	quota, group := cpus.Quota()
	return cpuShare{cpus.Allowed(), quota, group}
}

// totalCPUs returns the CPUs that a host's ranks have between them.
func totalCPUs(shares []cpuShare) int {
	var allowed []byte
	quota, counted := 0.0, map[uint64]bool{}
	for _, s := range shares {
		allowed = cpus.Union(allowed, s.Allowed)
		if s.Quota == 0 {
			quota = math.Inf(1)
		} else if !counted[s.Group] {
			quota, counted[s.Group] = quota+s.Quota, true
		}
	}
	return int(min(float64(cpus.Count(allowed)), math.Ceil(quota)))
}

func kernelRelease() string {
	var name unix.Utsname
	if unix.Uname(&name) != nil {
		return ""
	}
	return unix.ByteSliceToString(name.Release[:])
}
