package detectors

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/clusterenv/sdk/internal/launcher/address"
	"github.com/clusterenv/sdk/internal/launcher/process"
)

const (
	batchIndexVar     = "AWS_BATCH_JOB_NODE_INDEX"
	batchNodesVar     = "AWS_BATCH_JOB_NUM_NODES"
	batchMainIndexVar = "AWS_BATCH_JOB_MAIN_NODE_INDEX"
	batchMainAddrVar  = "AWS_BATCH_JOB_MAIN_NODE_PRIVATE_IPV4_ADDRESS" // absent on the main node
	batchJobVar       = "AWS_BATCH_JOB_ID"                             // JOB#NODE
	batchAttemptVar   = "AWS_BATCH_JOB_ATTEMPT"
)

// awsBatchLauncher reads what AWS Batch gives each node of a multi-node parallel job.
func awsBatchLauncher() launcher {
	return launcher{name: "awsbatch", signature: []string{batchIndexVar, batchNodesVar}, detect: detectAWSBatch}
}

func detectAWSBatch(_ context.Context, d *detection) error {
	d.readWorld(batchIndexVar, batchNodesVar)
	index, main := d.Rank, d.index(batchMainIndexVar, d.WorldSize)
	// Only the main node's address is known, so it is rank 0 whatever its index.
	switch {
	case index == Unknown || main == Unknown:
		return nil
	case index == main:
		d.Rank = 0
	case index < main:
		d.Rank++
	}
	if main != 0 {
		d.source(batchIndexVar+", with the main node moved to the front", fieldRank)
	}
	d.onePerNode()

	if job, _, _ := strings.Cut(d.env.Get(batchJobVar), "#"); job != "" {
		d.JobID = d.Launcher + "-" + job + "-" + cmp.Or(d.env.Get(batchAttemptVar), "1")
		d.source(batchJobVar+" and "+batchAttemptVar, fieldJobID)
	}

	d.readCoordinator(batchMainAddrVar)
	switch {
	case d.CoordinatorAddr != "" || d.WorldSize == 1:
	case index != main:
		if !userNamesCoordinator(d.env) {
			d.text(batchMainAddrVar)
		}
	default:
		var addrs []net.Addr
		if d.env.source().Live() || !d.env.Offline() { // not in a replay of another host's variables
			addrs, _ = net.InterfaceAddrs()
		}
		d.CoordinatorAddr = ownEC2Addr(d.env.Hostname(), addrs)
		d.source("this node's private address", fieldCoordinator)
		if d.CoordinatorAddr == "" && !userNamesCoordinator(d.env) && !d.env.Offline() {
			d.failf("cannot tell which address of the main node the others were given: set %s to it on this node", process.CoordinatorVar)
		}
	}
	return nil
}

// ownEC2Addr returns the address in a name such as ip-10-0-0-5.ec2.internal if
// this host has it or its addresses are unknown, else its only routable IPv4
// address, else "".
func ownEC2Addr(hostname string, addrs []net.Addr) string {
	var routable []string
	for _, addr := range addrs {
		if ip, ok := addr.(*net.IPNet); ok && ip.IP.To4() != nil && ip.IP.IsGlobalUnicast() {
			routable = append(routable, ip.IP.String())
		}
	}
	named := strings.ReplaceAll(strings.TrimPrefix(address.FirstLabel(hostname), "ip-"), "-", ".")
	if _, err := netip.ParseAddr(named); err == nil && (routable == nil || slices.Contains(routable, named)) {
		return named
	}
	if len(routable) == 1 {
		return routable[0]
	}
	return ""
}
