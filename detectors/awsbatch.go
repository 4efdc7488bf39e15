package detectors

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"slices"
	"strings"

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
	return launcher{name: "awsbatch", marks: []string{batchIndexVar, batchNodesVar}, detect: detectAWSBatch}
}

func detectAWSBatch(_ context.Context, c *claim) error {
	c.readWorld(batchIndexVar, batchNodesVar)
	index, main := c.Rank, c.index(batchMainIndexVar, c.WorldSize)
	// Only the main node's address is known, so it is rank 0 whatever its index.
	switch {
	case index == Unknown || main == Unknown:
		return nil
	case index == main:
		c.Rank = 0
	case index < main:
		c.Rank++
	}
	if main != 0 {
		c.source(batchIndexVar+", with the main node moved to the front", fieldRank)
	}
	c.onePerNode()

	if job, _, _ := strings.Cut(c.env.Get(batchJobVar), "#"); job != "" {
		c.JobID = c.Launcher + "-" + job + "-" + cmp.Or(c.env.Get(batchAttemptVar), "1")
		c.source(batchJobVar+" and "+batchAttemptVar, fieldJobID)
	}

	c.readCoordinator(batchMainAddrVar)
	switch {
	case c.CoordinatorAddr != "" || c.WorldSize == 1:
	case index != main:
		if !c.userNamesCoordinator() {
			c.text(batchMainAddrVar)
		}
	default:
		var addrs []net.Addr
		if c.env.source().Live() || !c.env.Offline() { // not in a replay of another host's variables
			addrs, _ = net.InterfaceAddrs()
		}
		c.CoordinatorAddr = ownEC2Addr(c.env.Hostname(), addrs)
		c.source("this node's private address", fieldCoordinator)
		if c.CoordinatorAddr == "" && !c.userNamesCoordinator() && !c.env.Offline() {
			c.failf("cannot tell which address of the main node the others were given: set %s to it on this node", process.CoordinatorVar)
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
	named := strings.ReplaceAll(strings.TrimPrefix(firstLabel(hostname), "ip-"), "-", ".")
	if _, err := netip.ParseAddr(named); err == nil && (routable == nil || slices.Contains(routable, named)) {
		return named
	}
	if len(routable) == 1 {
		return routable[0]
	}
	return ""
}
