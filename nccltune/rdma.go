package nccltune

import (
	"cmp"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/clusterenv/sdk/internal/sys/sysroot"
)

const hcaVar = "NCCL_IB_HCA"

type fabric string

const (
	infiniBand fabric = "InfiniBand"
	roce       fabric = "Ethernet"
	efa        fabric = "EFA"
)

// A port is one port of an RDMA card. What sysfs does not say is taken to be well.
type port struct {
	card     string
	number   int
	fabric   fabric
	slot     string // the PCI address without its function, which the cards of one adapter share
	rate     int    // in Gb/s, or 1 if unknown
	active   bool
	disabled bool // it is switched off, or an Ethernet port with no cable
	openable bool // the card's device file is there
}

func (p port) String() string { return p.card + ":" + strconv.Itoa(p.number) }
func (p port) dir() string {
	return "/sys/class/infiniband/" + p.card + "/ports/" + strconv.Itoa(p.number)
}

func readPorts(root sysroot.Root) []port {
	var ports []port
	for _, card := range root.List("/sys/class/infiniband") {
		dir := "/sys/class/infiniband/" + card
		// EFA devices have many names, but one range of ids.
		isEFA := root.Value(dir+"/device/vendor") == vendorAmazon && strings.HasPrefix(root.Value(dir+"/device/device"), "0xefa")
		numbers := root.List(dir + "/ports")
		if len(numbers) == 0 {
			numbers = []string{"1"}
		}
		for _, number := range numbers {
			p := port{card: card, fabric: roce, slot: card, openable: hasDeviceFile(root, card)}
			p.number, _ = strconv.Atoi(number)
			if isEFA {
				p.fabric = efa
			} else if root.Value(p.dir()+"/link_layer") == string(infiniBand) {
				p.fabric = infiniBand
			}
			if slot, _, ok := strings.Cut(path.Base(root.Path(dir+"/device")), "."); ok {
				p.slot = slot
			}
			rate, _, _ := strings.Cut(root.Value(p.dir()+"/rate"), " ")
			p.rate, _ = strconv.Atoi(rate)
			p.rate = max(p.rate, 1)
			p.active = strings.HasSuffix(cmp.Or(root.Value(p.dir()+"/state"), "ACTIVE"), "ACTIVE")
			p.disabled = strings.HasSuffix(root.Value(p.dir()+"/phys_state"), "Disabled")
			ports = append(ports, p)
		}
	}
	// By length first, so that mlx5_2 comes before mlx5_10.
	slices.SortStableFunc(ports, func(a, b port) int { return cmp.Compare(len(a.card), len(b.card)) })
	return ports
}

// hasDeviceFile reports whether this process can reach card. A container's sysfs
// may show every card of the host, and its /dev only some.
func hasDeviceFile(root sysroot.Root, card string) bool {
	own := root.List("/sys/class/infiniband/" + card + "/device/infiniband_verbs")
	if len(own) == 0 {
		const class = "/sys/class/infiniband_verbs/"
		all := root.List(class)
		own = slices.DeleteFunc(slices.Clone(all), func(name string) bool { return root.Value(class+name+"/ibdev") != card })
		if len(all) == 0 { // nothing tells which file is whose
			own = root.List("/dev/infiniband")
		}
	}
	return slices.ContainsFunc(own, func(name string) bool {
		return strings.HasPrefix(name, "uverbs") && root.Exists("/dev/infiniband/"+name)
	})
}

// where returns the elements of list that keep accepts.
func where[T any](list []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(list), func(v T) bool { return !keep(v) })
}

func onFabric(ports []port, kind fabric) []port {
	return where(ports, func(p port) bool { return p.fabric == kind })
}

func (m *machine) hasRDMA(kind fabric) bool { return len(onFabric(m.ports, kind)) > 0 }

func (p port) usable() bool { return p.active && p.openable }

// selectPorts returns the ports that NCCL_IB_HCA=filter leaves NCCL's own RDMA
// transport, which cannot drive EFA.
func (m *machine) selectPorts(filter string) []port {
	f := parseFilter(filter)
	return where(m.ports, func(p port) bool { return p.usable() && p.fabric != efa && f.selects(p.card, p.number) })
}

func totalRate(ports []port) int {
	total := 0
	for _, p := range ports {
		total += p.rate
	}
	return total
}

// fastest returns the ports of the highest rate.
func fastest(ports []port) []port {
	top := 0
	for _, p := range ports {
		top = max(top, p.rate)
	}
	return where(ports, func(p port) bool { return p.rate == top })
}

func portNames(ports []port) []string {
	names := make([]string, len(ports))
	for i, p := range ports {
		names[i] = p.String()
	}
	return names
}

// exactly returns the value of NCCL_IB_HCA that selects ports, or "" for none.
func exactly(ports []port) string {
	if len(ports) == 0 {
		return ""
	}
	return "=" + strings.Join(portNames(ports), ",")
}
