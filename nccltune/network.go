package nccltune

import (
	"cmp"
	"strings"
)

// A Network is what NCCL will use between hosts once a plan is in effect. It
// follows from NCCL's rules and the machine's files; NCCL itself is not asked.
// Later releases may add fields.
type Network struct {
	// Name is "Socket", "IB" (which covers RoCE) or a plugin's network, as in
	// NCCL's log. It is "plugin" for a plugin that this package does not know,
	// and empty if NCCL will find no network, or the machine was not seen.
	Name string `json:"name"`
	// Plugin is the file of the network plugin that NCCL will load, if any.
	Plugin string `json:"plugin"`
	// Devices carry the data: RDMA ports such as "mlx5_0:1", or interfaces.
	Devices []string `json:"devices"`
	// Interface carries NCCL's bootstrap. Address is its address, if known.
	Interface string `json:"interface"`
	Address   string `json:"address"`
}

// String describes n on one line. It leaves out the address, so hosts that are
// set up alike have the same text.
func (n Network) String() string {
	text := cmp.Or(n.Name, "none found")
	if len(n.Devices) > 0 {
		text += " on " + strings.Join(n.Devices, ", ")
	}
	if n.Plugin != "" {
		text += ", with " + n.Plugin
	}
	if n.Interface != "" {
		text += "; bootstrap on " + n.Interface
	}
	return text
}

// The networks that NCCL has without a plugin, and that of a plugin that is not known.
const (
	socketNetwork  = "Socket"
	ibNetwork      = "IB"
	unknownNetwork = "plugin"
)

// pickNetwork follows ncclNetInit: the plugin, then IB, then Socket, of which
// NCCL takes the first that has a device and that NCCL_NET allows.
func (m *machine) pickNetwork() Network {
	n := Network{Plugin: m.netPlugin(), Devices: []string{}}
	sockets := m.socketInterfaces()
	bootstrap := sockets
	if nearCommID, known := m.commIDInterface(); known {
		bootstrap = nearCommID
	}
	if len(bootstrap) > 0 {
		n.Interface = bootstrap[0].name
		if addr := bootstrap[0].addr; addr.IsValid() {
			n.Address = addr.Addr().String()
		}
	}

	wanted := m.value(netVar)
	allows := func(name string) bool { return wanted == "" || strings.EqualFold(wanted, name) }
	name, devices := m.pluginNetwork(n.Plugin)
	// A plugin's name for itself is certain only for Google's.
	forced := m.forcesPlugin() && (name == unknownNetwork || name == ofiNetwork)
	switch ports := portNames(m.verbsPorts()); {
	case len(devices) > 0 && allows(name), forced:
		n.Name, n.Devices = name, append(n.Devices, devices...)
	case len(ports) > 0 && allows(ibNetwork):
		n.Name, n.Devices = ibNetwork, ports
	case len(sockets) > 0 && allows(socketNetwork):
		n.Name, n.Devices = socketNetwork, interfaceNames(sockets)
	}
	return n
}

// pluginNetwork returns the network of the plugin in file, and its devices. One
// that is not known is taken to drive RDMA cards through verbs, as most do.
func (m *machine) pluginNetwork(file string) (name string, devices []string) {
	switch {
	case file == "":
		return "", nil
	case m.isOFI(file):
		for _, p := range where(onFabric(m.ports, efa), port.usable) {
			devices = append(devices, p.card)
		}
		return ofiNetwork, append(devices, m.slingshotCards()...)
	case !m.isVendors(file):
		return unknownNetwork, portNames(m.verbsPorts())
	case m.fabric.network == gibNetwork:
		return gibNetwork, portNames(m.verbsPorts())
	}
	return m.fabric.network, strings.FieldsFunc(m.fabric.facts[dataNICs], func(r rune) bool { return r == ',' })
}

// verbsPorts returns the ports that NCCL will drive through libibverbs.
func (m *machine) verbsPorts() []port {
	if m.disablesIB() || len(m.ports) == 0 || !m.hasVerbs() {
		return nil
	}
	return m.selectPorts(m.value(hcaVar))
}

func (m *machine) verbsLibrary() string {
	return cmp.Or(m.value("NCCL_IBVERBS_LIB"), "libibverbs.so.1")
}
func (m *machine) hasVerbs() bool     { return m.findLibrary(m.verbsLibrary(), m.value(libraryPath)) != "" }
func (m *machine) disablesIB() bool   { return m.integer("NCCL_IB_DISABLE", 0) != 0 }
func (m *machine) wantsSockets() bool { return strings.EqualFold(m.value(netVar), socketNetwork) }
