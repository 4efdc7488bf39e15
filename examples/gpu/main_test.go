package main

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/clusterenv/sdk/internal/testenv/cudatest"
	"github.com/clusterenv/sdk/internal/testenv/lab"
)

// This runs on the stand-ins for libcuda and libnccl, not on a GPU.
func TestFourRanks(t *testing.T) {
	env := append(os.Environ(), cudatest.Env(t)...)
	launcher, example := lab.Build(t, "github.com/clusterenv/sdk/cmd/clusterenv"), lab.Build(t, ".")
	for gpus, backend := range map[int]string{4: "nccl", 2: "ring"} {
		cmd := exec.CommandContext(t.Context(), launcher, "run", "-n", "4", "--", example)
		cmd.Env = append(env, fmt.Sprint("DOUBLE_DEVICES=", gpus))
		out, err := cmd.CombinedOutput()
		if err != nil || strings.Contains(string(out), "VIOLATION") {
			t.Fatalf("%v\n%s", err, out)
		}
		for rank := range 4 {
			if want := fmt.Sprintf("rank %d on GPU %d: the mean is 1.5, through %s\n", rank, rank%gpus, backend); !strings.Contains(string(out), want) {
				t.Errorf("no %q in:\n%s", want, out)
			}
		}
	}
}
