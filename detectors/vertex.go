package detectors

import (
	"context"
	"strings"
)

const (
	clusterSpecVar = "CLUSTER_SPEC"
	vertexJobVar   = "CLOUD_ML_JOB_ID"
)

// vertexLauncher reads what Vertex AI gives each replica of a training job.
func vertexLauncher() launcher {
	return launcher{name: "vertex", signature: []string{clusterSpecVar}, detect: detectVertex}
}

func detectVertex(_ context.Context, d *detection) error {
	if !d.env.has(vertexJobVar) && !strings.Contains(d.env.Get(clusterSpecVar), "{") {
		return ErrNotPresent // the name is common enough to be someone else's
	}
	trial := readClusterSpec(d, clusterSpecVar)
	if d.joinJobID(vertexJobVar); d.JobID != "" && trial != "" {
		d.JobID += "-" + trial
		d.source(vertexJobVar+" and the trial in "+clusterSpecVar, fieldJobID)
	}
	return nil
}
