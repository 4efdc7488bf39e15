package detectors_test

import (
	"os"
	"testing"
)

func TestLSF(t *testing.T)  { runPlatformCases(t, lsfCases) }
func TestFlux(t *testing.T) { runPlatformCases(t, fluxCases) }

func TestPALS(t *testing.T) {
	// Ranks 0 to 4 are on node9, node10, node11, node9 and node9.
	file, err := os.ReadFile("../internal/launcher/apinfo/testdata/cyclic.apinfo")
	if err != nil {
		t.Fatal(err)
	}
	files := map[string]string{"apinfo": string(file)}
	runPlatformCases(t, append(palsCases, []platformCase{
		{
			name: "no variable gives the size", vars: platformVars("PALS_RANKID=3 PALS_APID=a1 PALS_APINFO=DIR/apinfo PALS_PMI=pmix"), files: files,
			want: "pals 3/5 local 1/3 node 0/3 node9", addrs: "[[node9] [node10] [node11]]",
		},
		{
			name: "an outer job's PMI_SIZE", vars: platformVars("PALS_RANKID=2 PALS_APINFO=DIR/apinfo PMI_RANK=0 PMI_SIZE=1"), files: files,
			want: "pals 2/5 local 0/1 node 2/3 node9",
		},
		{
			name: "another application's file", vars: platformVars(palsRank + "PALS_APINFO=DIR/apinfo MASTER_ADDR=cn01"), files: files,
			want: "pals 6/8 local 2/4 node 1/? cn01", warning: "it has 5 ranks, but PMI_SIZE is 8",
		},
		{name: "a rank past the file's", vars: platformVars("PALS_RANKID=5 PALS_APINFO=DIR/apinfo"), files: files, errs: []string{"PALS_RANKID", "0 to 4"}},
	}...))
}

const jsrunRank = "LSB_JOBID=77 JSM_NAMESPACE_RANK=3 JSM_NAMESPACE_SIZE=4 JSM_NAMESPACE_LOCAL_RANK=1 JSM_NAMESPACE_LOCAL_SIZE=2 "

var lsfCases = []platformCase{
	{
		name: "the launch node runs no rank", host: "cn02.site", vars: platformVars(jsrunRank+"LSB_JOBINDEX=5 PMIX_NAMESPACE=2", "LSB_MCPU_HOSTS=launch1 1 cn01 42 cn02 42"),
		want: "lsf 3/4 local 1/2 node 1/2 cn01", job: "lsf-77-5-2",
	},
	{
		name: "the launch node computes too", host: "cn02", vars: platformVars(jsrunRank, "LSB_HOSTS=cn01 cn01 cn02 cn02"),
		want: "lsf 3/4 local 1/2 node 1/2 cn01",
	},
	{
		name: "rank file", host: "cn02", vars: platformVars(jsrunRank + "LSB_DJOB_RANKFILE=DIR/ranks"),
		files: map[string]string{"ranks": "\uFEFFlaunch1\r\ncn01\r\ncn01 \r\n\r\ncn02\r\ncn02"}, want: "lsf 3/4 local 1/2 node 1/2 cn01",
	},
	{
		name: "with the variables of Spectrum MPI", host: "cn02",
		vars: platformVars(jsrunRank+"OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_RANK=1 OMPI_COMM_WORLD_LOCAL_SIZE=2 PMIX_RANK=3",
			"LSB_MCPU_HOSTS=launch1 1 cn01 2 cn02 2"),
		want: "lsf 3/4 local 1/2 node 1/2 cn01",
	},
	{
		name: "a step on part of the allocation", host: "cn03", vars: platformVars(jsrunRank, "LSB_MCPU_HOSTS=launch1 1 cn01 2 cn02 2 cn03 2"),
		want: "lsf 3/4 local 1/2 node ?/?",
	},
	{
		name: "one node", vars: platformVars("LSB_JOBID=77 JSM_NAMESPACE_RANK=1 JSM_NAMESPACE_SIZE=2 JSM_NAMESPACE_LOCAL_SIZE=2"),
		want: "lsf 1/2 local 1/2 node 0/1 127.0.0.1",
	},
	{
		name: "every fault at once", vars: platformVars("JSM_NAMESPACE_RANK=x JSM_NAMESPACE_LOCAL_RANK=-1", "LSB_MCPU_HOSTS=cn01 2 cn02"),
		errs: []string{"JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE", "JSM_NAMESPACE_LOCAL_RANK", "LSB_MCPU_HOSTS"},
	},
	{name: "a rank file that never ends", vars: platformVars(jsrunRank + "LSB_DJOB_RANKFILE=/dev/zero"), errs: []string{"LSB_DJOB_RANKFILE", "not a regular file"}},
	{
		name: "the job's script", vars: platformVars("LSB_JOBID=77", "LSB_MCPU_HOSTS=cn01 99999999999 cn02 4"),
		want: platformAlone, warning: "put jsrun or mpirun before",
	},
	{
		name: "blaunch", host: "cn02", vars: platformVars("LSB_JOBID=77 LSF_PM_TASKID=2 CLUSTERENV_NUM_NODES=3", "LSB_MCPU_HOSTS=cn01 8 cn02 8 cn03 8"),
		want: "lsf 1/3 local 0/1 node 1/3 cn01", job: "lsf-77",
	},
	{name: "blaunch on one slot", vars: platformVars("LSB_JOBID=77 LSF_PM_TASKID=1", "LSB_MCPU_HOSTS=cn01 1"), want: platformAlone},
	{name: "blaunch with no size", vars: platformVars("LSB_JOBID=77 LSF_PM_TASKID=2"), errs: []string{"CLUSTERENV_NUM_NODES"}},
	{
		name: "blaunch with two tasks on a host", host: "cn01", vars: platformVars("LSF_PM_TASKID=2 CLUSTERENV_NUM_NODES=2", "LSB_MCPU_HOSTS=cn01 2 cn02 2"),
		errs: []string{"LSF_PM_TASKID", "one task on each host"},
	},
}

const palsRank = "PBS_JOBID=9.pbs PALS_APID=a1 PALS_RANKID=6 PALS_LOCAL_RANKID=2 PALS_LOCAL_SIZE=4 PALS_NODEID=1 PMI_RANK=6 PMI_SIZE=8 "

var palsCases = []platformCase{
	{
		name: "node file", host: "cn02", vars: platformVars(palsRank + "PBS_NODEFILE=DIR/nodes"),
		files: map[string]string{"nodes": "# mine\ncn01.hsn.site\ncn01.hsn.site\ncn02.hsn.site\n"},
		want:  "pals 6/8 local 2/4 node 1/? cn01.hsn.site", job: "pals-a1",
	},
	{
		name: "mpiexec had its own hosts", host: "cn04", vars: platformVars(palsRank + "PBS_NODEFILE=DIR/nodes"),
		files: map[string]string{"nodes": "cn01\ncn02\ncn03\ncn04\n"}, errs: []string{"PBS_NODEFILE", "node 3 there", "MASTER_ADDR"},
	},
	{name: "the node file is on another host", vars: platformVars(palsRank + "PBS_NODEFILE=DIR/nodes"), errs: []string{"PBS_NODEFILE", "MASTER_ADDR"}},
	{
		name: "MASTER_ADDR needs no node file", vars: platformVars(palsRank + "PBS_NODEFILE=DIR/nodes MASTER_ADDR=[fd00::1]:29500"),
		want: "pals 6/8 local 2/4 node 1/? fd00::1", port: 29500,
	},
	{name: "no size", vars: platformVars("PALS_RANKID=6 PALS_LOCAL_SIZE=4"), errs: []string{"PALS_APINFO", "WORLD_SIZE"}},
	{name: "the user's size", vars: platformVars("PALS_RANKID=6 PALS_LOCAL_SIZE=4 WORLD_SIZE=8 MASTER_ADDR=cn01"), want: "pals 6/8 local ?/4 node ?/? cn01"},
	{
		name: "imitated by Slurm",
		vars: platformVars("PALS_RANKID=1 PALS_APID=12.0 SLURM_JOB_ID=12 SLURM_STEP_ID=0 SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2 SLURM_STEP_NODELIST=cn[1-2]"),
		want: "slurm 1/2 local 0/1 node 1/2 cn1",
	},
	{
		name: "the job's script", vars: platformVars("PBS_JOBID=9.pbs PBS_NODEFILE=DIR/nodes"), files: map[string]string{"nodes": "cn01\ncn02\n"},
		want: platformAlone, warning: "put mpiexec before",
	},
}

const fluxTask = "FLUX_TASK_RANK=5 FLUX_JOB_SIZE=8 FLUX_TASK_LOCAL_ID=1 FLUX_JOB_NNODES=2 PMI_RANK=5 PMI_SIZE=8 PMI_FD=9 "

var fluxCases = []platformCase{
	{name: "UTF-8 locale", vars: platformVars(fluxTask + "FLUX_JOB_ID=ƒ2Ab MASTER_ADDR=cn01"), want: "flux 5/8 local 1/? node ?/2 cn01", job: "flux-f2Ab"},
	{name: "ASCII locale", vars: platformVars(fluxTask + "FLUX_JOB_ID=f2Ab"), want: "flux 5/8 local 1/? node ?/2", job: "flux-f2Ab"},
	{name: "imitating PALS", vars: platformVars(fluxTask + "FLUX_JOB_ID=f2Ab PALS_RANKID=5 PALS_APID=123"), want: "flux 5/8 local 1/? node ?/2"},
	{name: "one node", vars: platformVars("FLUX_TASK_RANK=1 FLUX_JOB_SIZE=3 FLUX_JOB_NNODES=1"), want: "flux 1/3 local 1/3 node 0/1 127.0.0.1"},
	{name: "the batch script", vars: platformVars("FLUX_URI=local:///run/flux/local"), want: platformAlone},
	{name: "every fault at once", vars: platformVars("FLUX_TASK_RANK=1 FLUX_JOB_NNODES=two"), errs: []string{"FLUX_JOB_SIZE", "FLUX_JOB_NNODES"}},
}

func TestOtherLaunchers(t *testing.T) {
	const horovod = "HOROVOD_RANK=2 HOROVOD_SIZE=3 HOROVOD_LOCAL_RANK=0 HOROVOD_GLOO_RENDEZVOUS_ADDR=10.0.0.1 HOROVOD_GLOO_RENDEZVOUS_PORT=5 "
	runPlatformCases(t, []platformCase{
		{name: "Horovod", vars: platformVars(horovod + "HOROVOD_LOCAL_SIZE=1"), want: "horovod 2/3 local 0/1 node ?/?", job: "horovod-5-10.0.0.1"},
		{name: "HTCondor", vars: platformVars("_CONDOR_PROCNO=1 _CONDOR_NPROCS=2 MASTER_ADDR=a"), want: "htcondor 1/2 local ?/? node ?/? a"},
		{name: "HTCondor's ordinary job", vars: platformVars("_CONDOR_PROCNO=0 _CONDOR_NPROCS=1"), want: platformAlone},
		{name: "aprun", vars: platformVars("ALPS_APP_PE=1 ALPS_APP_ID=9 WORLD_SIZE=2 MASTER_ADDR=a"), want: "aprun 1/2 local ?/? node ?/? a", job: "aprun-9"},
		{name: "aprun with no size", vars: platformVars("ALPS_APP_PE=1"), errs: []string{"WORLD_SIZE", "CLUSTERENV_LAUNCHER=mpi"}},
		{name: "Slurm on a Cray", vars: platformVars(slurmTask + "ALPS_APP_PE=3"), want: slurmPlace + "cn01"},
		{name: "Grid Engine's script", vars: platformVars("PE_HOSTFILE=/h NHOSTS=3"), want: platformAlone, warning: "put mpirun before"},
	})
}
