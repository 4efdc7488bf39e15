package nccltune

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/clusterenv/sdk/internal/sys/netif"
	"github.com/clusterenv/sdk/nccltune/internal/variables"
	"github.com/clusterenv/sdk/nccltune/internal/vocabulary"
)

// NCCL's limits, from its net_socket.cc.
const (
	maxSocketThreads = 16
	maxSockets       = 64
)

// lowLockedMemory lies above the usual defaults (64 KiB, 8 MiB and 64 MiB),
// which a few RDMA connections exhaust.
const lowLockedMemory = 1 << 30

// check warns of what is wrong with the values that NCCL will see.
func (m *machine) check(plan Plan, chosen map[string]choice) {
	for _, name := range slices.Sorted(maps.Keys(chosen)) {
		// A vendor knows the names that its own plugin reads.
		if !slices.ContainsFunc(plan.Settings, func(s Setting) bool { return s.Name == name && !isUsers(s.Source) }) {
			m.checkName(name, chosen[name])
		}
		m.checkInteger(name, chosen[name])
		m.checkWord(name, chosen[name])
	}
	m.checkInterfaces(chosen["NCCL_SOCKET_IFNAME"])
	m.checkSockets(chosen)
	m.checkFiles(chosen)
	m.checkHostID(chosen["NCCL_HOSTID"])
	m.checkShadowing(plan, chosen)
	m.checkAzureTopology(chosen)
	if len(m.rdma) > 0 && !wantsSockets(chosen) {
		m.checkRDMA(chosen)
	}
}

func (m *machine) checkName(name string, c choice) {
	if !strings.HasPrefix(strings.ToUpper(name), "NCCL_") || variables.Known(name) {
		return
	}
	if meant, ok := variables.Suggest(name); ok {
		m.warnf("NCCL does not read %s, set in %s; did you mean %s?", name, c.origin, meant)
	} else {
		m.warnf("%s, set in %s, is not a known NCCL variable; remove it unless a plugin, a framework or a newer NCCL reads it",
			name, c.origin)
	}
}

var sizeWithUnit = regexp.MustCompile(`(?i)^\s*([0-9]+(?:\.[0-9]+)?)\s*([kmg])i?b?\s*$`)

func (m *machine) checkInteger(name string, c choice) {
	if !variables.IsInteger(name) || c.value == "" {
		return
	}
	n, ignored, ok := variables.ParseInt(c.value)
	decimal, notDecimal := strconv.ParseInt(strings.TrimSpace(c.value), 10, 64)
	remedy := "write a plain integer, or 1 or 0 for a switch"
	switch size := sizeWithUnit.FindStringSubmatch(c.value); {
	case !ok:
		m.warnf("NCCL cannot read %s=%s, set in %s, and takes its default or 0; %s", name, c.value, c.origin, remedy)
		return
	case size != nil:
		count, _ := strconv.ParseFloat(size[1], 64)
		unit := 1 + strings.Index("kmg", strings.ToLower(size[2]))
		remedy = fmt.Sprintf("it knows no units, so write %.0f", math.Ldexp(count, 10*unit))
	case notDecimal == nil && decimal != n:
		remedy = fmt.Sprintf("a leading 0 means octal, so write %d", decimal)
	case strings.TrimSpace(ignored) == "":
		return
	}
	m.warnf("NCCL reads %s=%s, set in %s, as %d; %s", name, c.value, c.origin, n, remedy)
}

var debugLevels = []string{"NONE", "VERSION", "WARN", "ATTN", "INFO", "ABORT", "TRACE"}

func (m *machine) checkWord(name string, c choice) {
	switch {
	case c.value == "" || variables.IsInteger(name) || !variables.Known(name):
	case c.value != strings.TrimSpace(c.value):
		m.warnf("%s=%q, set in %s, has space around it, which NCCL may keep; remove it", name, c.value, c.origin)
	case (name == "NCCL_SOCKET_IFNAME" || name == "NCCL_IB_HCA") && strings.Contains(c.value, " "):
		m.warnf("%s=%q, set in %s, has a space, which NCCL takes as part of a name; use commas alone", name, c.value, c.origin)
	case name == "NCCL_DEBUG":
		if err := vocabulary.Check("level", c.value, debugLevels...); err != nil {
			m.warnf("NCCL_DEBUG, set in %s: %v", c.origin, err)
		}
	}
}

func (m *machine) checkInterfaces(filter choice) {
	if filter.value == "" {
		return
	}
	setting := fmt.Sprintf("NCCL_SOCKET_IFNAME=%s, set in %s,", filter.value, filter.origin)
	switch selected := m.selectNICs(filter.value); {
	case len(filter.value) == 1:
		m.warnf("NCCL ignores %s as too short; write a longer prefix", setting)
	case len(m.nics) > 0 && len(selected) == 0:
		m.warnf("%s matches no running interface, so NCCL cannot start; unset it, or choose from: %s",
			setting, strings.Join(m.nicNames(), ", "))
	case m.info.NumNodes > 1 && slices.Equal(selected, []string{"lo"}):
		m.warnf("%s leaves only loopback, which the job's other nodes cannot reach; unset it", setting)
	}
}

func (m *machine) checkSockets(chosen map[string]choice) {
	threads, _, _ := variables.ParseInt(chosen["NCCL_SOCKET_NTHREADS"].value)
	sockets, _, _ := variables.ParseInt(chosen["NCCL_NSOCKS_PERTHREAD"].value)
	if threads > maxSocketThreads {
		m.warnf("NCCL_SOCKET_NTHREADS=%d is over NCCL's limit, and it will use %d; lower it", threads, maxSocketThreads)
	}
	if threads > 0 && sockets > maxSockets/threads {
		m.warnf("NCCL_SOCKET_NTHREADS=%d times NCCL_NSOCKS_PERTHREAD=%d is over NCCL's limit of %d sockets, and it will use fewer; lower one",
			threads, sockets, maxSockets)
	}
}

func (m *machine) checkFiles(chosen map[string]choice) {
	for _, name := range []string{
		"NCCL_CONF_FILE", "NCCL_GRAPH_FILE", "NCCL_NET_PLUGIN", "NCCL_TOPO_FILE", "NCCL_TUNER_CONFIG_PATH", "NCCL_TUNER_PLUGIN",
	} {
		c := chosen[name]
		for file := range strings.SplitSeq(c.value, ",") {
			if root, where := m.userFile(file); path.IsAbs(file) && !root.Exists(where) {
				m.warnf("%s, set in %s, names %s, which does not exist; correct it or unset it", name, c.origin, file)
			}
		}
	}
}

// checkHostID warns of an identity in a file that the job's nodes may share.
func (m *machine) checkHostID(id choice) {
	shared := isUsers(id.origin) || path.Base(id.origin) == userConf
	if shared && m.info.NumNodes > 1 {
		m.warnf("NCCL_HOSTID is set in %s, and NCCL takes all nodes that read it there for one host; remove it", id.origin)
	}
}

// checkShadowing warns if the user's library path, which comes first, hides a
// network plugin in the directories that the plan adds.
func (m *machine) checkShadowing(plan Plan, chosen map[string]choice) {
	if !plan.NeedsNewProcess || chosen["NCCL_NET_PLUGIN"].value != "" {
		return
	}
	plugins := m.existing(inDirs(splitPath(chosen[libraryPath].value), defaultPlugin)...)
	theirs := func(file string) bool { return hasDir(splitPath(m.env[libraryPath]), path.Dir(file)) }
	if n := len(plugins); n > 1 && theirs(plugins[0]) && !theirs(plugins[n-1]) {
		m.warnf("NCCL will load %s, not %s; reorder %s if that is not what you want", plugins[0], plugins[n-1], libraryPath)
	}
}

// wantsSockets reports whether the user has turned RDMA off.
func wantsSockets(chosen map[string]choice) bool {
	return strings.EqualFold(chosen["NCCL_NET"].value, "Socket")
}

// checkRDMA warns of what would keep NCCL from using the machine's RDMA cards.
func (m *machine) checkRDMA(chosen map[string]choice) {
	const fallsBack = "so NCCL falls back to TCP without a word"
	card, search := m.rdma[0].name, chosen[libraryPath].value
	disabled, _, _ := variables.ParseInt(chosen["NCCL_IB_DISABLE"].value)
	switch verbs := cmp.Or(chosen["NCCL_IBVERBS_LIB"].value, "libibverbs.so.1"); {
	case m.hasRDMA(efa):
		if !m.findsPlugin(chosen["NCCL_NET_PLUGIN"].value, search) {
			m.warnf("there is an EFA device but no network plugin for it, %s; install aws-ofi-nccl, or mend NCCL_NET_PLUGIN", fallsBack)
		}
	case disabled != 0:
		return
	case m.findLibrary(verbs, search) == nil:
		m.warnf("there is an RDMA card (%s) but no %s, %s; install rdma-core", card, verbs, fallsBack)
	}

	if !slices.ContainsFunc(m.List("/dev/infiniband"), func(name string) bool { return strings.HasPrefix(name, "uverbs") }) {
		m.warnf("there is an RDMA card (%s) but no /dev/infiniband/uverbs*, %s; load ib_uverbs, or pass /dev/infiniband to the container",
			card, fallsBack)
	}
	if !slices.ContainsFunc(m.rdma, func(d rdmaDevice) bool { return !d.down }) {
		m.warnf("no RDMA port is active, %s; check the cables and the subnet manager", fallsBack)
	}
	// EFA goes through libfabric, which does not read NCCL_IB_HCA.
	if cards := chosen["NCCL_IB_HCA"]; cards.value != "" && !m.hasRDMA(efa) {
		filter := cardDetails.ReplaceAllString(cards.value, "")
		if !slices.ContainsFunc(m.rdma, func(d rdmaDevice) bool { return netif.Match(filter, d.name) }) {
			m.warnf("NCCL_IB_HCA=%s, set in %s, matches no card, %s; name one such as %s", cards.value, cards.origin, fallsBack, card)
		}
	}
	if limit := m.lockedMemory(); limit < lowLockedMemory {
		m.warnf("the locked-memory limit is %d KiB, too low for RDMA without CAP_IPC_LOCK; use `ulimit -l unlimited`, or Docker's --ulimit memlock=-1",
			limit>>10)
	}
}

// cardDetails matches the port, and what follows it, in an entry of NCCL_IB_HCA.
var cardDetails = regexp.MustCompile(`:[^,]*`)

// findsPlugin reports whether NCCL finds a library for NCCL_NET_PLUGIN=names.
func (m *machine) findsPlugin(names, searchPath string) bool {
	for name := range strings.SplitSeq(cmp.Or(names, defaultPlugin), ",") {
		if m.findLibrary(name, searchPath) != nil || m.findLibrary("libnccl-net-"+name+".so", searchPath) != nil {
			return true
		}
	}
	return false
}

func lockedMemoryLimit() uint64 {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit); err != nil {
		return math.MaxUint64
	}
	return limit.Cur
}
