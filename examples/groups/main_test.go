package main

import (
	"crypto/rand"
	"fmt"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/clusterenv/sdk/internal/testenv/lab"
)

// serialWeights trains in one plain loop.
func serialWeights() (weights [features]float64) {
	t := newTrainer(false)
	for range steps {
		before := weights
		for i, input := range t.inputs {
			residual := -t.targets[i]
			for j, x := range input {
				residual += before[j] * x
			}
			for j, x := range input {
				weights[j] -= learningRate * residual * x / samples
			}
		}
	}
	return weights
}

func TestSurvivorsReachTheSameModel(t *testing.T) {
	program, weights := lab.Build(t, "github.com/clusterenv/sdk/examples/groups"), serialWeights()
	for crash, grid := range map[int]string{-1: "2 x 3", 0: "1 x 5", 4: "1 x 5"} {
		job, want := rand.Text(), fmt.Sprintf("of %s: weights %.4f\n", grid, weights[:3])
		var ranks sync.WaitGroup
		for rank := range 6 {
			ranks.Go(func() {
				cmd := exec.CommandContext(t.Context(), program, "-crash", fmt.Sprint(crash))
				cmd.Env = []string{fmt.Sprint("RANK=", rank), "WORLD_SIZE=6", "MASTER_ADDR=127.0.0.1", "CLUSTERENV_JOB_ID=" + job}
				out, err := cmd.CombinedOutput()
				blamed := crash < 0 || strings.Contains(string(out), fmt.Sprintf("collective: rank %d on", crash))
				if rank != crash && (err != nil || !blamed || !strings.HasSuffix(string(out), want)) {
					t.Errorf("rank %d, with -crash %d: %v: %s", rank, crash, err, out)
				}
			})
		}
		ranks.Wait()
	}
}
