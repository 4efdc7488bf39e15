package clusterenv

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/clusterenv/sdk/internal/launcher/address"
	"github.com/clusterenv/sdk/internal/launcher/hostlist"
	"github.com/clusterenv/sdk/internal/settings"
	"github.com/clusterenv/sdk/internal/sys/netif"
)

// lookupTimeout bounds the name lookups that choose among interfaces.
const lookupTimeout = 2 * time.Second

// bypassProxy keeps JAX's gRPC from asking a proxy for the coordinator. Other
// programs do not read the variable that this sets, and so keep the proxy.
func (e *exports) bypassProxy() {
	if cmp.Or(e.get("grpc_proxy"), e.get("https_proxy"), e.get("http_proxy")) == "" {
		return
	}
	// gRPC reads no_proxy only in the absence of its own variable.
	hosts := strings.FieldsFunc(cmp.Or(e.get("no_grpc_proxy"), e.get("no_proxy")), func(r rune) bool { return r == ',' || r == ' ' })
	if !slices.Contains(hosts, e.info.CoordinatorAddr) {
		e.vars["no_grpc_proxy"] = strings.Join(append(hosts, e.info.CoordinatorAddr), ",")
	}
}

// addInterface tells Gloo and TensorPipe which interface leads to the other
// nodes. Left alone they offer the address of the host's name, which may be
// 127.0.1.1 or on a network that does not join the hosts.
func (e *exports) addInterface() {
	names := []string{"GLOO_SOCKET_IFNAME", "TP_SOCKET_IFNAME"}
	if e.info.NumNodes <= 1 || e.info.CoordinatorAddr == "" || address.IsLocalOnly(e.info.CoordinatorAddr) && e.info.NodeRank != 0 || e.setByUser(names[0]) {
		return
	}
	filter := strings.ReplaceAll(e.get(settings.InterfacesVar), " ", "")
	if iface := interfaceToward(filter, e.peers()); iface != "" {
		for _, name := range names {
			e.setDefault(name, iface)
		}
	}
}

// peers returns the coordinator and, for rank 0's node, whose own name may mean
// loopback there, another node of the job if one is known.
func (e *exports) peers() []string {
	peers := []string{e.info.CoordinatorAddr}
	if e.info.NodeRank != 0 {
		return peers
	}
	if len(e.info.NodeAddrs) > 1 {
		return append(peers, e.info.NodeAddrs[1]...)
	}
	if nodes, err := hostlist.Parse(e.get("SLURM_STEP_NODELIST")); err == nil && nodes.Len() > 1 {
		return append(peers, nodes.At(nodes.Len()-1), nodes.At(0))
	}
	return peers
}

// lastInterface spares a launcher the lookups for all but the first of its ranks.
var lastInterface struct {
	sync.Mutex
	question, answer string
	expires          time.Time
}

func interfaceToward(filter string, peers []string) string {
	last := &lastInterface
	last.Lock()
	defer last.Unlock()
	if question := filter + " " + strings.Join(peers, " "); question != last.question || time.Now().After(last.expires) {
		ctx, cancel := context.WithTimeout(context.Background(), lookupTimeout)
		defer cancel()
		last.question, last.answer = question, netif.Toward(ctx, filter, peers...)
		last.expires = time.Now().Add(time.Minute)
	}
	return last.answer
}
