package detectors_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/clusterenv/sdk/internal/testenv/lab"
)

// TestPlatformsJoin sets each platform's variables by hand on three hosts, and
// has the processes detect, join and reduce.
func TestPlatformsJoin(t *testing.T) {
	if testing.Short() {
		t.Skip("starts a lab")
	}
	l := lab.Start(t, 3)
	program := lab.Build(t, "./testdata/platformjoin")
	if err := os.WriteFile(filepath.Join(l.Dir(), "nodes"), []byte("node10\nnode9\nnode11\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	var (
		perNode = []string{"node10", "node9", "node11"}
		cyclic  = []string{"node10", "node9", "node11", "node10", "node9"}
	)
	for _, c := range []struct {
		name  string
		hosts []string // by rank
		// A shell assigns these. R is the rank, L and LS the local rank and size, N the node's rank.
		vars, want string
	}{
		{"LeaderWorkerSet", perNode, `LWS_WORKER_INDEX=$R LWS_GROUP_SIZE=3 LWS_LEADER_ADDRESS=node10-v6`, "kubernetes at node10-v6"},
		{
			"LeaderWorkerSet whose leader is not yet in DNS", perNode,
			`[ $R != 0 ] || { sleep 1; echo 10.77.0.10 leader.demo >>/etc/hosts; }; LWS_WORKER_INDEX=$R LWS_GROUP_SIZE=3 LWS_LEADER_ADDRESS=leader.demo`,
			"kubernetes at leader.demo",
		},
		{"Indexed Job", perNode, `JOB_COMPLETION_INDEX=$R CLUSTERENV_NUM_NODES=3 CLUSTERENV_COORDINATOR=node10`, "kubernetes at node10"},
		{
			"JobSet", perNode,
			`JOB_COMPLETION_INDEX=0 JOBSET_JOB_INDEX=$R JOBSET_REPLICAS=3 CLUSTERENV_NUM_NODES=3 CLUSTERENV_COORDINATOR=node10`, "kubernetes at node10",
		},
		{"PyTorchJob", perNode, `RANK=$R PET_NODE_RANK=$R PET_NNODES=3 WORLD_SIZE=24 MASTER_ADDR=node10 MASTER_PORT=23456`, "kubernetes at node10"},
		{"TrainJob of torch", perNode, `JOB_COMPLETION_INDEX=$R PET_NODE_RANK=$R PET_NNODES=3 PET_MASTER_ADDR=node10 PET_MASTER_PORT=29500`, "kubernetes at node10"},
		{
			"TrainJob of JAX", perNode,
			`CLUSTERENV_SECRET=s KUBERNETES_SERVICE_HOST=unused JAX_PROCESS_ID=$R JAX_NUM_PROCESSES=3 JAX_COORDINATOR_ADDRESS=node10:29500`, "kubernetes at node10",
		},
		{
			"TFJob", perNode,
			`KUBERNETES_SERVICE_HOST=unused TF_CONFIG='{"cluster":{"worker":["node10:2222","node9:2222","node11:2222"]},"task":{"type":"worker","index":'$R'}}'`,
			"kubernetes at node10",
		},
		{"SageMaker", perNode, `TRAINING_JOB_NAME=j SM_CURRENT_HOST=$(hostname) SM_HOSTS='["node10","node9","node11"]'`, "sagemaker at node10"},
		{
			"Vertex AI", perNode,
			`CLUSTER_SPEC='{"cluster":{"workerpool0":["node10:2222"],"workerpool1":["node9:2222","node11:2222"]},` +
				`"task":{"type":"workerpool'$((R>0))'","index":'$((R>1))'}}'`,
			"vertex at node10",
		},
		{"AzureML", cyclic, `CLUSTERENV_SECRET=s AZUREML_RUN_ID=r RANK=$R WORLD_SIZE=5 LOCAL_RANK=$L NODE_RANK=$N MASTER_ADDR=10.77.0.10 MASTER_PORT=6105`, "azureml at 10.77.0.10"},
		{
			"SkyPilot", perNode,
			`SKYPILOT_TASK_ID=t SKYPILOT_NODE_RANK=$R SKYPILOT_NUM_NODES=3 SKYPILOT_NODE_IPS="$(printf '10.77.0.%s\n' 10 9 11)"`, "skypilot at 10.77.0.10",
		},
		{
			"AWS Batch", perNode,
			`CLUSTERENV_SECRET=s AWS_BATCH_JOB_ID=j#$(((R+2)%3)) AWS_BATCH_JOB_NODE_INDEX=$(((R+2)%3)) AWS_BATCH_JOB_MAIN_NODE_INDEX=2 AWS_BATCH_JOB_NUM_NODES=3 ` +
				`AWS_BATCH_JOB_MAIN_NODE_PRIVATE_IPV4_ADDRESS=$([ $R = 0 ] || echo 10.77.0.10)`,
			"awsbatch at 10.77.0.10",
		},
		{"blaunch", perNode, `LSB_JOBID=7 LSF_PM_TASKID=$((R+1)) CLUSTERENV_NUM_NODES=3 LSB_MCPU_HOSTS='node10 4 node9 4 node11 4'`, "lsf at node10"},
		{
			"jsrun, with rank 0 not on the first node", cyclic,
			`LSB_JOBID=7 JSM_NAMESPACE_RANK=$R JSM_NAMESPACE_SIZE=5 JSM_NAMESPACE_LOCAL_RANK=$L JSM_NAMESPACE_LOCAL_SIZE=$LS ` +
				`OMPI_COMM_WORLD_RANK=$R OMPI_COMM_WORLD_SIZE=5 LSB_MCPU_HOSTS='login 1 node9-v4 4 node10-v4 4 node11-v4 4'`,
			"lsf at 10.77.0.10",
		},
		{
			"PALS with a node file", cyclic,
			`PALS_APID=a PALS_RANKID=$R PALS_LOCAL_RANKID=$L PALS_LOCAL_SIZE=$LS PALS_NODEID=$N PMI_RANK=$R PMI_SIZE=5 PBS_NODEFILE=nodes`, "pals at node10",
		},
		{"JAXJob", perNode, `KUBERNETES_SERVICE_HOST=unused PROCESS_ID=$R NUM_PROCESSES=3 COORDINATOR_ADDRESS=node10 COORDINATOR_PORT=6666 CLUSTERENV_SECRET=s`, "kubernetes at node10"},
		{"NODE_RANK and NNODES", perNode, `NODE_RANK=$R NNODES=3 MASTER_ADDR=node10`, "env at node10"},
		{"HTCondor", cyclic, `_CONDOR_PROCNO=$R _CONDOR_NPROCS=5 CLUSTERENV_COORDINATOR=node10`, "htcondor at node10"},
		{"aprun", cyclic, `ALPS_APP_PE=$R ALPS_APP_ID=9 WORLD_SIZE=5 MASTER_ADDR=node10`, "aprun at node10"},
		{
			"Horovod, started on another node than rank 0's", cyclic,
			`HOROVOD_RANK=$R HOROVOD_SIZE=5 HOROVOD_LOCAL_RANK=$L HOROVOD_LOCAL_SIZE=$LS HOROVOD_GLOO_RENDEZVOUS_ADDR=10.77.0.9 HOROVOD_GLOO_RENDEZVOUS_PORT=5`,
			"horovod at 10.77.0.10",
		},
		{
			"Slurm 26.05, in the order of the switches", []string{"node10", "node10", "node11", "node11", "node9", "node9"},
			`SLURM_JOB_SLUID=s SLURM_TOPOLOGY_ADDR_PATTERN=switch.node SLURM_JOB_ID=1 SLURM_STEP_ID=0 SLURM_PROCID=$R SLURM_STEP_NUM_TASKS=6 SLURM_LOCALID=$L ` +
				`SLURM_NODEID=$(((N+1)%3)) SLURM_GTIDS=$((2*N)),$((2*N+1)) SLURM_STEP_NODELIST='node[9-11]' SLURM_STEP_TASKS_PER_NODE='2(x3)' SLURMD_NODENAME=$(hostname)`,
			"slurm at 10.77.0.10",
		},
		{"Flux with MASTER_ADDR", cyclic, `FLUX_JOB_ID=f1 FLUX_TASK_RANK=$R FLUX_TASK_LOCAL_ID=$L FLUX_JOB_SIZE=5 FLUX_JOB_NNODES=3 MASTER_ADDR=node10`, "flux at node10"},
	} {
		t.Run(c.name, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			outputs := make([]string, len(c.hosts))
			var wg sync.WaitGroup
			for rank, host := range c.hosts {
				cmd := l.Command(ctx, host, "sh", "-c", c.vars+` exec "$0"`, program)
				local, localSize, node, _ := placeOfRank(c.hosts, rank)
				cmd.Env = append(cmd.Env, platformVars(fmt.Sprintf("R=%d L=%d LS=%d N=%d", rank, local, localSize, node))...)
				wg.Go(func() {
					out, _ := cmd.CombinedOutput()
					outputs[rank] = string(out)
				})
			}
			wg.Wait()
			checkJoined(t, strings.Join(outputs, ""), c.hosts, c.want)
		})
	}

	// These two use the part of another launcher that speaks the platform's protocol. A
	// shell stays in between, or the variables would count as passed on by its daemon.
	launch := func(t *testing.T, name string, args ...string) string {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		out, _ := l.Command(ctx, "login", name, args...).CombinedOutput()
		return string(out)
	}
	t.Run("Flux by PMI, served by Hydra", func(t *testing.T) {
		// Unlike Flux, Hydra wants PMI finalized, so the shell does that. Under Flux a keeper's finalize would fail the job.
		const task = `unset MPI_LOCALRANKID MPI_LOCALNRANKS; FLUX_JOB_ID=f1 FLUX_TASK_RANK=$PMI_RANK FLUX_JOB_SIZE=$PMI_SIZE FLUX_JOB_NNODES=3 "$0"
			for fd in $(grep -ls "clusterenv-pmi-keepe[r]" /proc/[0-9]*/cmdline); do echo "a keeper was left: $fd"; done
			echo cmd=finalize >&$PMI_FD; read -r -u $PMI_FD`
		for _, hosts := range [][]string{perNode, cyclic} {
			out := launch(t, lab.Tool(t, "mpiexec.hydra"), "-launcher", "ssh", "-launcher-exec", l.Rsh(),
				"-hosts", strings.Join(perNode, ","), "-n", fmt.Sprint(len(hosts)), "bash", "-c", task, program)
			checkJoined(t, out, hosts, "flux at 10.77.0.10")
		}
	})
	t.Run("PALS by apinfo, written by Slurm", func(t *testing.T) {
		l.StartSlurm(t)
		const task = `env -i PALS_RANKID=$PALS_RANKID PALS_APID=a PALS_APINFO=$PALS_APINFO "$0"; exit`
		out := launch(t, "srun", "--mpi=cray_shasta", "-N3", "--ntasks-per-node=2", "-m", "cyclic", "sh", "-c", task, program)
		checkJoined(t, out, slices.Repeat([]string{"node9", "node10", "node11"}, 2), "pals at node9")
	})
}

func placeOfRank(hosts []string, rank int) (local, localSize, node, nodes int) {
	var seen []string
	for other, host := range hosts {
		if !slices.Contains(seen, host) {
			seen = append(seen, host)
		}
		if host == hosts[rank] {
			if localSize++; other < rank {
				local++
			}
		}
	}
	return local, localSize, slices.Index(seen, hosts[rank]), len(seen)
}

// checkJoined wants a line from each rank and nothing else, all with one job and port.
func checkJoined(t *testing.T, output string, hosts []string, launcherAt string) {
	t.Helper()
	got := slices.Sorted(strings.Lines(output))
	_, job, _ := strings.Cut(output, "; job ")
	job, _, _ = strings.Cut(job, "\n")
	var want []string
	for rank := range hosts {
		local, localSize, node, nodes := placeOfRank(hosts, rank)
		want = append(want, fmt.Sprintf("%d/%d local %d/%d node %d/%d; %s; sum %d; job %s\n",
			rank, len(hosts), local, localSize, node, nodes, launcherAt, len(hosts)*(len(hosts)-1)/2, job))
	}
	if !slices.Equal(got, want) {
		t.Errorf("got\n%swant\n%s", strings.Join(got, ""), strings.Join(want, ""))
	}
}
