package detectors

import (
	"context"
	"fmt"
	"time"

	"github.com/clusterenv/sdk/internal/launcher/modal"
	"github.com/clusterenv/sdk/internal/launcher/process"
	"github.com/clusterenv/sdk/internal/settings"
)

const (
	modalTaskVar      = "MODAL_TASK_ID"
	modalArgumentsVar = "MODAL_CONTAINER_ARGUMENTS_PATH"
	modalServerVar    = "MODAL_SERVER_URL"

	// modalClusterVar holds what a Python function hands down to its child.
	modalClusterVar = "CLUSTERENV_MODAL_CLUSTER"

	modalRemedy = "hand the cluster down from Python in " + modalClusterVar + ", as examples/modal does"

	// modalPatience is how long a hello may take before the log says why.
	modalPatience = 10 * time.Second
)

// modalLauncher finds a container's place in a clustered Modal function. No
// variable gives the rank: it comes from Modal's server, or from the parent.
func modalLauncher() launcher {
	return launcher{name: "modal", marks: []string{modalTaskVar, modalArgumentsVar, modalClusterVar}, detect: detectModal}
}

func detectModal(ctx context.Context, c *claim) error {
	if text, ok := c.env.Lookup(modalClusterVar); ok {
		cluster, err := modal.ParseCluster(text)
		if err != nil {
			c.reject(modalClusterVar, `want JSON such as {"cluster_id": "cu-1", "rank": 0, "container_ips": ["fd00::1", "fd00::2"]}: %w`, err)
			return nil
		}
		c.adoptModalCluster(cluster, modalClusterVar)
		return nil
	}

	task := c.readModalSize()
	switch c.WorldSize {
	case Unknown:
		return nil
	case 0:
		return ErrNotPresent // an ordinary function, or a sandbox
	case 1:
		c.Rank = 0
		c.source("a cluster of one container", fieldRank)
		c.joinJobID(modalTaskVar)
		return nil
	}
	if task == "" {
		task = c.text(modalTaskVar)
	}
	servers, err := modal.ParseServers(c.env.Get(modalServerVar))
	switch {
	case !c.env.has(modalServerVar):
		c.failf("%s is not set, and no default is tried: pass it on to this process, or %s", modalServerVar, modalRemedy)
	case err != nil:
		c.reject(modalServerVar, "%w", err)
	case c.env.Offline():
		c.onlineOnly = len(c.errs) == 0
		c.failf("only Modal's server knows the rank: detect without the offline option, or %s", modalRemedy)
	}
	if len(c.errs) > 0 {
		return nil
	}
	cluster, err := modalHello(ctx, c.env, servers, task)
	if err != nil {
		return fmt.Errorf("%w; every container must ask, and if Modal will not answer again, %s", err, modalRemedy)
	}
	if len(cluster.IPv6) != c.WorldSize {
		return fmt.Errorf("the server lists %d containers, but %s says %d; correct that, or %s",
			len(cluster.IPv6), c.sourceOf(fieldWorldSize), c.WorldSize, modalRemedy)
	}
	c.adoptModalCluster(cluster, "Modal's answer to TaskClusterHello")
	return nil
}

// readModalSize fills WorldSize, with 0 outside a cluster, and returns the
// task's id if the container's arguments hold it.
func (c *claim) readModalSize() (task string) {
	var args modal.Arguments
	data, err := readSmallFile(c.env.Get(modalArgumentsVar))
	if err == nil {
		args, err = modal.ParseArguments(data)
	}
	switch {
	case err == nil:
		c.WorldSize = args.Size
		c.source(modalArgumentsVar, fieldWorldSize)
	case c.env.has(process.NumNodesVar):
		c.WorldSize = c.count(process.NumNodesVar)
		c.source(c.env.label(process.NumNodesVar), fieldWorldSize)
	case c.env.has(modalArgumentsVar):
		c.reject(modalArgumentsVar, "%w; set %s to the cluster's size, or %s", err, process.NumNodesVar, modalRemedy)
	case c.env.has("MODAL_IS_REMOTE") && c.env.has("NCCL_HOSTID"):
		// Modal's entry point sets NCCL_HOSTID only for a clustered function.
		c.failf("%s is not set, though NCCL_HOSTID suggests a clustered function: set %s to the cluster's size, or %s",
			modalArgumentsVar, process.NumNodesVar, modalRemedy)
	default:
		c.WorldSize = 0
	}
	return args.TaskID
}

// modalAnswer holds the answer to this process's hello, if it has one, and is
// empty during a call. A second hello might need all containers again.
var modalAnswer = func() chan *modal.Cluster {
	answer := make(chan *modal.Cluster, 1)
	answer <- nil
	return answer
}()

func modalHello(ctx context.Context, env Env, servers []modal.Server, task string) (modal.Cluster, error) {
	var answer *modal.Cluster
	if env.source().Live() {
		select {
		case answer = <-modalAnswer:
			defer func() { modalAnswer <- answer }()
		case <-ctx.Done():
			return modal.Cluster{}, context.Cause(ctx)
		}
	}
	if answer != nil {
		return *answer, nil
	}
	set, _ := settings.Load(env.source().Variable, env.source().Overrides) // Detect has reported any fault
	slow := time.AfterFunc(modalPatience, func() {
		set.Log.WarnContext(ctx, "still waiting for Modal, which answers once every container has asked", "hint", modalRemedy)
	})
	defer slow.Stop()
	own, err := modal.AwaitOwnAddr(ctx)
	if err != nil {
		return modal.Cluster{}, err
	}
	cluster, err := modal.Hello(ctx, servers, task, own)
	if err == nil {
		answer = &cluster
	}
	return cluster, err
}

// adoptModalCluster makes a node of each container, though all have one hostname.
func (c *claim) adoptModalCluster(cluster modal.Cluster, from string) {
	c.Rank = cluster.Rank
	c.source(from, fieldRank)
	c.layOutByHost(cluster.IPv6, from)
	for node, addr := range cluster.IPv4 {
		c.NodeAddrs[node] = append(c.NodeAddrs[node], addr)
	}
	if c.JobID = cluster.ID; c.JobID != "" {
		c.source("the cluster's id in "+from, fieldJobID)
	}
}
