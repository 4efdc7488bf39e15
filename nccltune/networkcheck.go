package nccltune

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// lowLockedMemory lies above the usual defaults (64 KiB, 8 MiB and 64 MiB),
// which a few RDMA connections exhaust.
const lowLockedMemory = 1 << 30

const fallsBack = "so NCCL falls back to TCP without a word"

// checkNetwork warns if what NCCL will pick cannot work, or wastes the machine.
func (m *machine) checkNetwork(n Network) {
	if m.unseen() {
		return
	}
	m.checkInterfaces(n)
	m.checkAzureTopology()
	if m.forcesPlugin() && n.Name == "" && n.Plugin == "" {
		m.warnf("%s names a network that no plugin here provides, so NCCL cannot start; unset it, or install the plugin", m.describe(netVar))
	} else if m.value(netVar) != "" && !m.wantsSockets() && n.Name == "" {
		m.warnf("%s names a network that has no device here, so NCCL cannot start; unset it", m.describe(netVar))
	}
	if m.onOneNode() {
		return
	}
	if m.hasGPU("GB200", "GB300") && !m.hasIMEXChannel() && m.integer("NCCL_MNNVL_ENABLE", 1) != 0 {
		m.warnf("there is no IMEX channel in %s, so NCCL cannot start on several nodes of one NVLink domain; "+
			"give the job a channel, or set NCCL_MNNVL_ENABLE=0 to do without NVLink between nodes", imexDir)
	}
	m.checkPlugin(n)
	m.checkGoogleStack(n)
	switch usesFabric := m.hasRDMA(efa) || len(m.slingshotCards()) > 0; {
	case m.wantsSockets() || m.disablesIB() && !usesFabric:
		m.checkIdleFabric(n)
	case usesFabric:
		m.checkOFI(n)
	case len(m.ports) > 0:
		m.checkVerbs()
	}
}

// describe returns a variable with its value and its origin, to begin a sentence.
func (m *machine) describe(name string) string {
	return fmt.Sprintf("%s=%.200s, set in %s,", name, m.value(name), m.chosen[name].origin)
}

func (m *machine) checkInterfaces(n Network) {
	filtered := len(m.value(ifnameVar)) > 1
	all := interfaceNames(m.selectInterfaces(""))
	reachable := strings.Join(where(all, func(name string) bool { return !isHostOnly(name) }), ", ")
	remedy := "set " + ifnameVar + " to one of: " + reachable
	if reachable == "" {
		remedy = "give this host, or its container, a network that they share"
	}
	used := []string{n.Interface}
	if n.Name == socketNetwork { // which sends data over each of them
		used = append(used, n.Devices...)
	}
	hostOnly := slices.IndexFunc(used, isHostOnly)

	switch _, byCommID := m.commIDInterface(); {
	case len(m.nics) == 0:
	case byCommID && n.Interface == "":
		m.warnf("%s is in the subnet of no interface, so NCCL cannot start; unset it", m.describe(commIDVar))
	case n.Interface == "" && strings.HasPrefix(m.value(familyVar), "AF_INET") && !m.chosen[familyVar].warned:
		m.warnf("%s leaves NCCL no interface with such an address, so it cannot start; unset it, or check %s", m.describe(familyVar), ifnameVar)
	case n.Interface == "" && filtered && !m.chosen[ifnameVar].warned:
		m.warnf("%s matches no running interface, so NCCL cannot start; unset it, or choose from: %s",
			m.describe(ifnameVar), strings.Join(slices.Sorted(slices.Values(all)), ", "))
	case hostOnly < 0 || m.onOneNode():
	case filtered:
		m.warnf("%s lets NCCL take %s, which other nodes cannot reach; %s", m.describe(ifnameVar), describeInterface(used[hostOnly]), remedy)
	case m.mayHaveOtherNodes():
		m.warnf("NCCL will take %s, which other nodes cannot reach; %s", describeInterface(used[hostOnly]), remedy)
	}
}

func describeInterface(name string) string {
	if name == loopback {
		return "loopback"
	}
	return "the container bridge " + name
}

// checkIdleFabric warns if a setting has turned off a fabric that would work.
func (m *machine) checkIdleFabric(n Network) {
	_, idle := m.pluginNetwork(n.Plugin)
	if len(idle) == 0 && m.hasVerbs() {
		idle = portNames(m.selectPorts(""))
	}
	cause := "NCCL_IB_DISABLE"
	if m.wantsSockets() {
		cause = netVar
	}
	if len(idle) > 0 && (n.Name == socketNetwork || n.Name == "") {
		m.warnf("%s makes NCCL use TCP and leaves %s idle; unset it, unless that is what you want", m.describe(cause), strings.Join(idle, ", "))
	}
}

// checkOFI warns of what would keep NCCL from using EFA or Slingshot.
func (m *machine) checkOFI(n Network) {
	device := "a Slingshot card"
	if m.hasRDMA(efa) {
		device = "an EFA device"
		defer m.checkCards(onFabric(m.ports, efa))
	}
	remedy := "install aws-ofi-nccl, and put its directory first in " + libraryPath
	if own := m.fabric.facts[pluginFile]; own != "" {
		remedy = "set " + pluginVar + "=" + own
	}
	switch named := m.chosen[pluginVar]; {
	case m.isOFI(n.Plugin) || m.fabric.idle != "":
	case named.by != nobody && named.by != vendor:
		m.warnf("there is %s but %s names no network plugin for it, %s; unset it, or %s", device, m.describe(pluginVar), fallsBack, remedy)
	case n.Plugin != "":
		m.warnf("there is %s but NCCL will load %s, which is not the OFI plugin, %s; %s", device, n.Plugin, fallsBack, remedy)
	default:
		m.warnf("there is %s but no network plugin for it, %s; %s", device, fallsBack, remedy)
	}
}

// checkVerbs warns of what would keep NCCL from using InfiniBand or RoCE well.
func (m *machine) checkVerbs() {
	if !m.hasVerbs() {
		m.warnf("there is an RDMA card (%s) but no %s, %s; install rdma-core", m.ports[0].card, m.verbsLibrary(), fallsBack)
	}
	usable, used := m.selectPorts(""), m.selectPorts(m.value(hcaVar))
	if m.checkCards(m.ports); len(usable) == 0 {
		return
	}
	if len(used) == 0 {
		m.warnf("%s matches no active port, %s; choose from: %s", m.describe(hcaVar), fallsBack, strings.Join(portNames(usable), ", "))
		return
	}
	ib, ethernet := onFabric(used, infiniBand), onFabric(used, roce)
	if len(ib) > 0 && len(ethernet) > 0 {
		m.warnf("NCCL will take both InfiniBand and Ethernet ports, and fails where one meets the other; set %s=%s or %s=%s",
			hcaVar, exactly(ib), hcaVar, exactly(ethernet))
	}
	if dead := m.deadPorts(used); len(dead) > 0 {
		m.warnf("NCCL will run without %s, whose link is down, on %s; check the cables and the subnet manager, or leave this host out",
			strings.Join(portNames(dead), ", "), strings.Join(portNames(used), ", "))
	}
}

// deadPorts returns the inactive ports that seem meant for the job. The second
// port of an adapter, and an Ethernet port beside InfiniBand, often have no cable.
func (m *machine) deadPorts(used []port) []port {
	f := parseFilter(m.value(hcaVar))
	ownChoice := m.chosen[hcaVar].by == vendor && m.fabric.facts[machineType] == "" // made from the active ports
	if ownChoice {
		f = filter{}
	}
	return where(m.ports, func(p port) bool {
		if p.active || !p.openable || !f.selects(p.card, p.number) {
			return false
		}
		adapterWorks := slices.ContainsFunc(m.ports, func(q port) bool { return q.active && q.slot == p.slot && q.fabric == p.fabric })
		named := !f.negated && slices.ContainsFunc(f.entries, func(e filterEntry) bool {
			return e.name == p.card && (e.port == p.number || !slices.ContainsFunc(used, func(q port) bool { return q.card == p.card }))
		})
		return named || !adapterWorks && !p.disabled && (p.fabric == infiniBand || p.fabric == used[0].fabric)
	})
}

// checkCards warns of what any use of ports needs.
func (m *machine) checkCards(ports []port) {
	switch openable := where(ports, func(p port) bool { return p.openable }); {
	case len(openable) == 0:
		m.warnf("there is an RDMA card (%s) but no /dev/infiniband/uverbs*, %s; load ib_uverbs, or pass /dev/infiniband to the container",
			ports[0].card, fallsBack)
	case !slices.ContainsFunc(openable, port.usable):
		m.warnf("no RDMA port is active, %s; check the cables and the subnet manager", fallsBack)
	}
	if limit := m.lockedMemory(); limit < lowLockedMemory {
		m.warnf("the locked-memory limit is %d KiB, too low for RDMA without CAP_IPC_LOCK; use `ulimit -l unlimited`, or Docker's --ulimit memlock=-1",
			limit>>10)
	}
}

// checkGoogleStack warns of a GPU network whose plugin is not installed.
func (m *machine) checkGoogleStack(n Network) {
	if m.provider != "gcp" || m.fabric.facts[pluginFile] != "" || m.wantsSockets() {
		return
	}
	name, _ := m.gibType()
	_, data := m.googleNICs()
	switch {
	case m.fabric.network != "":
		m.warnf("%s has no %s, so NCCL runs without Google's plugin; install it again", m.fabric.facts[pluginDir], defaultPlugin)
	case name != "" && len(m.ports) > 0:
		m.warnf("this is an %s with no gIB, so NCCL runs without Google's plugin and settings; install it in %s, or mount the host's", name, gibDir)
	case m.hasGPU("H100") && len(data) >= tcpxNICs:
		m.warnf("there are %d data NICs but neither TCPX nor TCPXO, so NCCL uses %s; install Google's plugin, or mount the host's",
			len(data), cmp.Or(n.Plugin, "plain TCP"))
	}
}

func lockedMemoryLimit() uint64 {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit); err != nil {
		return math.MaxUint64
	}
	return limit.Cur
}
