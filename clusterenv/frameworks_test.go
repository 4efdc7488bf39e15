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
		NodeRank: 1, NumNodes: 2, CoordinatorAddr: "node1", Port: 61447,
	}
}

func ExampleVariables() {
	info := clusterenv.ClusterInfo{
		Launcher: "slurm", JobID: "slurm-7.0", Rank: 5, WorldSize: 8, LocalRank: 1, LocalSize: 4,
		NodeRank: 1, NumNodes: 2, CoordinatorAddr: "fd00::1", Port: 61447,
	}
	for _, variable := range clusterenv.Variables(info, nil) {
		fmt.Println(variable)
	}
	// Output:
	// CLUSTERENV_RUN={"coordinator_addr":"fd00::1","job_id":"slurm-7.0","launcher":"slurm","local_rank":1,"local_size":4,"node_rank":1,"num_nodes":2,"port":61447,"rank":5,"world_size":8}
	// GROUP_RANK=1
	// GROUP_WORLD_SIZE=2
	// JAX_COORDINATOR_ADDRESS=[fd00::1]:61447
	// JAX_LOCAL_DEVICE_IDS=1
	// JAX_NUM_PROCESSES=8
	// JAX_PROCESS_ID=5
	// LOCAL_RANK=1
	// LOCAL_SIZE=4
	// LOCAL_WORLD_SIZE=4
	// MASTER_ADDR=fd00::1
	// MASTER_PORT=61447
	// NODE_RANK=1
	// RANK=5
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
			"TORCHELASTIC_USE_AGENT_STORE=True MASTER_PORT=61447 JAX_COORDINATOR_ADDRESS=node1:61448"},
		{"an outer torchrun's store is not ours", nil, "TORCHELASTIC_USE_AGENT_STORE=True MASTER_PORT=29500",
			"TORCHELASTIC_USE_AGENT_STORE=False JAX_COORDINATOR_ADDRESS=node1:61447"},
		{"the user's devices stand", nil, "JAX_LOCAL_DEVICE_IDS=2,3", "JAX_LOCAL_DEVICE_IDS=2,3"},
		{"one visible GPU", nil, "CUDA_VISIBLE_DEVICES=3", "JAX_LOCAL_DEVICE_IDS=0"},
		{"several visible GPUs", nil, "CUDA_VISIBLE_DEVICES=4,5,6,7", "JAX_LOCAL_DEVICE_IDS=1 PET_NNODES"},
		{"one process on each node", perNode, "", "JAX_LOCAL_DEVICE_IDS PET_NNODES=2 PET_NODE_RANK=1 PET_MASTER_ADDR=node1 PET_MASTER_PORT=61447"},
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
