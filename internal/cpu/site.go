package cpu

import (
	"hash/fnv"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"

	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/sys/cpus"
	"github.com/clusterenv/sdk/internal/transport/shm"
)

// processID tells ranks that are goroutines of one process.
var processID = rand.Uint64()

// A berth is the part of a site that decides a rank's place in the ring.
type berth struct {
	node   uint64 // equal on one node of the job
	place  uint32 // in the user's order of hosts
	shares bool   // it would share memory with that node's ranks
}

// A site is where a rank runs, as it tells the others.
type site struct {
	berth
	kernel  uint64
	cgroup  uint64
	quota   float64 // of that group, in CPUs, or 0
	process uint64
	allowed []byte // a bitmap of CPUs
}

func hashOf(parts ...string) uint64 {
	h := fnv.New64a()
	for _, part := range parts {
		h.Write(wire.Encoder(nil).Text(part))
	}
	return h.Sum64()
}

func ownSite(cfg Config) site {
	kernel, domain := cpus.Kernel(), shm.Domain()
	quota, cgroup := cpus.Quota()
	host, _ := os.Hostname()
	return site{
		berth: berth{
			place:  uint32(placeOf(host, cfg.HostOrder)),
			node:   hashOf(strconv.Itoa(cfg.Node), kernel, domain),
			shares: domain != "" && !cfg.Settings.TCPOnly,
		},
		kernel:  hashOf(kernel),
		cgroup:  cgroup,
		quota:   quota,
		process: processID,
		allowed: cpus.Allowed(),
	}
}

// placeOf returns the index of host in order, where either may leave out the
// domain. A host that is not listed comes last.
func placeOf(host string, order []string) int {
	if i := slices.Index(order, host); i >= 0 {
		return i
	}
	qualifies := func(long, short string) bool { return len(long) > len(short) && long[:len(short)+1] == short+"." }
	if i := slices.IndexFunc(order, func(name string) bool { return qualifies(name, host) || qualifies(host, name) }); i >= 0 {
		return i
	}
	return len(order)
}

func (s site) encode() []byte {
	return wire.Encoder(nil).ID(s.node).Uint(uint64(s.place)).Bool(s.shares).ID(s.kernel).Uint(s.cgroup).
		Uint(math.Float64bits(s.quota)).ID(s.process).Bytes(s.allowed)
}

func decodeSite(record []byte) (site, error) {
	d := wire.NewDecoder(record)
	s := site{
		berth:  berth{node: d.ID(), place: uint32(d.Uint()), shares: d.Bool()},
		kernel: d.ID(), cgroup: d.Uint(), quota: math.Float64frombits(d.Uint()),
		process: d.ID(), allowed: d.Bytes(),
	}
	return s, d.Err()
}

// A crowd counts the ranks that compete with own for processors.
type crowd struct {
	own                           site
	allowed                       []byte
	inKernel, inCgroup, inProcess int
}

func (c *crowd) add(s site) {
	if s.kernel != c.own.kernel {
		return
	}
	c.allowed, c.inKernel = cpus.Union(c.allowed, s.allowed), c.inKernel+1
	if s.cgroup == c.own.cgroup {
		c.inCgroup++
	}
	if s.process == c.own.process {
		c.inProcess++
	}
}

// density returns how many ranks there are for each of their CPUs, of own's control
// group's quota or of its process's threads, and whether those threads are too few.
func (c *crowd) density(threads int) (perCPU float64, goroutines bool) {
	perCPU = max(float64(c.inKernel)/float64(max(cpus.Count(c.allowed), 1)), float64(c.inProcess)/float64(threads))
	if c.own.quota > 0 {
		perCPU = max(perCPU, float64(c.inCgroup)/c.own.quota)
	}
	return perCPU, c.inProcess > threads
}
