// Package supervision_test runs clusterenv run and clusterenv torchrun as their
// users do: with real PyTorch, on several hosts, and beside torchrun itself.
package supervision_test

import (
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/clusterenv/sdk/internal/testenv/lab"
)

// A suite has the built command.
type suite struct{ binary, testdata string }

func newSuite(t testing.TB) suite {
	testdata, err := filepath.Abs("testdata")
	if err != nil {
		t.Fatal(err)
	}
	return suite{lab.Build(t, "github.com/clusterenv/sdk/cmd/clusterenv"), testdata}
}

func TestLongSupervision(t *testing.T) {
	lab.Long(t)
	s := newSuite(t)
	// These depend on a node's answering in time, so they have the machine to themselves.
	t.Run("Slurm", s.testSlurm)
	t.Run("lost nodes", s.testLostNodes)
	for name, test := range map[string]func(*testing.T){
		"one host": s.testOneHost, "PyTorch": s.testPyTorch, "trials": s.testTrials, "torchrun": s.testTorchrun,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}
}

func bounded(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 4*time.Minute)
	t.Cleanup(cancel)
	return ctx
}

const prelude = `await() { for f; do until [ -e "$f" ]; do sleep 0.02; done; done; }; export -f await; `

// script returns a shell script that finds the command on its PATH, and testdata in $DATA.
func (s suite) script(text string) string {
	return "export PATH='" + filepath.Dir(s.binary) + "':$PATH DATA='" + s.testdata + "'; " + prelude + text
}

// local returns a command that runs a script on this machine, in a new directory.
func (s suite) local(t testing.TB, script string) *exec.Cmd {
	cmd := exec.CommandContext(bounded(t), "bash", "-c", s.script(script))
	cmd.Dir, cmd.WaitDelay = t.TempDir(), 10*time.Second
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + cmd.Dir}
	return cmd
}

// A result is how a command ended.
type result struct {
	status         int
	stdout, stderr string
}

func run(cmd *exec.Cmd) result {
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	_ = cmd.Run()
	return result{cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

func (r result) lastLine() string {
	text := strings.TrimSpace(r.stderr)
	return text[strings.LastIndexByte(text, '\n')+1:]
}

// onHosts runs a script on each host at once, in a new directory that they share.
func (s suite) onHosts(t *testing.T, l *lab.Lab, script string, hosts ...string) (results []result, dir string) {
	dir, results = t.TempDir(), make([]result, len(hosts))
	var wg sync.WaitGroup
	for i, host := range hosts {
		cmd := l.Command(bounded(t), host, "bash", "-c", s.script(script))
		cmd.Dir = dir
		wg.Go(func() { results[i] = run(cmd) })
	}
	wg.Wait()
	return results, dir
}

type report struct {
	Status   int
	Attempts []struct{ Cause *cause }
}

type cause struct {
	Kind, Host, Detail string
	Rank               *int
}

func readReport(t *testing.T, dir, name string) (r report) {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(dir, name))
	if err == nil {
		err = json.Unmarshal(text, &r)
	}
	if err != nil {
		t.Error(err)
	}
	return r
}

func (c *cause) String() string {
	if c == nil {
		return "none"
	}
	rank, _ := json.Marshal(c.Rank)
	return c.Kind + " " + string(rank) + " " + c.Host
}

func (r report) causes() string {
	var all []string
	for _, attempt := range r.Attempts {
		all = append(all, attempt.Cause.String())
	}
	return strings.Join(all, ", ")
}
