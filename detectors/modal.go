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

	// modalSlowHello is how long a hello may take before the log says why.
	modalSlowHello = 10 * time.Second
)

// modalLauncher finds a container's place in a clustered Modal function. No
// variable gives the rank: it comes from Modal's server, or from the parent.
func modalLauncher() launcher {
	return launcher{name: "modal", signature: []string{modalTaskVar, modalArgumentsVar, modalClusterVar}, detect: detectModal}
}

func detectModal(ctx context.Context, d *detection) error {
	if text, ok := d.env.Lookup(modalClusterVar); ok {
		cluster, err := modal.ParseCluster(text)
		if err != nil {
			d.reject(modalClusterVar, `want JSON such as {"cluster_id": "cu-1", "rank": 0, "container_ips": ["fd00::1", "fd00::2"]}: %w`, err)
			return nil
		}
		adoptModalCluster(d, cluster, modalClusterVar)
		return nil
	}

	task := readModalSize(d)
	switch d.WorldSize {
	case Unknown:
		return nil
	case 0:
		return ErrNotPresent // an ordinary function, or a sandbox
	case 1:
		d.Rank = 0
		d.source("a cluster of one container", fieldRank)
		d.joinJobID(modalTaskVar)
		return nil
	}
	if task == "" {
		task = d.text(modalTaskVar)
	}
	servers, err := modal.ParseServers(d.env.Get(modalServerVar))
	switch {
	case !d.env.has(modalServerVar):
		d.failf("%s is not set, and no default is tried: pass it on to this process, or %s", modalServerVar, modalRemedy)
	case err != nil:
		d.reject(modalServerVar, "%w", err)
	case d.env.Offline():
		d.onlineOnly = len(d.errs) == 0
		d.failf("only Modal's server knows the rank: detect without the offline option, or %s", modalRemedy)
	}
	if len(d.errs) > 0 {
		return nil
	}
	cluster, err := modalHello(ctx, d.env, servers, task)
	if err != nil {
		return fmt.Errorf("%w; every container must ask, and if Modal will not answer again, %s", err, modalRemedy)
	}
	if len(cluster.IPv6) != d.WorldSize {
		return fmt.Errorf("the server lists %d containers, but %s says %d; correct that, or %s",
			len(cluster.IPv6), d.sourceOf(fieldWorldSize), d.WorldSize, modalRemedy)
	}
	adoptModalCluster(d, cluster, "Modal's answer to TaskClusterHello")
	return nil
}

// readModalSize fills WorldSize, with 0 outside a cluster, and returns the
// task's id if the container's arguments hold it.
func readModalSize(d *detection) (task string) {
	var args modal.Arguments
	data, err := readSmallFile(d.env.Get(modalArgumentsVar))
	if err == nil {
		args, err = modal.ParseArguments(data)
	}
	switch {
	case err == nil:
		d.WorldSize = args.Size
		d.source(modalArgumentsVar, fieldWorldSize)
	case d.env.has(process.NumNodesVar):
		d.WorldSize = d.count(process.NumNodesVar)
		d.source(d.env.label(process.NumNodesVar), fieldWorldSize)
	case d.env.has(modalArgumentsVar):
		d.reject(modalArgumentsVar, "%w; set %s to the cluster's size, or %s", err, process.NumNodesVar, modalRemedy)
	case d.env.has("MODAL_IS_REMOTE") && d.env.has("NCCL_HOSTID"):
		// Modal's entry point sets NCCL_HOSTID only for a clustered function.
		d.failf("%s is not set, though NCCL_HOSTID suggests a clustered function: set %s to the cluster's size, or %s",
			modalArgumentsVar, process.NumNodesVar, modalRemedy)
	default:
		d.WorldSize = 0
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
	slow := time.AfterFunc(modalSlowHello, func() {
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
func adoptModalCluster(d *detection, cluster modal.Cluster, from string) {
	d.Rank = cluster.Rank
	d.source(from, fieldRank)
	d.layOutByHost(cluster.IPv6, from)
	for node, addr := range cluster.IPv4 {
		d.NodeAddrs[node] = append(d.NodeAddrs[node], addr)
	}
	if d.JobID = cluster.ID; d.JobID != "" {
		d.source("the cluster's id in "+from, fieldJobID)
	}
}
