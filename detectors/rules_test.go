package detectors_test

import (
	"strings"
	"testing"
)

const (
	slurmTask = "SLURM_JOB_ID=48213 SLURM_STEP_ID=0 SLURM_PROCID=3 SLURM_STEP_NUM_TASKS=4 SLURM_LOCALID=1 SLURM_NODEID=1 " +
		"SLURM_GTIDS=2,3 SLURM_STEP_NODELIST=cn[01-02] SLURM_STEP_TASKS_PER_NODE=2(x2) SLURMD_NODENAME=cn02 "
	slurmPlace = "slurm 3/4 local 1/2 node 1/2 "
	ompiRank   = "OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_RANK=1 OMPI_COMM_WORLD_LOCAL_SIZE=2 "
	torchRank  = "TORCHELASTIC_RUN_ID=none RANK=2 WORLD_SIZE=4 LOCAL_RANK=0 LOCAL_WORLD_SIZE=2 GROUP_RANK=1 GROUP_WORLD_SIZE=2 " +
		"MASTER_ADDR=127.0.0.1 MASTER_PORT=29500 "
	marker = `CLUSTERENV_RUN={"job_id":"j","rank":1,"world_size":2,"local_rank":1,"local_size":2,"node_rank":0,"num_nodes":1,` +
		`"coordinator_addr":"127.0.0.1","port":62000,"later":true} `
)

// The ports are frozen: ranks of one job may be built from different releases.
func TestPorts(t *testing.T) {
	const uri = "OMPI_MCA_orte_hnp_uri=1531576320.0;tcp://127.0.0.1,169.254.0.1,10.96.0.1,10.148.0.1:34911"
	runPlatformCases(t, []platformCase{
		{name: "Open MPI 4, as JAX", vars: platformVars(ompiRank, uri), want: "openmpi 1/4 local 1/2 node ?/?", port: 62624},
		{name: "Open MPI 4, on mpirun's host", vars: platformVars(ompiRank, uri, "OMPI_MCA_orte_local_daemon_uri=1531576320.0;"),
			want: "openmpi 1/4 local 1/2 node ?/? 10.96.0.1", port: 62624},
		{name: "Open MPI 5 inside 4", vars: platformVars(ompiRank, uri, "PMIX_NAMESPACE=prterun-a-1@1"),
			want: "openmpi 1/4 local 1/2 node ?/?", job: "openmpi-prterun-a-1@1", port: 64779},
		{name: "Slurm, as JAX", vars: platformVars(slurmTask), want: slurmPlace + "cn01", job: "slurm-48213.0", port: 61440 + 48213%4096},
		{name: "a later step", vars: platformVars(slurmTask + "SLURM_STEP_ID=3"), want: slurmPlace + "cn01", job: "slurm-48213.3", port: 61440 + (48213+3*1021)%4096},
		{name: "a requeued job", vars: platformVars(slurmTask + "SLURM_RESTART_COUNT=2"), want: slurmPlace + "cn01", job: "slurm-48213.0-2"},
		{name: "a hash of the id", vars: platformVars("CLUSTERENV_JOB_ID=foobar"), want: "local 0/1 local 0/1 node 0/1 127.0.0.1",
			job: "foobar", port: 61440 + 0xbf9cf968%4096}, // FNV-1a's published test vector
	})
}

func TestCoordinator(t *testing.T) {
	slurm := func(vars, want string, port int, warning string) platformCase {
		return platformCase{name: vars, vars: platformVars(slurmTask + vars), want: slurmPlace + want, port: port, warning: warning}
	}
	const own = 61440 + 48213%4096
	runPlatformCases(t, []platformCase{
		slurm("MASTER_ADDR=cn01-ib MASTER_PORT=1234", "cn01-ib", 1234, ""),
		slurm("MASTER_ADDR=cn01-ib:1234", "cn01-ib", 1234, ""),
		slurm("MASTER_ADDR=[fd00::1]", "fd00::1", own, ""),
		slurm("MASTER_ADDR=fd00::1", "fd00::1", own, ""),
		slurm("MASTER_ADDR=[fd00::1]:7 MASTER_PORT=7", "fd00::1", 7, ""),
		slurm("MASTER_ADDR=a WORLD_SIZE=4", "a", own, ""),
		slurm("MASTER_ADDR=a MASTER_PORT=1 WORLD_SIZE=8", "cn01", own, "WORLD_SIZE=8"),
		slurm("MASTER_ADDR=localhost MASTER_PORT=1", "cn01", 1, "cannot reach"),
		slurm("MASTER_ADDR=a MASTER_PORT=1 CLUSTERENV_COORDINATOR=b", "b", 1, ""),
		slurm("MASTER_ADDR=a MASTER_PORT=x CLUSTERENV_COORDINATOR=b:2", "b", 2, ""),
		slurm("NCCL_COMM_ID=b:2", "cn01", own, ""),
		{name: "NCCL_COMM_ID is the last hint", vars: platformVars("RANK=1 WORLD_SIZE=2 NCCL_COMM_ID=b:2 CLUSTERENV_JOB_ID=foobar"),
			want: "env 1/2 local ?/? node ?/? b", port: 61440 + 0xbf9cf968%4096},
		{name: "torchrun's own values stand", vars: platformVars(torchRank + "TORCHELASTIC_RESTART_COUNT=2"),
			want: "torchrun 2/4 local 0/2 node 1/2 127.0.0.1", job: "torchrun-none-127.0.0.1-29500-2", port: 29500},
		{name: "the marker is final", vars: platformVars(marker + "MASTER_ADDR=a CLUSTERENV_JOB_ID=outer CLUSTERENV_COORDINATOR=b:2"),
			want: "run 1/2 local 1/2 node 0/1 127.0.0.1", job: "j", port: 62000},
	})
}

func TestLayouts(t *testing.T) {
	const alone, switches = platformAlone, "SLURM_JOB_SLUID=s SLURM_TOPOLOGY_ADDR_PATTERN=switch.node "
	runPlatformCases(t, []platformCase{
		{name: "loopback means one host", vars: platformVars("RANK=2 WORLD_SIZE=3 MASTER_ADDR=[::1] MASTER_PORT=5"),
			want: "env 2/3 local 2/3 node 0/1 ::1", job: "env-::1-5"},
		{name: "also in a pod", vars: platformVars("RANK=0 WORLD_SIZE=3 MASTER_ADDR=localhost KUBERNETES_SERVICE_HOST=k"),
			want: "env 0/3 local 0/3 node 0/1 localhost"},
		{name: "but not in a master pod", host: "job-master-0", vars: platformVars("RANK=0 WORLD_SIZE=3 MASTER_ADDR=localhost KUBERNETES_SERVICE_HOST=k"),
			want: "env 0/3 local ?/? node ?/? localhost"},
		{name: "a stale LOCAL_RANK", vars: platformVars("RANK=2 WORLD_SIZE=3 LOCAL_RANK=0 MASTER_ADDR=localhost"),
			want: "env 2/3 local 2/3 node 0/1 localhost", warning: "LOCAL_RANK says 0"},
		{name: "a rank on each node", vars: platformVars("RANK=2 WORLD_SIZE=3 NNODES=3 MASTER_ADDR=a"), want: "env 2/3 local 0/1 node 2/3 a"},
		{name: "empty is unset", vars: platformVars("RANK= WORLD_SIZE= MASTER_ADDR= MASTER_PORT="), want: alone},
		{name: "any port for a world of one", vars: platformVars("RANK=0 WORLD_SIZE=1 MASTER_PORT=0"), want: "env 0/1 local 0/1 node 0/1 127.0.0.1"},
		{name: "nodes but no rank", vars: platformVars("CLUSTERENV_NUM_NODES=2"), errs: []string{"NODE_RANK", "RANK and WORLD_SIZE", "CLUSTERENV_LAUNCHER=local"}},
		{name: "a node's rank but no size", vars: platformVars("NODE_RANK=1 MASTER_ADDR=a"), errs: []string{"NNODES"}},
		{name: "a script's count of nodes", vars: platformVars("NNODES=2"), want: alone, warning: "NODE_RANK"},
		{name: "a script's flags for torchrun", vars: platformVars("NODE_RANK=1 NNODES=2 WORLD_SIZE=16 MASTER_ADDR=a MASTER_PORT=5"), want: "env 1/2 local 0/1 node 1/2 a", port: 5},
		{name: "the same with our count", vars: platformVars("NODE_RANK=1 CLUSTERENV_NUM_NODES=3 CLUSTERENV_COORDINATOR=a"), want: "env 1/3 local 0/1 node 1/3 a"},
		{name: "Slurm 26.05 on a flat network", vars: platformVars(slurmTask + "SLURM_JOB_SLUID=s SLURM_TOPOLOGY_ADDR_PATTERN=node"), want: slurmPlace + "cn01"},
		{name: "Slurm 26.05 with switches", vars: platformVars(slurmTask + switches), want: "slurm 3/4 local 1/2 node 1/2"},
		{name: "which leave cyclic layouts alone", vars: platformVars(slurmTask + switches + "SLURM_DISTRIBUTION=cyclic SLURM_GTIDS=1,3"), want: slurmPlace + "cn01"},
		{name: "blocks out of order, with a coordinator", vars: platformVars(slurmTask + "SLURM_NODEID=0 SLURMD_NODENAME=cn01 CLUSTERENV_COORDINATOR=cn02"), want: slurmPlace + "cn02"},
		{name: "a script's guess at rank 0's host", vars: platformVars(slurmTask + switches + "SLURM_PROCID=0 SLURM_GTIDS=0,1 MASTER_ADDR=cn01"),
			want: "slurm 0/4 local 0/2 node 0/2 cn01", warning: "rank 0 on cn02"},
		{name: "a virtual local rank on uneven nodes", vars: platformVars(torchRank + "WORLD_SIZE=6 GROUP_WORLD_SIZE=3 CUDA_VISIBLE_DEVICES=1 TORCHELASTIC_ERROR_FILE=/t/attempt_0/1/error.json"),
			want: "torchrun 2/6 local 1/2 node 1/3 127.0.0.1"},
		{name: "a real local rank 0 with one GPU", vars: platformVars(torchRank + "CUDA_VISIBLE_DEVICES=1"), want: "torchrun 2/4 local 0/2 node 1/2 127.0.0.1"},
		{name: "run's own variables for torch", vars: platformVars(strings.Replace(marker, `"job_id"`, `"launcher":"run","job_id"`, 1) +
			"TORCHELASTIC_RUN_ID=x RANK=1 WORLD_SIZE=2 MASTER_ADDR=127.0.0.1 MASTER_PORT=62000"), want: "run 1/2 local 1/2 node 0/1 127.0.0.1", job: "j"},
		{name: "srun is missing", vars: platformVars("SLURM_JOB_ID=1 SLURM_PROCID=0 SLURM_TASKS_PER_NODE=4(x2)"), want: alone, warning: "put srun before"},
		{name: "no GTIDS", vars: platformVars(slurmTask + "SLURM_GTIDS="), want: slurmPlace + "cn01"},
		{name: "arbitrary", vars: platformVars(slurmTask + "SLURM_DISTRIBUTION=arbitrary"), want: "slurm 3/4 local 1/2 node ?/2"},
		{name: "nodes out of order", vars: platformVars(slurmTask + "SLURMD_NODENAME=cn01"), want: "slurm 3/4 local 1/2 node 1/2", warning: "CLUSTERENV_COORDINATOR"},
		{name: "variables set after the marker", vars: platformVars(marker + "RANK=2 WORLD_SIZE=3 LOCAL_WORLD_SIZE=2 MASTER_ADDR=a"), want: "env 2/3 local ?/? node ?/? a"},
		{name: "families disagree", vars: platformVars(slurmTask + ompiRank), want: "openmpi 1/4 local 1/2 node ?/?", warning: "CLUSTERENV_LAUNCHER=slurm"},
		{name: "forced", vars: platformVars(slurmTask + ompiRank + "CLUSTERENV_LAUNCHER=Slurm"), want: slurmPlace + "cn01"},
		{name: "forced to be alone", vars: platformVars(slurmTask + "CLUSTERENV_LAUNCHER=local"), want: alone},
	})
}

func TestBadVariables(t *testing.T) {
	bad := func(vars string, parts ...string) platformCase {
		return platformCase{name: parts[0], vars: platformVars(vars), errs: parts}
	}
	runPlatformCases(t, []platformCase{
		bad("RANK=x WORLD_SIZE=0 MASTER_ADDR=tcp://a MASTER_PORT=70000 CLUSTERENV_TIMEOUT=5",
			"RANK=", "WORLD_SIZE=", "remove the scheme", "MASTER_PORT=", "CLUSTERENV_TIMEOUT="),
		bad("RANK=4 WORLD_SIZE=4 MASTER_ADDR=a", "from 0 to 3"),
		bad("RANK=0", "WORLD_SIZE is not set"),
		bad("WORLD_SIZE=2", "RANK is not set", "MASTER_ADDR"),
		bad("RANK=0 WORLD_SIZE=99999999999999999999", "WORLD_SIZE="),
		bad(`RANK=0 WORLD_SIZE=2 MASTER_ADDR="a"`, "no quotes"),
		bad("RANK=0 WORLD_SIZE=2 MASTER_ADDR=a,b", "one host"),
		bad("RANK=0 WORLD_SIZE=2 MASTER_ADDR=a:1 MASTER_PORT=2", "differs from MASTER_PORT=2"),
		bad("RANK=0 WORLD_SIZE=4 MASTER_ADDR=a LOCAL_WORLD_SIZE=4 NNODES=2", "LOCAL_WORLD_SIZE", "NNODES"),
		bad("TORCHELASTIC_RUN_ID=x", "RANK is not set", "WORLD_SIZE is not set", "MASTER_ADDR is not set"),
		bad("OMPI_COMM_WORLD_RANK=1", "OMPI_COMM_WORLD_SIZE is not set"),
		bad(ompiRank+"OMPI_COMM_WORLD_LOCAL_RANK=2 OMPI_MCA_orte_hnp_uri=tcp://a", "OMPI_COMM_WORLD_LOCAL_RANK=", "OMPI_MCA_orte_hnp_uri="),
		bad("MPI_LOCALRANKID=x PMI_RANK=2 PMI_SIZE=2 PMI_FD=y", "MPI_LOCALRANKID=", "PMI_RANK=", "PMI_FD="),
		bad("MPI_LOCALRANKID=0 PMI_ID=0 PMI_PORT=a:1", "-pmi-port"),
		bad("PMIX_RANK=1", "only the MPI library"),
		bad(slurmTask+"SLURM_PROCID=-1 SLURM_JOB_ID=x SLURM_STEP_NODELIST=cn[01- SLURM_STEP_TASKS_PER_NODE=2(x",
			"SLURM_PROCID=", "SLURM_JOB_ID=", "SLURM_STEP_NODELIST=", "SLURM_STEP_TASKS_PER_NODE="),
		bad(slurmTask+"SLURM_GTIDS=0,1", "lacks this task"),
		bad(slurmTask+"SLURM_STEP_TASKS_PER_NODE=3(x2)", "want 4 tasks on 2 nodes"),
		bad(slurmTask+"SLURM_STEP_NODELIST=", "SLURM_STEP_NODELIST is not set"),
		bad("CLUSTERENV_RUN={}", "CLUSTERENV_RUN="),
		bad("CLUSTERENV_LAUNCHER=slrum", "want one of", "slurm"),
		bad("CLUSTERENV_LAUNCHER=slurm SLURM_JOB_ID=1", "did not start this process"),
	})
}
