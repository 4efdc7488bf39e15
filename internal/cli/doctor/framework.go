package doctor

import (
	"context"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/clusterenv/sdk/clusterenv"
	"github.com/clusterenv/sdk/detectors"
	"github.com/clusterenv/sdk/internal/cli/doctor/network"
	"github.com/clusterenv/sdk/internal/control/socket"
	"github.com/clusterenv/sdk/internal/launcher/address"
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
	return info.NumNodes > 1 && !address.NamesLoopback(info.CoordinatorAddr)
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
func (f *facts) checkNCCL(info detectors.ClusterInfo, picked nccltune.Network, env []string) {
	if id := sys.Getenv(env, ncclCommIDVar); id != "" {
		if host, port, err := net.SplitHostPort(id); err != nil || host == "" || port == "" {
			f.report(sectionNCCL, newProblem(Error, "make it host:port, ipv4:port or [ipv6]:port, or unset it",
				"NCCL cannot start: %s=%q is no address", ncclCommIDVar, id))
		}
	}
	if seen, _ := os.ReadDir("/sys/class/net"); picked.Devices == nil || len(seen) == 0 {
		return // there is no plan, or it could not see the interfaces
	}
	f.NCCL = picked.String()
	// Where the user has not chosen, the job may not use NCCL at all.
	chosen, severity := sys.Getenv(env, ncclInterfaceVar), Warning
	if len(chosen) > 1 { // NCCL ignores one character
		severity = Error
	}
	const remedy = "set " + ncclInterfaceVar + " to the interface that joins the hosts"
	switch addr, _ := netip.ParseAddr(picked.Address); {
	case picked.Interface == "":
		f.report(sectionNCCL, newProblem(Error, "`clusterenv tune` says which setting is at fault",
			"NCCL cannot start: %s, NCCL_SOCKET_FAMILY and %s leave it no running interface", ncclInterfaceVar, ncclCommIDVar))
	case picked.Name == "":
		f.report(sectionNCCL, newProblem(Error, "unset it, or install that network's plugin and drivers",
			"NCCL cannot start: NCCL_NET names a network that it will not find"))
	case !spansHosts(info) || !addr.IsValid() || addr.IsLinkLocalUnicast():
	case !addr.IsLoopback():
		f.Listeners = append(f.Listeners, listener{sectionNCCL, picked.Interface, addr, severity, remedy})
	case severity == Error:
		f.report(sectionNCCL, newProblem(Error, remedy, "NCCL cannot connect the hosts: %s=%s selects loopback", ncclInterfaceVar, chosen))
	}
}

// listenerOf returns the first address at which a framework would listen on h.
func (h Host) listenerOf(framework string) (listener, bool) {
	if i := slices.IndexFunc(h.listeners, func(l listener) bool { return l.Framework == framework }); i >= 0 {
		return h.listeners[i], true
	}
	return listener{}, false
}

// addListenerFaults adds the result of trying the paths to listeners such as l.
func (r *Report) addListenerFaults(l listener, result network.Result) {
	what := map[network.State]string{
		network.Unreachable: "no connection can be made", network.Stalls: "hardly any data passes",
		network.DropsLarge: "large packets are dropped (suspect the MTU)",
	}
	if result.Everywhere != network.Good {
		r.find(l.Framework, r.ranks, newProblem(l.Severity, l.Remedy,
			"%s would use %s, on which %s between any two hosts", l.Framework, l.Interface, what[result.Everywhere]))
	}
	for _, fault := range result.Faults {
		var ranks []int
		for _, host := range fault.Hosts {
			ranks = append(ranks, r.Hosts[host].Ranks...)
		}
		own, _ := r.Hosts[fault.Hosts[0]].listenerOf(l.Framework)
		r.add(Finding{Section: l.Framework, Ranks: ranks, blames: len(r.Hosts) >= fewestForMajority, Problem: newProblem(l.Severity,
			"repair that link, or "+l.Remedy, "%s would use %s, on which %s", l.Framework, own.Interface, what[fault.State])})
	}
}

// diagnoseFamilies finds hosts on which Gloo would use IPv4 and others on which
// it would use IPv6, which it refuses to connect.
func (r *Report) diagnoseFamilies() {
	var byFamily [2][]int
	var last listener
	for _, h := range r.Hosts {
		if l, ok := h.listenerOf(sectionGloo); ok && l.Addr.Is4() {
			last, byFamily[0] = l, append(byFamily[0], h.Ranks...)
		} else if ok {
			last, byFamily[1] = l, append(byFamily[1], h.Ranks...)
		}
	}
	if v4, v6 := byFamily[0], byFamily[1]; v4 != nil && v6 != nil {
		odd := slices.MinFunc(byFamily[:], func(a, b []int) int { return len(a) - len(b) })
		r.add(Finding{Section: sectionGloo, Ranks: odd, located: true, Problem: newProblem(last.Severity, last.Remedy,
			"Gloo cannot connect the hosts: it would use IPv4 on %s, and IPv6 on %s", r.where(v4), r.where(v6))})
	}
}
