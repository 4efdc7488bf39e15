package clusterenv_test

import (
	"fmt"
	"log"
	"os"
	"os/exec"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/clusterenv/sdk/clusterenv"
	"github.com/clusterenv/sdk/internal/sys"
)

func rankFiveOfEight() clusterenv.ClusterInfo {
	return clusterenv.ClusterInfo{
		Launcher: "slurm", JobID: "slurm-7.0", Rank: 5, WorldSize: 8, LocalRank: 1, LocalSize: 4,
		NodeRank: 1, NumNodes: 2, CoordinatorAddr: "192.0.2.7", Port: 61447,
	}
}

func ExampleVariables() {
	ranks, err := clusterenv.Assign("run-7", []clusterenv.Host{{Addr: "[fd00::1]:29500", Slots: 4}, {Addr: "fd00::2", Slots: 4}})
	if err != nil {
		log.Fatal(err)
	}
	for _, variable := range clusterenv.Variables(ranks[5], nil) {
		if !strings.HasPrefix(variable, "CLUSTERENV_") {
			fmt.Println(variable)
		}
	}
	// Output:
	// GROUP_RANK=1
	// GROUP_WORLD_SIZE=2
	// JAX_COORDINATOR_ADDRESS=[fd00::1]:29500
	// JAX_NUM_PROCESSES=8
	// JAX_PROCESS_ID=5
	// LOCAL_RANK=1
	// LOCAL_SIZE=4
	// LOCAL_WORLD_SIZE=4
	// MASTER_ADDR=fd00::1
	// MASTER_PORT=29500
	// NODE_RANK=1
	// RANK=5
	// TORCHELASTIC_RUN_ID=
	// WORLD_SIZE=8
}

func TestEnviron(t *testing.T) {
	type info = clusterenv.ClusterInfo
	perNode := func(i *info) { i.Rank, i.WorldSize, i.LocalRank, i.LocalSize = 1, 2, 0, 1 }
	for _, tt := range []struct {
		name   string
		change func(*info)
		base   string
		want   string // a bare name must be unset
	}{
		{"stale values go, others stay", nil, "RANK=0 RANK=9 HOME=/h", "RANK=5 HOME=/h"},
		{"a forced detector is not passed on", nil, "CLUSTERENV_LAUNCHER=slurm", "CLUSTERENV_LAUNCHER="},
		{"JAX keeps off torchrun's port", nil, "TORCHELASTIC_USE_AGENT_STORE=True MASTER_PORT=61447",
			"TORCHELASTIC_USE_AGENT_STORE=True MASTER_PORT=61447 JAX_COORDINATOR_ADDRESS=192.0.2.7:61448"},
		{"an outer torchrun's store is not ours", nil, "TORCHELASTIC_USE_AGENT_STORE=True MASTER_PORT=29500",
			"TORCHELASTIC_USE_AGENT_STORE=False JAX_COORDINATOR_ADDRESS=192.0.2.7:61447"},
		{"the user's devices stand", nil, "JAX_LOCAL_DEVICE_IDS=2,3", "JAX_LOCAL_DEVICE_IDS=2,3"},
		{"one visible GPU", nil, "CUDA_VISIBLE_DEVICES=3", "JAX_LOCAL_DEVICE_IDS=0"},
		{"several visible GPUs", nil, "CUDA_VISIBLE_DEVICES=4,5,6,7", "JAX_LOCAL_DEVICE_IDS=1 PET_NNODES"},
		{"one process on each node", perNode, "", "JAX_LOCAL_DEVICE_IDS PET_NNODES=2 PET_NODE_RANK=1 PET_MASTER_ADDR=192.0.2.7 PET_MASTER_PORT=61447"},
		{"a list that ends early", nil, "CUDA_VISIBLE_DEVICES=2,-1", "JAX_LOCAL_DEVICE_IDS=0"},
		{"no visible GPU", nil, "CUDA_VISIBLE_DEVICES=", "JAX_LOCAL_DEVICE_IDS"},
		{"fewer GPUs than ranks", func(i *info) { i.LocalRank = 3 }, "CUDA_VISIBLE_DEVICES=6,7", "JAX_LOCAL_DEVICE_IDS=1"},
		{"GPUs bound to the task", nil, "CUDA_VISIBLE_DEVICES=0,1 SLURM_GPUS_PER_TASK=h100:2", "JAX_LOCAL_DEVICE_IDS=0,1"},
		{"a task has its node's GPUs", perNode, "CUDA_VISIBLE_DEVICES=0,1,2,3 SLURM_LOCALID=0", "JAX_LOCAL_DEVICE_IDS=0,1,2,3 OMP_NUM_THREADS"},
		{"a task's CPUs", nil, "SLURM_CPUS_PER_TASK=1", "OMP_NUM_THREADS=1"},
		{"the user's threads and interface stand", nil, "OMP_NUM_THREADS=7 GLOO_SOCKET_IFNAME=x", "OMP_NUM_THREADS=7 GLOO_SOCKET_IFNAME=x TP_SOCKET_IFNAME"},
		{"a proxy", nil, "http_proxy=http://p no_proxy=a,.b", "no_grpc_proxy=a,.b,192.0.2.7 no_proxy=a,.b http_proxy=http://p"},
		{"a proxy with gRPC's own exceptions", nil, "https_proxy=http://p no_proxy=a no_grpc_proxy=c", "no_grpc_proxy=c,192.0.2.7"},
		{"no proxy", nil, "no_proxy=a", "no_grpc_proxy"},
		{"a virtual local rank", func(i *info) { i.Launcher = "torchrun" }, "RANK=5 LOCAL_RANK=0 CUDA_VISIBLE_DEVICES=1", "LOCAL_RANK=0 JAX_LOCAL_DEVICE_IDS=0"},
		{"sizes left zero", func(i *info) { i.LocalRank, i.LocalSize, i.NodeRank, i.NumNodes = 0, 0, 0, 0 },
			"", "RANK=5 LOCAL_RANK LOCAL_WORLD_SIZE NODE_RANK GROUP_WORLD_SIZE CLUSTERENV_RUN"},
		{"Lightning under mpirun", func(i *info) { i.Launcher = "openmpi" }, "", "TORCHELASTIC_RUN_ID="},
		{"torchrun's id stands", func(i *info) { i.Launcher = "torchrun" }, "TORCHELASTIC_RUN_ID=x", "TORCHELASTIC_RUN_ID=x"},
		{"offline", func(i *info) { i.NodeRank, i.NumNodes, i.CoordinatorAddr = clusterenv.Unknown, clusterenv.Unknown, "" },
			"", "RANK=5 NODE_RANK GROUP_WORLD_SIZE MASTER_ADDR JAX_COORDINATOR_ADDRESS CLUSTERENV_RUN"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			info, base := rankFiveOfEight(), strings.Fields(tt.base)
			if tt.change != nil {
				tt.change(&info)
			}
			env := clusterenv.Environ(info, base)
			for entry := range strings.FieldsSeq(tt.want) {
				name, _, wantSet := strings.Cut(entry, "=")
				others := sys.EnvWithout(env, func(n string) bool { return n != name })
				if wantSet && !slices.Equal(others, []string{entry}) || !wantSet && len(others) > 0 {
					t.Errorf("got %q, want %s", others, entry)
				}
			}
			if !slices.Equal(base, strings.Fields(tt.base)) {
				t.Errorf("base became %q", base)
			}
		})
	}
}

func TestNoVariablesForAnInvalidPlace(t *testing.T) {
	type info = clusterenv.ClusterInfo
	for want, change := range map[string]func(*info){
		"WorldSize is 0":  func(i *info) { *i = info{} },
		"Rank is 8":       func(i *info) { i.Rank = 8 },
		"Rank is -1":      func(i *info) { i.Rank = clusterenv.Unknown },
		"LocalRank is 4":  func(i *info) { i.LocalRank = 4 },
		"LocalSize is -2": func(i *info) { i.LocalSize = -2 },
		"NodeRank is 2":   func(i *info) { i.NodeRank = 2 },
		"cannot make":     func(i *info) { i.LocalSize = 8 },
		"Port is 70000":   func(i *info) { i.Port = 70000 },
		"CoordinatorAddr": func(i *info) { i.CoordinatorAddr = "a:1" },
	} {
		bad, base := rankFiveOfEight(), []string{"HOME=/h"}
		change(&bad)
		if err := bad.Validate(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		if vars, env := clusterenv.Variables(bad, base), clusterenv.Environ(bad, base); vars != nil || !slices.Equal(env, base) {
			t.Errorf("%s: got %q and %q", want, vars, env)
		}
	}
}

func TestAChildDetectsTheSame(t *testing.T) {
	perNode := rankFiveOfEight()
	perNode.Launcher, perNode.Rank, perNode.WorldSize, perNode.LocalRank, perNode.LocalSize = "openmpi", 1, 2, 0, 1
	for _, want := range []clusterenv.ClusterInfo{rankFiveOfEight(), perNode} {
		env := clusterenv.Environ(want, []string{"CLUSTERENV_LAUNCHER=" + want.Launcher})
		got, err := clusterenv.Detect(clusterenv.WithEnviron(env), clusterenv.WithOffline())
		for _, note := range got.Notes {
			if note.Kind == "warning" {
				t.Errorf("warned: %s", note.Text)
			}
		}
		if got.Notes = nil; err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, %v; want %+v", got, err, want)
		}
	}
}

func ExampleEnviron() {
	info, err := clusterenv.Detect(clusterenv.WithLauncher("local"))
	if err != nil {
		log.Fatal(err)
	}
	cmd := exec.Command("sh", "-c", "echo rank $RANK of $WORLD_SIZE")
	cmd.Env, cmd.Stdout = clusterenv.Environ(info, os.Environ()), os.Stdout
	if err := cmd.Run(); err != nil {
		log.Fatal(err)
	}
	// Output: rank 0 of 1
}

// With no ancestors to go by, as in a container, the launcher's own id shows that the job is new.
func TestAJobThatAJobStartsIsNew(t *testing.T) {
	first := strings.Fields(slurmStep + " SLURM_STEP_NODELIST=192.0.2.[1-2] SLURMD_NODENAME=192.0.2.2 CLUSTERENV_COORDINATOR=192.0.2.1 CLUSTERENV_JOB_ID=first MASTER_PORT=1234 CUDA_VISIBLE_DEVICES=0,1")
	info, err := clusterenv.Detect(clusterenv.WithEnviron(first))
	if err != nil {
		t.Fatal(err)
	}
	second := sys.MergeEnv(clusterenv.Environ(info, first),
		"SLURM_JOB_ID=9", "SLURM_PROCID=2", "SLURM_LOCALID=0", "SLURM_STEP_NODELIST=192.0.2.[5-6]", "SLURMD_NODENAME=192.0.2.6")
	info, err = clusterenv.Detect(clusterenv.WithEnviron(second))
	if got := fmt.Sprintln(info.JobID, info.Rank, info.Coordinator(), err); got != "slurm-9.0 2 192.0.2.5:1234 <nil>\n" {
		t.Errorf("the second job is %s", got)
	}
	env := clusterenv.Environ(info, second)
	for name, want := range map[string]string{"JAX_LOCAL_DEVICE_IDS": "0", "MASTER_ADDR": "192.0.2.5", "CLUSTERENV_COORDINATOR": "", "CLUSTERENV_JOB_ID": ""} {
		if got := sys.Getenv(env, name); got != want {
			t.Errorf("%s is %q, want %q", name, got, want)
		}
	}
}

func TestABatchJobThatARankSubmitsIsNew(t *testing.T) {
	const gridEngine = "SGE_JOB_SPOOL_DIR=/spool JOB_ID="
	ofRun := rankFiveOfEight()
	ofRun.Launcher = "run"
	assigned, err := clusterenv.Assign("j", []clusterenv.Host{{Addr: "192.0.2.7", Slots: 8}})
	if err != nil {
		t.Fatal(err)
	}
	for _, tt := range []struct {
		info          clusterenv.ClusterInfo
		before, after string
		want          string // the launcher
	}{
		{ofRun, "", "LSB_JOBID=2", "local"},
		{ofRun, "", "PBS_JOBID=2.server", "local"},
		{ofRun, "", gridEngine + "2", "local"},
		{ofRun, gridEngine + "1", "JOB_ID=2", "local"},
		{ofRun, "LSB_JOBID=1", "LSB_JOBID=2", "local"},
		{ofRun, "LSB_JOBID=1", "", "run"},
		{ofRun, "", "JOB_ID=2", "run"},
		{assigned[5], "", "LSB_JOBID=2", "assign"},
	} {
		env := sys.MergeEnv(clusterenv.Environ(tt.info, strings.Fields(tt.before)), strings.Fields(tt.after)...)
		if got, err := clusterenv.Detect(clusterenv.WithEnviron(env), clusterenv.WithOffline()); err != nil || got.Launcher != tt.want {
			t.Errorf("%s with %q, then %q: got %s, %v; want %s", tt.info.Launcher, tt.before, tt.after, got.Launcher, err, tt.want)
		}
	}
}
