package detectors_test

import "testing"

func TestKubernetes(t *testing.T) { runPlatformCases(t, kubernetesCases) }
func TestKubeflow(t *testing.T)   { runPlatformCases(t, kubeflowCases) }

const (
	inPod      = "KUBERNETES_SERVICE_HOST=192.0.2.1 "
	indexedPod = inPod + "JOB_COMPLETION_INDEX=1 "
	jobSetPod  = indexedPod + "CLUSTERENV_NUM_NODES=6 CLUSTERENV_COORDINATOR=set-workers-0-0.set "
)

var kubernetesCases = []platformCase{
	{name: "an ordinary pod", vars: platformVars(inPod), want: platformAlone},
	{
		name: "LeaderWorkerSet", vars: platformVars(inPod + "LWS_WORKER_INDEX=2 LWS_GROUP_SIZE=4 LWS_LEADER_ADDRESS=serve-1.serve.demo"),
		want: "kubernetes 2/4 local 0/1 node 2/4 serve-1.serve.demo", job: "kubernetes-serve-1.serve.demo",
	},
	{
		name: "LeaderWorkerSet before 0.6", host: "serve-1-2", vars: platformVars(inPod + "LWS_GROUP_SIZE=4 LWS_LEADER_ADDRESS=serve-1.serve.demo"),
		want: "kubernetes 2/4 local 0/1 node 2/4 serve-1.serve.demo",
	},
	{name: "the same on the host's network", vars: platformVars(inPod + "LWS_GROUP_SIZE=4 LWS_LEADER_ADDRESS=serve-1"), errs: []string{"v0.6.0"}},
	{name: "LeaderWorkerSet with faults", vars: platformVars("LWS_GROUP_SIZE=4"), errs: []string{"LWS_WORKER_INDEX", "LWS_LEADER_ADDRESS"}},
	{
		name: "Indexed Job", host: "train-1", vars: platformVars(indexedPod + "CLUSTERENV_NUM_NODES=3 CLUSTERENV_COORDINATOR=train-0.train:29500"),
		want: "kubernetes 1/3 local 0/1 node 1/3 train-0.train", port: 29500,
	},
	{name: "Indexed Job with neither", vars: platformVars(indexedPod), errs: []string{"CLUSTERENV_NUM_NODES", "CLUSTERENV_COORDINATOR"}},
	{name: "Indexed Job with no coordinator", vars: platformVars(indexedPod + "CLUSTERENV_NUM_NODES=3"), errs: []string{"CLUSTERENV_COORDINATOR"}},
	{name: "Indexed Job with too small a size", vars: platformVars(indexedPod + "CLUSTERENV_NUM_NODES=1"), errs: []string{"JOB_COMPLETION_INDEX", "0 to 0"}},
	{name: "Indexed Job of lone pods", vars: platformVars(indexedPod + "CLUSTERENV_LAUNCHER=local"), want: platformAlone},
	{
		name: "Indexed Job that sets torch's variables", vars: platformVars(indexedPod + "RANK=1 WORLD_SIZE=3 MASTER_ADDR=train-0.train"),
		want: "env 1/3 local ?/? node ?/? train-0.train",
	},
	{name: "JobSet of one Job", host: "set-workers-0-1", vars: platformVars(jobSetPod), want: "kubernetes 1/6 local 0/1 node 1/6 set-workers-0-0.set"},
	{
		name: "JobSet of three Jobs", host: "set-workers-2-1", vars: platformVars(jobSetPod + "JOBSET_JOB_INDEX=2 JOBSET_REPLICAS=3"),
		want: "kubernetes 5/6 local 0/1 node 5/6 set-workers-0-0.set",
	},
	{name: "JobSet on the host's network", host: "ip-10-0-3-1.internal", vars: platformVars(jobSetPod), want: "kubernetes 1/6 local 0/1 node 1/6 set-workers-0-0.set"},
	{name: "JobSet with no labels mapped", host: "set-workers-2-1", vars: platformVars(jobSetPod), errs: []string{"JOBSET_JOB_INDEX", "JOBSET_REPLICAS"}},
	{name: "JobSet of two replicated jobs", host: "set-helpers-0-1", vars: platformVars(jobSetPod), errs: []string{"different replicated jobs"}},
	{name: "JobSet with the wrong size", vars: platformVars(jobSetPod + "JOBSET_JOB_INDEX=2 JOBSET_REPLICAS=4"), errs: []string{"a multiple of JOBSET_REPLICAS=4"}},
}

const pyTorchJob = inPod + "RANK=1 PET_NODE_RANK=1 PET_NNODES=2 PET_NPROC_PER_NODE=8 WORLD_SIZE=16 MASTER_ADDR=demo-master-0 MASTER_PORT=23456 "

var kubeflowCases = []platformCase{
	{name: "PyTorchJob's WORLD_SIZE is not the pods'", vars: platformVars(pyTorchJob), want: "kubernetes 1/2 local 0/1 node 1/2 demo-master-0", port: 23456},
	{
		name: "PyTorchJob whose pods start their own processes", vars: platformVars(pyTorchJob + "RANK=0 PET_NODE_RANK=0 LOCAL_RANK=0"),
		want: "env 0/16 local 0/? node ?/? demo-master-0",
	},
	{name: "elastic PyTorchJob", vars: platformVars(inPod + "PET_NNODES=1:4 PET_RDZV_ENDPOINT=demo-worker-0:23456"), errs: []string{"PET_NNODES", "through torchrun"}},
	{name: "PyTorchJob of one worker", vars: platformVars(inPod + "PET_NNODES=1"), want: platformAlone},
	{name: "a setting for torchrun", vars: platformVars("PET_NNODES=2"), want: platformAlone},
	{
		name: "TrainJob of torch", vars: platformVars(indexedPod + "PET_NODE_RANK=1 PET_NNODES=4 PET_MASTER_ADDR=job-node-0-0.job PET_MASTER_PORT=29500"),
		want: "kubernetes 1/4 local 0/1 node 1/4 job-node-0-0.job", port: 29500,
	},
	{
		name: "TrainJob with faults", vars: platformVars(indexedPod + "PET_NODE_RANK=4 PET_NNODES=4 PET_MASTER_ADDR=tcp://job PET_MASTER_PORT=0"),
		errs: []string{"PET_NODE_RANK", "PET_MASTER_ADDR", "PET_MASTER_PORT"},
	},
	{
		name: "TrainJob of JAX", vars: platformVars(indexedPod + "JAX_PROCESS_ID=1 JAX_NUM_PROCESSES=2 JAX_COORDINATOR_ADDRESS=job-node-0-0.job:29500"),
		want: "kubernetes 1/2 local 0/1 node 1/2 job-node-0-0.job", port: 29500,
	},
	{
		name: "JAX's variables copied from the plain ones",
		vars: platformVars(inPod + "JAX_PROCESS_ID=1 JAX_NUM_PROCESSES=2 RANK=1 WORLD_SIZE=2 LOCAL_RANK=1 LOCAL_WORLD_SIZE=2 MASTER_ADDR=pod"),
		want: "env 1/2 local 1/2 node 0/1 pod",
	},
	{
		name: "JAXJob", vars: platformVars(inPod + "PROCESS_ID=2 NUM_PROCESSES=3 COORDINATOR_ADDRESS=w-0 COORDINATOR_PORT=6666"),
		want: "kubernetes 2/3 local 0/1 node 2/3 w-0", port: 6666,
	},
	{name: "someone else's PROCESS_ID", vars: platformVars(inPod + "PROCESS_ID=2 NUM_PROCESSES=3"), want: platformAlone},
	{name: "TFJob of one worker and no task", vars: platformVars(inPod + `TF_CONFIG={"cluster":{"worker":["a:1"]}}`), want: platformAlone},
	{name: "TFJob of two workers and no task", vars: platformVars(inPod + `TF_CONFIG={"cluster":{"worker":["a:1","b:1"]}}`), errs: []string{"task.type"}},
	{name: "TFJob with dynamic workers", vars: platformVars(inPod + `TF_CONFIG={"cluster":{"worker":{"1":"b:1"}},"task":{"type":"worker","index":1}}`), errs: []string{"no size"}},
	{
		name: "a chief with no index, outside a pod", vars: platformVars(`TF_CONFIG={"cluster":{"chief":["a:1"],"worker":["b:1"],"ps":{"0":"c:1"}},"task":{"type":"chief"}}`),
		want: "tfconfig 0/2 local 0/1 node 0/2 a",
	},
	{
		name: "TFJob with no chief", vars: platformVars(inPod, `TF_CONFIG={"cluster": {"worker": ["w-0.ns.svc:2222", "w-1.ns.svc:2222"]}, "task": {"type": "worker", "index": 1}}`),
		want: "kubernetes 1/2 local 0/1 node 1/2 w-0.ns.svc", port: 2222,
	},
}
