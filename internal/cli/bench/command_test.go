package bench

import (
	"bytes"
	"os/exec"
	"regexp"
	"runtime"
	"testing"

	"github.com/clusterenv/sdk/internal/testenv/lab"
)

func TestCommand(t *testing.T) {
	binary := lab.Build(t, "github.com/clusterenv/sdk/cmd/clusterenv")
	for _, c := range []struct {
		args           []string
		status         int
		stdout, stderr string
	}{
		{
			args:   []string{"-n", "3", "--json", "--buffers", "shared", "alltoall", "64K"},
			stdout: `^\{"op":"alltoall","ranks":3,"bytes":65536,"time_us":\d+\.\d{3}\}\n$`,
		},
		{
			args:   []string{"-n", "2", "allreduce", "1K"},
			stdout: `^(#.*\n)+ +1024 +256 +float +sum +-1(( +[\d.]+){3} +0){2}\n# Out of bounds values : 0 OK\n#.*\n$`,
		},
		{args: []string{"--json", "barrier"}, stdout: `^\{"op":"barrier","ranks":1,"bytes":0,.*\n$`},
		{args: []string{"-n", "2"}, status: 2, stdout: `^$`, stderr: `^clusterenv: name the operation.*\nRun .*\n$`},
		{args: []string{"-n", "2", "allreduce", "8X"}, status: 2, stdout: `^$`, stderr: `^clusterenv: size "8X".*\nRun .*\n$`},
		{args: []string{"--buffers", "gpu", "allreduce"}, status: 2, stdout: `^$`, stderr: `want heap or shared`},
	} {
		var stderr bytes.Buffer
		cmd := exec.CommandContext(t.Context(), binary, append([]string{"bench"}, c.args...)...)
		cmd.Env, cmd.Stderr = []string{}, &stderr
		stdout, _ := cmd.Output()
		if cmd.ProcessState.ExitCode() != c.status ||
			!regexp.MustCompile(c.stdout).Match(stdout) || !regexp.MustCompile(c.stderr).Match(stderr.Bytes()) {
			t.Errorf("bench %v: %v\n%s%s", c.args, cmd.ProcessState, stdout, &stderr)
		}
	}
}

func TestCheckHostMemory(t *testing.T) {
	if err := CheckHostMemory(1<<20, 4); err != nil {
		t.Error(err)
	}
	if err := CheckHostMemory(1<<40, 1000); err == nil && runtime.GOOS == "linux" {
		t.Error("2,000 TiB fit in this host")
	}
}
