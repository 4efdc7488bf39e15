package python_test

import (
	"context"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/clusterenv/sdk/internal/testenv/lab"
)

// wantWeight is what ten steps of descent reach on all the samples. A rank that
// trained on its share alone would be off by more than 1e-4.
func wantWeight() float64 {
	const samples = 240
	meanSquare := (samples + 1.0) / (3 * (samples - 1))
	return 3 * (1 - math.Pow(1-0.2*meanSquare, 10))
}

func TestLongAcrossThreeHosts(t *testing.T) {
	lab.Long(t)
	python, ompi5 := lab.Peer(t, "py"), lab.Peer(t, "ompi5")
	binary := lab.Build(t, "github.com/clusterenv/sdk/cmd/clusterenv")
	l := lab.Start(t, 3)
	l.StartSlurm(t)
	if err := os.CopyFS(l.Dir(), os.DirFS(".")); err != nil {
		t.Fatal(err)
	}

	// mpirun's daemons get no PATH, so these name the programs in full.
	words := strings.NewReplacer(
		"MPIRUN5", ompi5+"/bin/mpirun --allow-run-as-root --bind-to none --prtemca plm_ssh_agent "+l.Rsh(),
		"MPIEXEC", lab.Tool(t, "mpiexec.mpich")+" -launcher ssh -launcher-exec "+l.Rsh(),
		"CLUSTERENV", binary, "PYTHON", python+"/bin/python",
		"UNEVEN", "sh -c 'exec "+binary+` run -n $((1 + SLURM_NODEID % 2)) -- "$@"' sh`,
	)
	for _, tt := range []struct {
		name    string
		ranks   int
		command string
	}{
		{"torch/exec/mpirun", 3, "MPIRUN5 -H node11,node9,node10 CLUSTERENV exec -- PYTHON train_torch.py"},
		{"torch/exec/sbatch", 3, "sbatch --wait -o out train.sbatch; s=$?; cat out; exit $s"},
		{"torch/run/srun", 4, "srun -N3 UNEVEN PYTHON train_torch.py"},
		{"jax/exec/mpirun", 3, "MPIEXEC -hosts node9,node10,node11 -n 3 CLUSTERENV exec -- PYTHON train_jax.py"},
		{"jax/exec/srun", 3, "srun -N3 CLUSTERENV exec -- PYTHON train_jax.py"},
		{"jax/run/srun", 4, "srun -N3 UNEVEN PYTHON train_jax.py"},
		{"lightning/run/srun", 4, "srun -N2 CLUSTERENV run -n 2 -- PYTHON train_lightning.py"},
		// The first exec configures torchrun, and the second keeps JAX off the port that torchrun holds.
		{"jax/exec/torchrun/exec/srun", 2, "srun -N2 CLUSTERENV exec -- torchrun --no-python CLUSTERENV exec -- PYTHON train_jax.py"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), 4*time.Minute)
			defer cancel()
			cmd := l.Command(ctx, "login", "bash", "-c", words.Replace(tt.command))
			cmd.Env = append(cmd.Env, "PATH="+filepath.Dir(binary)+":"+python+"/bin:/usr/sbin:/usr/bin:/sbin:/bin")
			out, err := cmd.CombinedOutput()
			if err != nil {
				t.Fatalf("%v\n%s", err, out)
			}
			var ranks []int
			for line := range strings.Lines(string(out)) {
				var rank, size int
				var weight float64
				if _, err := fmt.Sscanf(line, "rank %d of %d weight %g", &rank, &size, &weight); err != nil {
					continue
				}
				if ranks = append(ranks, rank); size != tt.ranks || math.Abs(weight-wantWeight()) > 1e-5 {
					t.Errorf("got %q, want %d ranks and the weight %.6f", line, tt.ranks, wantWeight())
				}
			}
			if slices.Sort(ranks); !slices.Equal(ranks, []int{0, 1, 2, 3}[:tt.ranks]) {
				t.Errorf("the ranks %v finished\n%s", ranks, out)
			}
		})
	}
}
