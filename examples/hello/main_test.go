package main

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/clusterenv/sdk/internal/testenv/lab"
)

func TestAlone(t *testing.T) {
	cmd := exec.Command(lab.Build(t, "."))
	cmd.Env = []string{}
	out, err := cmd.CombinedOutput()
	if err != nil || !strings.HasPrefix(string(out), "hello from rank 0 of 1, local rank 0 on node 0 of 1, under local; rank 0 is at 127.0.0.1:") {
		t.Errorf("got %q, %v", out, err)
	}
}

func TestUnderMpirun(t *testing.T) {
	mpirun, l := lab.Tool(t, "mpirun.openmpi"), lab.Start(t, 2)
	out, err := l.Command(t.Context(), "login", mpirun, "--allow-run-as-root", "--mca", "plm_rsh_agent", l.Rsh(),
		"--bind-to", "none", "-H", "node10:1,node9:2", "-n", "3", lab.Build(t, ".")).CombinedOutput()
	if err != nil || !strings.Contains(string(out), "hello from rank 2 of 3, local rank 1 on node 1 of 2, under openmpi") {
		t.Errorf("got %q, %v", out, err)
	}
}
