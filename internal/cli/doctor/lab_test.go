package doctor

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/clusterenv/sdk/internal/testenv/lab"
)

// TestUnderLaunchers runs the command on three hosts. Nothing that node10 sends
// exceeds 40 Mbit/s, and node11 alone sets NCCL_ALGO.
func TestUnderLaunchers(t *testing.T) {
	const secret = "correct-horse-battery"
	l := lab.Start(t, 3)
	binary := lab.Build(t, "github.com/clusterenv/sdk/cmd/clusterenv")
	rank := filepath.Join(l.Dir(), "rank")
	lab.WriteScript(t, rank, fmt.Sprintf(`#!/bin/sh
export CLUSTERENV_SECRET=%s
if [ "$(hostname)" = node11 ]; then export NCCL_ALGO=Tree; fi
exec %s doctor "$@"
`, secret, binary))
	run := func(t *testing.T, host string, words ...string) []byte {
		t.Helper()
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
		defer cancel()
		var stderr bytes.Buffer
		cmd := l.Command(ctx, host, words[0], words[1:]...)
		cmd.Stderr = &stderr
		out, err := cmd.Output()
		if all := string(out) + stderr.String(); err != nil || strings.Contains(all, secret) || strings.ContainsAny(all, "\x1b\r") {
			t.Fatalf("%v failed (%v), or printed progress or the secret:\n%s", words, err, all)
		}
		return out
	}
	// Every link has a limit that even a busy machine reaches.
	for host, rate := range map[string]string{"node9": "400mbit", "node10": "40mbit", "node11": "400mbit"} {
		run(t, host, lab.Tool(t, "tc"), "qdisc", "add", "dev", "eth0", "root", "tbf", "rate", rate, "burst", "64kb", "latency", "50ms")
	}

	t.Run("mpirun", func(t *testing.T) {
		mpirun := filepath.Join(lab.Peer(t, "ompi5"), "bin", "mpirun")
		text := string(run(t, "node9", mpirun, "--allow-run-as-root", "--bind-to", "none", "--prtemca", "plm_ssh_agent", l.Rsh(),
			"-H", "node9:2,node10:2,node11:2", "-n", "6", rank))
		t.Log("\n" + text)
		checkFits(t, text, 32)
		for _, want := range []string{
			"6 ranks on 3 hosts, launcher openmpi", "node10  ranks 2-3", "eth0, MTU 1500", "Allreduce  correct",
			"the link node10 → node11 is slow", "NCCL_ALGO differs: none on node9, node10; Tree on node11", "-x NCCL_ALGO",
			"The job works",
		} {
			if strings.Count(text, want) != 1 {
				t.Errorf("want %q once", want)
			}
		}
	})

	t.Run("srun", func(t *testing.T) {
		l.StartSlurm(t)
		var r Report
		out := run(t, "login", "srun", "-N3", "-n6", "--distribution=cyclic", rank, "--json")
		if err := json.Unmarshal(out, &r); err != nil || !r.OK || r.Launcher != "slurm" || len(r.Hosts) != 3 || len(r.Links) != 6 {
			t.Fatalf("%v in %s", err, out)
		}
		var slow []string
		for _, link := range r.Links {
			if link.Slow && link.Kind == Network {
				slow = append(slow, r.Hosts[link.From%3].Name)
				if link.BytesPerSecond > 1.5*40e6/8 {
					t.Errorf("%+v is faster than its limit", link)
				}
			}
		}
		if fmt.Sprint(slow) != "[node10]" || !strings.HasSuffix(findingWith(&r, "NCCL_ALGO").Text, "Tree on node11") {
			t.Errorf("the links from %v are slow, and the findings are %+v", slow, r.Findings)
		}
	})
}
