package doctor

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/clusterenv/sdk/clusterenv"
	"github.com/clusterenv/sdk/detectors"
	"github.com/clusterenv/sdk/internal/cli/doctor/agent"
	"github.com/clusterenv/sdk/internal/control/socket"
	"github.com/clusterenv/sdk/internal/sys"
	"github.com/clusterenv/sdk/nccltune"
)

const (
	glooInterfaceVar = "GLOO_SOCKET_IFNAME"
	glooTransportVar = "GLOO_DEVICE_TRANSPORT"
	ncclInterfaceVar = "NCCL_SOCKET_IFNAME"
	ncclCommIDVar    = "NCCL_COMM_ID"
)

// glooTransports are those that PyTorch registers, in one build or another.
var glooTransports = []string{"TCP", "TCP_TLS", "UV", "IBVERBS"}

// A listener is an address at which a framework would wait for the other hosts.
type listener struct {
	Framework string // the title of its section
	Interface string
	Addr      netip.Addr
	// Severity and Remedy are for when the other hosts cannot reach it.
	Severity Severity
	Remedy   string
}

func spansHosts(info detectors.ClusterInfo) bool {
	return info.NumNodes > 1 && !agent.NamesLoopback(info.CoordinatorAddr)
}

// checkGloo follows PyTorch's rules for choosing Gloo's device.
func (f *facts) checkGloo(ctx context.Context, info detectors.ClusterInfo, env []string) {
	if transport := sys.Getenv(env, glooTransportVar); transport != "" && !slices.Contains(glooTransports, transport) {
		f.report(sectionGloo, newProblem(Error, "unset it, or make it one of "+strings.Join(glooTransports, ", "),
			"Gloo cannot start: it has no transport called %s=%q", glooTransportVar, transport))
	}
	names := sys.Getenv(env, glooInterfaceVar)
	if len(names) < 2 { // PyTorch ignores one character
		f.checkGlooHostname(ctx, info, env)
		return
	}
	f.Gloo = names
	const remedy = "give exact names of interfaces, with commas between them: Gloo knows no ^, = or prefix"
	for _, name := range strings.FieldsFunc(names, func(c rune) bool { return c == ',' }) {
		switch addr := firstAddr(name); {
		case !addr.IsValid():
			f.report(sectionGloo, newProblem(Error, remedy,
				"Gloo cannot start: %s=%s, but no interface called %q has an address", glooInterfaceVar, names, name))
			return
		case addr.IsLoopback() && spansHosts(info):
			f.report(sectionGloo, newProblem(Error, "name the interface that joins the hosts",
				"Gloo cannot connect the hosts: %s=%s selects loopback", glooInterfaceVar, names))
		case !strings.Contains(name, ":"): // an alias's own address is not known
			f.Listeners = append(f.Listeners, listener{sectionGloo, name, addr, Error, "set " + glooInterfaceVar + " to an interface that joins the hosts"})
		}
	}
}

// checkGlooHostname covers Gloo's default: the first address of the host's name
// that it can bind, or else loopback.
func (f *facts) checkGlooHostname(ctx context.Context, info detectors.ClusterInfo, env []string) {
	if !spansHosts(info) {
		return
	}
	severity, remedy := Error, "set "+glooInterfaceVar+" to the interface that joins the hosts"
	if sys.Getenv(clusterenv.Environ(info, env), glooInterfaceVar) != "" {
		severity, remedy = Warning, "start the job with `clusterenv exec` or `run`, which set "+glooInterfaceVar+", or set it yourself"
	}
	host, _ := os.Hostname()
	addrs, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	i := slices.IndexFunc(addrs, func(addr netip.Addr) bool { return socket.IsLocal(addr.Unmap()) })
	if i < 0 || addrs[i].Unmap().IsLoopback() {
		f.Gloo = "loopback"
		f.report(sectionGloo, newProblem(severity, remedy,
			"Gloo would listen on loopback: %s is not set, and the host's name does not lead to an address of its network", glooInterfaceVar))
		return
	}
	addr := addrs[i].Unmap()
	name := interfaceWith(addr, "/").Name
	f.Gloo = name + ", by the host's name"
	f.Listeners = append(f.Listeners, listener{sectionGloo, name, addr, severity, remedy})
}

// firstAddr returns an interface's first address in the order of getifaddrs,
// which has IPv4 first. An alias such as eth0:1 stands for its interface.
func firstAddr(name string) (first netip.Addr) {
	name, _, _ = strings.Cut(name, ":")
	iface, err := net.InterfaceByName(name)
	if err != nil {
		return first
	}
	addrs, _ := iface.Addrs()
	for _, a := range addrs {
		if prefix, err := netip.ParsePrefix(a.String()); err == nil && (!first.IsValid() || first.Is6() && prefix.Addr().Is4()) {
			first = prefix.Addr()
		}
	}
	return first
}

// checkNCCL makes errors of the settings with which NCCL cannot start. What is
// merely unwise is among the plan's warnings.
func (f *facts) checkNCCL(info detectors.ClusterInfo, network nccltune.Network, env []string) {
	if id := sys.Getenv(env, ncclCommIDVar); id != "" {
		if host, port, err := net.SplitHostPort(id); err != nil || host == "" || port == "" {
			f.report(sectionNCCL, newProblem(Error, "make it host:port, ipv4:port or [ipv6]:port, or unset it",
				"NCCL cannot start: %s=%q is no address", ncclCommIDVar, id))
		}
	}
	if network.Name != "" || network.Interface != "" {
		f.NCCL = network.String()
	}
	// Where the user has not chosen, the job may not use NCCL at all.
	chosen, severity := sys.Getenv(env, ncclInterfaceVar), Warning
	if len(chosen) > 1 { // NCCL ignores one character
		severity = Error
	}
	const remedy = "set " + ncclInterfaceVar + " to the interface that joins the hosts; `clusterenv tune` shows what NCCL picks"
	switch addr, _ := netip.ParseAddr(network.Address); {
	case severity == Error && network.Interface == "":
		f.NCCL = cmp.Or(f.NCCL, "no interface")
		f.report(sectionNCCL, newProblem(Error, remedy, "NCCL cannot start: %s=%s matches no running interface with an address", ncclInterfaceVar, chosen))
	case !spansHosts(info) || !addr.IsValid() || addr.IsLinkLocalUnicast():
	case !addr.IsLoopback():
		f.Listeners = append(f.Listeners, listener{sectionNCCL, network.Interface, addr, severity, remedy})
	case severity == Error:
		f.report(sectionNCCL, newProblem(Error, remedy, "NCCL cannot connect the hosts: %s=%s selects loopback", ncclInterfaceVar, chosen))
	}
}

// addUnreachableListeners takes, by host, the listeners that its predecessor could not reach.
func (r *Report) addUnreachableListeners(byHost [][]listener) {
	for host, listeners := range byHost {
		for _, l := range listeners {
			r.merge(r.Hosts[host].Ranks, Finding{Section: l.Framework, Problem: newProblem(l.Severity, l.Remedy,
				"%s would listen on %s, where the host before it in the ring cannot reach it", l.Framework, l.Interface)})
		}
	}
}

// diagnoseFamilies finds hosts on which Gloo would use IPv4 and others on which
// it would use IPv6, which it refuses to connect.
func (r *Report) diagnoseFamilies() {
	var byFamily [2][]int
	var last listener
	for _, h := range r.Hosts {
		if i := slices.IndexFunc(h.listeners, func(l listener) bool { return l.Framework == sectionGloo }); i >= 0 {
			if last = h.listeners[i]; last.Addr.Is4() {
				byFamily[0] = append(byFamily[0], h.Ranks...)
			} else {
				byFamily[1] = append(byFamily[1], h.Ranks...)
			}
		}
	}
	if v4, v6 := byFamily[0], byFamily[1]; v4 != nil && v6 != nil {
		odd := slices.MinFunc(byFamily[:], func(a, b []int) int { return len(a) - len(b) })
		r.add(Finding{Section: sectionGloo, Ranks: odd, located: true, Problem: newProblem(last.Severity, last.Remedy,
			"Gloo cannot connect the hosts: it would use IPv4 on %s, and IPv6 on %s", r.where(v4), r.where(v6))})
	}
}
