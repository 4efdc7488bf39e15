package detectors

import (
	"bytes"
	"context"
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"github.com/clusterenv/sdk/internal/launcher/address"
)

const tfConfigVar = "TF_CONFIG"

// tfConfigLauncher reads a TF_CONFIG that no platform accounts for. One that a
// script made from another launcher's variables leaves the answer to that launcher.
func tfConfigLauncher() launcher {
	return launcher{name: "tfconfig", signature: []string{tfConfigVar}, detect: func(_ context.Context, d *detection) error {
		if !isDistributed(d.env.Get(tfConfigVar)) || d.env.firstSet(localRankVar, slurmTasksVar, ompiRankVar, pmiRankVar, pmixRankVar) != "" {
			return ErrNotPresent
		}
		readClusterSpec(d, tfConfigVar)
		return nil
	}}
}

// A clusterSpec is TensorFlow's description of a cluster, and of one task in it.
type clusterSpec struct {
	Cluster map[string]addressList
	Task    struct {
		Type  string
		Index json.Number // also as a string
		Trial any
	}
}

// An addressList holds the tasks of one type. It is sparse if it came as a map
// from index to address, which need not have them all.
type addressList struct {
	addresses []string
	sparse    bool
}

func (l *addressList) UnmarshalJSON(text []byte) error {
	if l.sparse = bytes.HasPrefix(text, []byte("{")); l.sparse {
		return nil
	}
	return json.Unmarshal(text, &l.addresses)
}

// isDistributed reports whether a value of TF_CONFIG names a task, or several.
// One that is malformed counts, so that reading it gives the error.
func isDistributed(text string) bool {
	var spec clusterSpec
	if err := json.Unmarshal([]byte(text), &spec); err != nil {
		return text != ""
	}
	tasks := 0
	for _, list := range spec.Cluster {
		if tasks += len(list.addresses); list.sparse {
			return true
		}
	}
	return spec.Task.Type != "" || tasks > 1
}

// readClusterSpec reads a clusterSpec, which Vertex AI, AzureML and Kubeflow's
// TFJob use too. The ranks are the primary replica, then the workers. It returns
// the hyperparameter trial, if there is one.
func readClusterSpec(d *detection, name string) (trial string) {
	var spec clusterSpec
	if !d.decodeJSON(name, &spec, `{"cluster": {"chief": ["a:2222"], "worker": ["b:2222"]}, "task": {"type": "worker", "index": 0}}`) {
		return ""
	}
	trial, _ = spec.Task.Trial.(string)

	primaryTypes, workerTypes := []string{"workerpool0", "chief", "master"}, []string{"workerpool1", "worker"}
	sparse := false
	pool := func(types []string) (addresses []string) {
		for _, name := range types {
			addresses, sparse = append(addresses, spec.Cluster[name].addresses...), sparse || spec.Cluster[name].sparse
		}
		return addresses
	}
	primary, workers := pool(primaryTypes), pool(workerTypes)
	own, first := primary, 0
	if slices.Contains(workerTypes, spec.Task.Type) {
		own, first = workers, len(primary)
	}
	if spec.Task.Index == "" && len(own) == 1 {
		spec.Task.Index = "0"
	}
	switch index, err := strconv.Atoi(spec.Task.Index.String()); {
	case spec.Task.Type == "":
		d.reject(name, "task.type is missing; say which of the cluster's tasks this is")
	case !slices.Contains(primaryTypes, spec.Task.Type) && !slices.Contains(workerTypes, spec.Task.Type):
		d.reject(name, "a task of type %q has no rank; detect only on the primary replica and the workers", spec.Task.Type)
	case sparse:
		d.reject(name, "the cluster is sparse, as with a TFJob's enableDynamicWorker, and so has no size; list every worker, or set %s and %s", rankVar, worldSizeVar)
	case err != nil:
		d.reject(name, "task.index is missing, or no whole number; pass the variable on as the platform set it")
	case len(spec.Cluster) == 0 && index == 0:
		d.Rank, d.WorldSize = 0, 1
		d.source(name, fieldRank, fieldWorldSize)
	case index < 0 || index >= len(own):
		d.reject(name, "task.index is %d, but the cluster lists %d of type %s; pass the variable on as the platform set it", index, len(own), spec.Task.Type)
	default:
		addresses := slices.Concat(primary, workers)
		hosts, err := bareHosts(addresses)
		if err != nil {
			d.reject(name, "%w", err)
			break
		}
		d.Rank = first + index
		d.layOutByHost(hosts, name)
		_, d.Port, _ = address.Split(strings.TrimSpace(addresses[0]))
		d.source(name, fieldRank, fieldPort)
	}
	return trial
}
