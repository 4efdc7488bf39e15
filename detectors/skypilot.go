package detectors

import "context"

const (
	skyRankVar  = "SKYPILOT_NODE_RANK"
	skyNodesVar = "SKYPILOT_NUM_NODES" // older releases lack it
	skyAddrsVar = "SKYPILOT_NODE_IPS"  // a line for each node, in rank order
)

// skyPilotLauncher reads what SkyPilot gives a task's run command on each node.
func skyPilotLauncher() launcher {
	// Not the size, which the setup command has too.
	return launcher{name: "skypilot", signature: []string{skyRankVar, skyAddrsVar}, detect: detectSkyPilot}
}

func detectSkyPilot(_ context.Context, d *detection) error {
	var hosts []string
	if text := d.text(skyAddrsVar); text != "" {
		var err error
		if hosts, err = bareHosts(listItems(text)); err != nil {
			d.reject(skyAddrsVar, "%w", err)
		}
	}
	size := Unknown
	if hosts != nil {
		size = len(hosts)
	}
	if d.env.has(skyNodesVar) {
		if size = d.count(skyNodesVar); size != Unknown && hosts != nil && size != len(hosts) {
			d.reject(skyAddrsVar, "it lists %d nodes, but %s is %d; quote it when you pass it on, since it has a line for each", len(hosts), skyNodesVar, size)
		}
	}
	rank := d.index(skyRankVar, size)
	if len(d.errs) > 0 {
		return nil
	}
	d.Rank = rank
	d.source(skyRankVar, fieldRank)
	d.layOutByHost(hosts, skyAddrsVar)

	// A managed job keeps its task id when it recovers on other machines.
	if d.joinJobID("SKYPILOT_TASK_ID"); d.JobID != "" {
		d.JobID += "-" + hosts[0]
		d.source("SKYPILOT_TASK_ID and the first node", fieldJobID)
	}
	return nil
}
