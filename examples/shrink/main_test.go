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

func TestSurvivorsFinish(t *testing.T) {
	program, job := lab.Build(t, "github.com/clusterenv/sdk/examples/shrink"), rand.Text()
	var ranks sync.WaitGroup
	for rank := range 4 {
		ranks.Go(func() {
			cmd := exec.CommandContext(t.Context(), program, "-crash", "0")
			cmd.Env = []string{fmt.Sprint("RANK=", rank), "WORLD_SIZE=4", "MASTER_ADDR=127.0.0.1", "CLUSTERENV_JOB_ID=" + job}
			out, err := cmd.CombinedOutput()
			want := fmt.Sprintf("rank %d of 3: [0 1000 2000 3000 4000 5000 6000 7000 8000 9000]\n", rank-1)
			if rank > 0 && (err != nil || !strings.HasSuffix(string(out), want) || !strings.Contains(string(out), "rank 0 on")) {
				t.Errorf("rank %d: %v: %s", rank, err, out)
			}
		})
	}
	ranks.Wait()
}
