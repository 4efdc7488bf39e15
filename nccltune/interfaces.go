package nccltune

import (
	"cmp"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/clusterenv/sdk/internal/sys/netif"
	"github.com/clusterenv/sdk/internal/sys/sysroot"
)

const (
	ifnameVar = "NCCL_SOCKET_IFNAME"
	familyVar = "NCCL_SOCKET_FAMILY"
	commIDVar = "NCCL_COMM_ID"

	loopback = "lo"
	noBus    = -1
)

// A nic is a network interface.
type nic struct {
	name    string
	index   int
	vendor  string
	bus     int            // on PCI, or noBus
	running bool           // and with an address, where that can be told
	addrs   []netip.Prefix // nil where they cannot be told
}

var (
	pciSlot     = regexp.MustCompile(`(?m)^PCI_SLOT_NAME=[0-9a-f]+:([0-9a-f]{2}):`)
	busFromName = regexp.MustCompile(`^enp([0-9]+)s`)
)

// readNICs lists the interfaces in the kernel's order. For this machine it asks
// the kernel, as NCCL does: sysfs has no addresses, and may be that of another
// network namespace.
func readNICs(root sysroot.Root) []nic {
	var nics []nic
	if root == "/" {
		nics = liveNICs()
	} else {
		nics = sysfsNICs(root)
	}
	for i := range nics {
		n := &nics[i]
		device := "/sys/class/net/" + n.name + "/device/"
		n.vendor, n.bus = root.Value(device+"vendor"), noBus
		if match := pciSlot.FindStringSubmatch(root.Read(device + "uevent")); match != nil {
			bus, _ := strconv.ParseInt(match[1], 16, 0)
			n.bus = int(bus)
		} else if match := busFromName.FindStringSubmatch(n.name); match != nil {
			n.bus, _ = strconv.Atoi(match[1])
		}
	}
	slices.SortStableFunc(nics, func(a, b nic) int { return cmp.Or(cmp.Compare(a.index, b.index), cmp.Compare(a.bus, b.bus)) })
	return nics
}

func liveNICs() []nic {
	var nics []nic
	live, _ := net.Interfaces()
	for _, i := range live {
		n := nic{name: i.Name, index: i.Index}
		addrs, _ := i.Addrs()
		for _, addr := range addrs {
			if prefix, err := netip.ParsePrefix(addr.String()); err == nil {
				n.addrs, n.running = append(n.addrs, prefix), i.Flags&net.FlagRunning != 0
			}
		}
		nics = append(nics, n)
	}
	return nics
}

func sysfsNICs(root sysroot.Root) []nic {
	var nics []nic
	for _, name := range root.List("/sys/class/net") {
		state := root.Value("/sys/class/net/" + name + "/operstate")
		index, err := strconv.Atoi(root.Value("/sys/class/net/" + name + "/ifindex"))
		if err != nil && name != loopback {
			index = 2 // loopback is always the first
		}
		nics = append(nics, nic{name: name, index: index, running: state == "" || state == "up" || state == "unknown"})
	}
	return nics
}

// An endpoint is an interface that NCCL may use, with the address that it would take.
type endpoint struct {
	name string
	addr netip.Prefix // zero if unknown
}

// endpoints returns every address that NCCL considers, in the order of
// getifaddrs: those of IPv4, then those of IPv6.
func (m *machine) endpoints() []endpoint {
	family := m.value(familyVar)
	var v4, v6 []endpoint
	for _, n := range m.nics {
		if n.running && n.addrs == nil {
			v4 = append(v4, endpoint{name: n.name})
		}
		for _, prefix := range n.addrs {
			switch addr := prefix.Addr(); {
			case !n.running:
			case addr.Is4() && family != "AF_INET6":
				v4 = append(v4, endpoint{n.name, prefix})
			case addr.Is6() && family != "AF_INET" && !addr.IsLoopback():
				v6 = append(v6, endpoint{n.name, prefix})
			}
		}
	}
	return append(v4, v6...)
}

// selectInterfaces returns the interfaces that NCCL_SOCKET_IFNAME=filter leaves,
// each with its first address.
func (m *machine) selectInterfaces(filter string) []endpoint {
	f := parseFilter(filter)
	var selected []endpoint
	for _, e := range m.endpoints() {
		if f.selects(e.name, anyPort) && !slices.Contains(interfaceNames(selected), e.name) {
			selected = append(selected, e)
		}
	}
	return selected
}

// socketInterfaces returns the interfaces of NCCL's TCP transport, as
// ncclFindInterfaces does.
func (m *machine) socketInterfaces() []endpoint {
	if filter := m.value(ifnameVar); len(filter) > 1 {
		return m.selectInterfaces(filter)
	}
	nearCommID, _ := m.commIDInterface()
	for _, found := range [][]endpoint{
		m.selectInterfaces("ib"), nearCommID, m.selectInterfaces("^docker,lo,virbr"),
		m.selectInterfaces("docker"), m.selectInterfaces(loopback), m.selectInterfaces("virbr"),
	} {
		if len(found) > 0 {
			return found
		}
	}
	return nil
}

// commIDInterface returns the interface, if any, in the subnet of NCCL_COMM_ID.
// Nothing is known if the variable holds no numeric address, or if the
// interfaces' addresses cannot be told.
func (m *machine) commIDInterface() (found []endpoint, known bool) {
	id, err := netip.ParseAddrPort(m.value(commIDVar))
	if err != nil {
		return nil, false
	}
	// Here NCCL takes even an interface that is down.
	for _, n := range m.nics {
		for _, prefix := range n.addrs {
			if known = true; prefix.Contains(id.Addr()) {
				return []endpoint{{n.name, prefix}}, true
			}
		}
	}
	return nil, known
}

func interfaceNames(endpoints []endpoint) []string {
	names := make([]string, len(endpoints))
	for i, e := range endpoints {
		names[i] = e.name
	}
	return names
}

const anyPort = -1

// A filter is a value of NCCL_SOCKET_IFNAME or NCCL_IB_HCA: [netif.Match]'s list,
// whose entries may end in ":port".
type filter struct {
	negated bool
	entries []filterEntry
}

type filterEntry struct {
	name  string // a prefix, unless exact
	exact bool
	port  int
}

func parseFilter(text string) filter {
	var f filter
	text, f.negated = strings.CutPrefix(text, "^")
	text, exact := strings.CutPrefix(text, "=")
	for entry := range strings.SplitSeq(text, ",") {
		e := filterEntry{exact: exact, port: anyPort}
		name, rest, _ := strings.Cut(entry, ":")
		if port, _, _ := strings.Cut(rest, ":"); port != "" {
			e.port, _ = strconv.Atoi(port)
		}
		if e.name = name; name != "" {
			f.entries = append(f.entries, e)
		}
	}
	return f
}

func (f filter) selects(name string, port int) bool {
	listed := len(f.entries) == 0 || slices.ContainsFunc(f.entries, func(e filterEntry) bool { return e.matches(name, port) })
	return listed != f.negated
}

func (e filterEntry) matches(name string, port int) bool {
	return (name == e.name || !e.exact && strings.HasPrefix(name, e.name)) && (port == e.port || port == anyPort || e.port == anyPort)
}

// isHostOnly reports whether other hosts cannot reach the interface called name.
func isHostOnly(name string) bool { return name == loopback || netif.IsBridge(name) }
