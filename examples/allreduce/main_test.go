package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/clusterenv/sdk/internal/testenv/lab"
)

func TestUnderRealLaunchers(t *testing.T) {
	if testing.Short() {
		t.Skip("starts launchers")
	}
	program, l := lab.Build(t, "github.com/clusterenv/sdk/examples/allreduce"), lab.Start(t, 3)
	l.StartSlurm(t)
	ompi4 := lab.Tool(t, "mpirun.openmpi") + " --allow-run-as-root --bind-to none --mca plm_rsh_agent " + l.Rsh()
	ompi5 := lab.Peer(t, "ompi5") + "/bin/mpirun --allow-run-as-root --bind-to none --prtemca plm_ssh_agent " + l.Rsh()
	mpich := lab.Tool(t, "mpiexec.mpich") + " -launcher ssh -launcher-exec " + l.Rsh()
	for _, launcher := range []string{
		ompi4 + " -H node9:4 -n 4", ompi4 + " -H node9:2,node10,node11 -n 4",
		ompi5 + " -H node9:4 -n 4", ompi5 + " -H node9:2,node10,node11 -n 4",
		mpich + " -hosts node9:2,node10,node11 -n 4",
		"srun -N1 -n4", "srun -N3 -n4",
	} {
		words := append(strings.Fields(launcher), program)
		out, err := l.Command(t.Context(), "node9", words[0], words[1:]...).CombinedOutput()
		for rank := range 4 {
			if err != nil || !strings.Contains(string(out), fmt.Sprintf("rank %d: [4 6]\n", rank)) {
				t.Fatalf("%s: %v:\n%s", launcher, err, out)
			}
		}
	}
}
