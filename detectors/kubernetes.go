package detectors

import (
	"context"
	"strconv"
	"strings"

	"github.com/clusterenv/sdk/internal/launcher/address"
	"github.com/clusterenv/sdk/internal/launcher/process"
)

const (
	kubernetesName = "kubernetes"
	inPodVar       = "KUBERNETES_SERVICE_HOST"

	lwsIndexVar  = "LWS_WORKER_INDEX"
	lwsSizeVar   = "LWS_GROUP_SIZE"
	lwsLeaderVar = "LWS_LEADER_ADDRESS"

	completionIndexVar = "JOB_COMPLETION_INDEX"

	// JobSet sets no variable. A manifest maps these from the labels job-index
	// and replicatedjob-replicas under jobset.sigs.k8s.io/.
	jobSetIndexVar    = "JOBSET_JOB_INDEX"
	jobSetReplicasVar = "JOBSET_REPLICAS"
)

// kubernetesLauncher reads what a workload controller gives each of its pods.
// It never asks the API server. For PyTorchJob, see kubeflowLauncher.
func kubernetesLauncher() launcher {
	return launcher{
		name:      kubernetesName,
		signature: []string{lwsIndexVar, lwsSizeVar, jaxProcessVar, jaxJobProcessVar, tfConfigVar, completionIndexVar},
		detect:    detectKubernetes,
	}
}

func detectKubernetes(_ context.Context, d *detection) error {
	inPod := d.env.has(inPodVar)
	switch {
	case d.env.firstSet(lwsIndexVar, lwsSizeVar) != "":
		readLeaderWorkerSet(d)
	case inPod && d.env.has(jaxProcessVar) && !perProcessLauncherSeen(d.env):
		readKubeflowJAX(d)
	case inPod && d.env.has(jaxJobProcessVar) && d.env.has(jaxJobProcessesVar) && d.env.has(jaxJobCoordinatorVar) && !perProcessLauncherSeen(d.env):
		readJAXJob(d)
	case inPod && isDistributed(d.env.Get(tfConfigVar)):
		readClusterSpec(d, tfConfigVar)
	case d.env.has(completionIndexVar):
		readIndexedJob(d)
	default:
		return ErrNotPresent
	}
	return nil
}

func readLeaderWorkerSet(d *detection) {
	if d.env.has(lwsIndexVar) {
		d.readWorld(lwsIndexVar, lwsSizeVar)
	} else {
		readLeaderWorkerName(d)
	}
	d.onePerNode()
	d.readCoordinator(lwsLeaderVar)
	if d.WorldSize != 1 && !userNamesCoordinator(d.env) {
		d.text(lwsLeaderVar)
	}
}

// readLeaderWorkerName serves controllers before v0.6, which give no index. They
// name a worker's pod after the leader's, with the index at the end.
func readLeaderWorkerName(d *detection) {
	d.WorldSize = d.count(lwsSizeVar)
	d.source(lwsSizeVar, fieldWorldSize)
	d.source("the pod's name", fieldRank)
	pod, leader := address.FirstLabel(d.env.Hostname()), address.FirstLabel(d.env.Get(lwsLeaderVar))
	suffix, isWorker := strings.CutPrefix(pod, leader+"-")
	switch index, err := strconv.Atoi(suffix); {
	case pod == leader:
		d.Rank = 0
	case isWorker && err == nil && index > 0:
		d.Rank = index
	default:
		d.failf("%s is not set, and the pod's name does not show it: use LeaderWorkerSet v0.6.0 or later, or map the label leaderworkerset.sigs.k8s.io/worker-index to it", lwsIndexVar)
	}
}

// readIndexedJob serves JobSet too, whose Jobs are indexed.
func readIndexedJob(d *detection) {
	if d.env.has(process.NumNodesVar) {
		d.WorldSize = d.count(process.NumNodesVar)
		d.source(d.env.label(process.NumNodesVar), fieldWorldSize)
	} else {
		d.failf("%s is set, but an Indexed Job does not say how many pods it has: set %s to their number, or %s=local if they work alone",
			completionIndexVar, process.NumNodesVar, process.LauncherVar)
	}
	// Online, and with a size, complete says so.
	if d.WorldSize != 1 && !userNamesCoordinator(d.env) && (d.env.Offline() || d.WorldSize == Unknown) {
		d.failf("nothing names the first pod: set %s to its name under a headless Service, such as JOB-0.SERVICE", process.CoordinatorVar)
	}

	job, jobs := 0, 1
	d.source(completionIndexVar, fieldRank)
	if d.env.firstSet(jobSetIndexVar, jobSetReplicasVar) != "" {
		jobs = d.count(jobSetReplicasVar)
		job = d.index(jobSetIndexVar, jobs)
		d.source(jobSetIndexVar+" and "+completionIndexVar, fieldRank)
	}
	podsPerJob := Unknown
	switch {
	case d.WorldSize == Unknown || jobs == Unknown:
	case d.WorldSize%jobs != 0:
		d.reject(process.NumNodesVar, "want the pods of all Jobs together, a multiple of %s=%d", jobSetReplicasVar, jobs)
	default:
		podsPerJob = d.WorldSize / jobs
	}
	if pod := d.index(completionIndexVar, podsPerJob); len(d.errs) == 0 {
		d.Rank = job*podsPerJob + pod
		d.onePerNode()
		checkJobSetPod(d, jobs)
	}
}

// checkJobSetPod refuses a pod whose name shows that its index would repeat one
// of the coordinator's Job, since the index starts again in each Job of a JobSet.
func checkJobSetPod(d *detection, jobs int) {
	coordinator, _, _ := strings.Cut(d.env.Get(d.env.firstSet(process.CoordinatorVar, masterAddrVar)), ":")
	firstGroup, ok := strings.CutSuffix(address.FirstLabel(coordinator), "-0-0")
	if !ok {
		return
	}
	pod := address.FirstLabel(d.env.Hostname())
	// A JobSet names its pods JOBSET-REPLICATEDJOB-JOBINDEX-PODINDEX.
	rest, indexed := strings.CutSuffix(pod, "-"+d.env.Get(completionIndexVar))
	group := strings.TrimRight(rest, "0123456789")
	job := rest[len(group):]
	group, numbered := strings.CutSuffix(group, "-")
	firstWord, _, _ := strings.Cut(firstGroup, "-")
	switch {
	case !indexed || !numbered || !strings.HasPrefix(group, firstWord+"-"): // not its pod, or on the host's network
	case group != firstGroup:
		d.failf("pod %s and the coordinator %s belong to different replicated jobs, which both count from 0: use one, or set %s and %s yourself",
			pod, coordinator, rankVar, worldSizeVar)
	case job != "0" && jobs == 1:
		d.failf("pod %s is in Job %s of a JobSet, and %s starts again in each Job: map the labels jobset.sigs.k8s.io/job-index to %s and jobset.sigs.k8s.io/replicatedjob-replicas to %s",
			pod, job, completionIndexVar, jobSetIndexVar, jobSetReplicasVar)
	}
}
