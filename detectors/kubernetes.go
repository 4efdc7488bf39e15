package detectors

import (
	"context"
	"strings"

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
		name:   kubernetesName,
		marks:  []string{lwsIndexVar, lwsSizeVar, jaxProcessVar, tfConfigVar, completionIndexVar},
		detect: detectKubernetes,
	}
}

func detectKubernetes(_ context.Context, c *claim) error {
	inPod := c.env.has(inPodVar)
	switch {
	case c.firstSet(lwsIndexVar, lwsSizeVar) != "":
		c.readLeaderWorkerSet()
	case inPod && c.env.has(jaxProcessVar) && !c.perProcessLauncherSeen():
		c.readKubeflowJAX()
	case inPod && c.env.has(tfConfigVar):
		c.readClusterSpec(tfConfigVar)
	case c.env.has(completionIndexVar):
		c.readIndexedJob()
	default:
		return ErrNotPresent
	}
	return nil
}

func (c *claim) readLeaderWorkerSet() {
	c.readWorld(lwsIndexVar, lwsSizeVar)
	c.onePerNode()
	c.readCoordinator(lwsLeaderVar)
	if c.WorldSize != 1 && !c.userNamesCoordinator() {
		c.text(lwsLeaderVar)
	}
}

// readIndexedJob serves JobSet too, whose Jobs are indexed.
func (c *claim) readIndexedJob() {
	if c.env.has(process.NumNodesVar) {
		c.WorldSize = c.count(process.NumNodesVar)
		c.source(c.env.label(process.NumNodesVar), fieldWorldSize)
	} else {
		c.failf("%s is set, but an Indexed Job does not say how many pods it has: set %s to their number, or %s=local if they work alone",
			completionIndexVar, process.NumNodesVar, process.LauncherVar)
	}
	// Online, and with a size, complete says so.
	if c.WorldSize != 1 && !c.userNamesCoordinator() && (c.env.Offline() || c.WorldSize == Unknown) {
		c.failf("nothing names the first pod: set %s to its name under a headless Service, such as JOB-0.SERVICE", process.CoordinatorVar)
	}

	job, jobs := 0, 1
	c.source(completionIndexVar, fieldRank)
	if c.firstSet(jobSetIndexVar, jobSetReplicasVar) != "" {
		jobs = c.count(jobSetReplicasVar)
		job = c.index(jobSetIndexVar, jobs)
		c.source(jobSetIndexVar+" and "+completionIndexVar, fieldRank)
	}
	podsPerJob := Unknown
	switch {
	case c.WorldSize == Unknown || jobs == Unknown:
	case c.WorldSize%jobs != 0:
		c.reject(process.NumNodesVar, "want the pods of all Jobs together, a multiple of %s=%d", jobSetReplicasVar, jobs)
	default:
		podsPerJob = c.WorldSize / jobs
	}
	if pod := c.index(completionIndexVar, podsPerJob); len(c.errs) == 0 {
		c.Rank = job*podsPerJob + pod
		c.onePerNode()
		c.checkJobSetPod(jobs)
	}
}

// checkJobSetPod refuses a pod whose name shows that its index would repeat one
// of the coordinator's Job, since the index starts again in each Job of a JobSet.
func (c *claim) checkJobSetPod(jobs int) {
	coordinator, _, _ := strings.Cut(c.env.Get(c.firstSet(process.CoordinatorVar, masterAddrVar)), ":")
	firstGroup, ok := strings.CutSuffix(firstLabel(coordinator), "-0-0")
	if !ok {
		return
	}
	pod := firstLabel(c.env.Hostname())
	// A JobSet names its pods JOBSET-REPLICATEDJOB-JOBINDEX-PODINDEX.
	rest, indexed := strings.CutSuffix(pod, "-"+c.env.Get(completionIndexVar))
	group := strings.TrimRight(rest, "0123456789")
	job := rest[len(group):]
	group, numbered := strings.CutSuffix(group, "-")
	firstWord, _, _ := strings.Cut(firstGroup, "-")
	switch {
	case !indexed || !numbered || !strings.HasPrefix(group, firstWord+"-"): // not its pod, or on the host's network
	case group != firstGroup:
		c.failf("pod %s and the coordinator %s belong to different replicated jobs, which both count from 0: use one, or set %s and %s yourself",
			pod, coordinator, rankVar, worldSizeVar)
	case job != "0" && jobs == 1:
		c.failf("pod %s is in Job %s of a JobSet, and %s starts again in each Job: map the labels jobset.sigs.k8s.io/job-index to %s and jobset.sigs.k8s.io/replicatedjob-replicas to %s",
			pod, job, completionIndexVar, jobSetIndexVar, jobSetReplicasVar)
	}
}
