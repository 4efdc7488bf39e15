package cpu

import (
	"hash/fnv"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"syscall"

	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/sys/cpus"
	"github.com/clusterenv/sdk/internal/transport/shm"
)

// processID tells ranks that are goroutines of one process.
var processID = rand.Uint64()

// A locality is where a rank runs, as it tells the others.
type locality struct {
	placement
	kernel      uint64
	process     uint64
	descriptors int    // the most that it may have open
	allowed     []byte // a bitmap of CPUs
}

func hashOf(parts ...string) uint64 {
	h := fnv.New64a()
	for _, part := range parts {
		h.Write(wire.Encoder(nil).Text(part))
	}
	return h.Sum64()
}

func ownLocality(cfg Config) locality {
	kernel, domain := cpus.Kernel(), shm.Domain()
	host, _ := os.Hostname()
	var files syscall.Rlimit
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files)
	return locality{
		placement: placement{
			order:  uint32(orderOf(host, cfg.HostOrder)),
			node:   hashOf(strconv.Itoa(cfg.Node), kernel, domain),
			shares: domain != "" && !cfg.Settings.TCPOnly,
		},
		kernel:      hashOf(kernel),
		process:     processID,
		descriptors: int(min(files.Cur, math.MaxInt32)),
		allowed:     cpus.Allowed(),
	}
}

// orderOf returns the index of host in order, where either may leave out the
// domain. A host that is not listed comes last.
func orderOf(host string, order []string) int {
	if i := slices.Index(order, host); i >= 0 {
		return i
	}
	qualifies := func(long, short string) bool { return len(long) > len(short) && long[:len(short)+1] == short+"." }
	if i := slices.IndexFunc(order, func(name string) bool { return qualifies(name, host) || qualifies(host, name) }); i >= 0 {
		return i
	}
	return len(order)
}

func (l locality) encode() []byte {
	return wire.Encoder(nil).ID(l.node).Uint(uint64(l.order)).Bool(l.shares).ID(l.kernel).ID(l.process).Int(l.descriptors).Bytes(l.allowed)
}

func decodeLocality(record []byte) (locality, error) {
	d := wire.NewDecoder(record)
	l := locality{
		placement: placement{node: d.ID(), order: uint32(d.Uint()), shares: d.Bool()},
		kernel:    d.ID(), process: d.ID(), descriptors: int(d.Uint()), allowed: d.Bytes(),
	}
	return l, d.Err()
}

// A load says how oversubscribed a rank's processors are.
type load struct {
	ranksPerCPU float64
	inKernel    int  // ranks
	fewThreads  bool // more ranks are in this process than it has threads
}

// competitors counts the ranks that compete with own for processors.
type competitors struct {
	own                         locality
	allowed                     []byte
	inKernel, inNode, inProcess int
}

func (c *competitors) add(l locality) {
	if l.kernel != c.own.kernel {
		return
	}
	c.allowed, c.inKernel = cpus.Union(c.allowed, l.allowed), c.inKernel+1
	if l.node == c.own.node {
		c.inNode++
	}
	if l.process == c.own.process {
		c.inProcess++
	}
}

// load counts the ranks for each of their CPUs, of this process's threads, and of
// its control group's quota, which a node's ranks are taken to share. The quota
// is slow to read, so it is left out if the CPUs are too few anyway.
func (c *competitors) load(threads int, quota func() (cpus float64, group uint64)) load {
	perCPU := max(float64(c.inKernel)/float64(max(cpus.Count(c.allowed), 1)), float64(c.inProcess)/float64(threads))
	if perCPU <= 1 {
		if limit, _ := quota(); limit > 0 {
			perCPU = max(perCPU, float64(c.inNode)/limit)
		}
	}
	return load{perCPU, c.inKernel, c.inProcess > threads}
}
