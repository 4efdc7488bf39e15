package main

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/clusterenv/sdk/internal/testenv/lab"
)

// Rank 3 fails in the first two attempts, while the others wait.
const script = `if [ $CLUSTERENV_ATTEMPT = 2 ]; then echo $DATA_SHARD; elif [ $RANK = 3 ]; then exit 5; else exec sleep 600; fi`

func wantRanks(t *testing.T, cmd *exec.Cmd) {
	t.Helper()
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	want := []string{"[0] 0-of-4\n", "[1] 1-of-4\n", "[2] 2-of-4\n", "[3] 3-of-4\n"}
	if got := slices.Sorted(strings.Lines(string(out))); err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v\n%s", got, err, &stderr)
	}
}

func TestLauncher(t *testing.T) {
	binary := lab.Build(t, ".")
	t.Run("alone", func(t *testing.T) {
		wantRanks(t, exec.CommandContext(t.Context(), binary, "-n", "4", "-restarts", "2", "sh", "-c", script))

		tooFew := exec.CommandContext(t.Context(), binary, "-n", "4", "-restarts", "1", "sh", "-c", script)
		if out, _ := tooFew.CombinedOutput(); tooFew.ProcessState.ExitCode() != 5 {
			t.Errorf("got %v, want status 5\n%s", tooFew.ProcessState, out)
		}
	})
	t.Run("srun", func(t *testing.T) {
		l := lab.Start(t, 2)
		l.StartSlurm(t)
		wantRanks(t, l.Command(t.Context(), "login", "srun", "-N2", binary, "-n", "2", "-restarts", "2", "sh", "-c", script))
	})
}
