//go:build linux

package faults

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/clusterenv/sdk/detectors"
	"github.com/clusterenv/sdk/internal/testenv/lab"
)

const (
	// hang is how long a test waits for what has no promised bound.
	hang = time.Minute
	// soon outlasts a stall of the machine, but not the default peer timeout.
	soon = 10 * time.Second
)

// Counts of float32 on either side of every threshold.
var counts = map[string]int{"small": 8, "large": 1 << 20}

// A rank is a worker process.
type rank struct {
	t       testing.TB
	info    detectors.ClusterInfo
	cmd     *exec.Cmd
	stdin   io.Writer
	replies chan reply
	logFile string
}

// A job is some ranks.
type job []*rank

// infos describes a new job. The layout has a letter for each rank, which stands for its node.
func infos(layout, coordinator string) []detectors.ClusterInfo {
	id := rand.Text()
	all := make([]detectors.ClusterInfo, len(layout))
	for i := range all {
		all[i] = detectors.ClusterInfo{
			JobID: id, Rank: i, WorldSize: len(layout), CoordinatorAddr: coordinator,
			NodeRank: int(layout[i] - 'a'), LocalRank: strings.Count(layout[:i], layout[i:i+1]),
		}
	}
	return all
}

func self(t testing.TB) string {
	if testing.Short() {
		t.Skip("starts processes")
	}
	path, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

func start(t testing.TB, info detectors.ClusterInfo, env ...string) *rank {
	cmd := exec.CommandContext(t.Context(), self(t))
	return startCommand(t, cmd, info, env...)
}

// hostOf returns the lab's host for a rank's node.
func hostOf(info detectors.ClusterInfo) string { return fmt.Sprint("node", 9+info.NodeRank) }

func startInLab(t *testing.T, l *lab.Lab, info detectors.ClusterInfo, env ...string) *rank {
	return startCommand(t, l.Command(t.Context(), hostOf(info), self(t)), info, env...)
}

func startCommand(t testing.TB, cmd *exec.Cmd, info detectors.ClusterInfo, env ...string) *rank {
	t.Helper()
	must := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	r := &rank{t: t, info: info, cmd: cmd, replies: make(chan reply, 16), logFile: filepath.Join(t.TempDir(), "log")}
	text, err := json.Marshal(info)
	must(err)
	cmd.Env = append(append(cmd.Env, workerVar+"="+string(text), "CLUSTERENV_LOG=debug"), env...)
	log, err := os.Create(r.logFile)
	must(err)
	defer log.Close()
	cmd.Stderr = log
	r.stdin, err = cmd.StdinPipe()
	must(err)
	stdout, err := cmd.StdoutPipe()
	must(err)
	must(cmd.Start())
	go func() {
		defer close(r.replies)
		for decoder := json.NewDecoder(stdout); ; {
			var next reply
			if decoder.Decode(&next) != nil {
				return
			}
			r.replies <- next
		}
	}()
	t.Cleanup(func() {
		_ = cmd.Wait() // the test's context has killed it
		if strings.Contains(r.log(), "panic") {
			t.Errorf("rank %d panicked", info.Rank)
		}
		if t.Failed() && r.log() != "" {
			t.Logf("log of rank %d:\n%s", info.Rank, r.log())
		}
	})
	return r
}

func startAll(t testing.TB, all []detectors.ClusterInfo, env ...string) (j job) {
	for _, info := range all {
		j = append(j, start(t, info, env...))
	}
	return j
}

func startAllInLab(t *testing.T, l *lab.Lab, all []detectors.ClusterInfo, env ...string) (j job) {
	for _, info := range all {
		j = append(j, startInLab(t, l, info, env...))
	}
	return j
}

// joined starts a job on loopback and joins it.
func joined(t *testing.T, layout string, env ...string) job {
	j := startAll(t, infos(layout, "127.0.0.1"), env...)
	j.do("join")
	return j
}

func (r *rank) log() string {
	text, _ := os.ReadFile(r.logFile)
	return string(text)
}

// without returns the job but for some ranks.
func (j job) without(ranks ...int) job {
	return slices.DeleteFunc(slices.Clone(j), func(r *rank) bool { return slices.Contains(ranks, r.info.Rank) })
}

func (j job) signal(sig syscall.Signal) {
	for _, r := range j {
		if err := r.cmd.Process.Signal(sig); err != nil {
			r.t.Fatal(err)
		}
	}
}

func (j job) tell(words ...any) job {
	for _, r := range j {
		if _, err := fmt.Fprintln(r.stdin, words...); err != nil {
			r.t.Fatal(err)
		}
	}
	return j
}

// hear returns each rank's next reply. All must come within limit.
func (j job) hear(limit time.Duration) (replies []reply) {
	deadline := time.After(limit)
	for _, r := range j {
		r.t.Helper()
		select {
		case next, ok := <-r.replies:
			if !ok {
				r.t.Fatalf("rank %d has exited", r.info.Rank)
			}
			replies = append(replies, next)
		case <-deadline:
			r.t.Fatalf("rank %d has not answered in %v", r.info.Rank, limit)
		}
	}
	return replies
}

func (j job) succeed() []reply {
	j[0].t.Helper()
	replies := j.hear(hang)
	for i, got := range replies {
		if got.Err != "" {
			j[i].t.Fatalf("rank %d: %s", j[i].info.Rank, got.Err)
		}
	}
	return replies
}

func (j job) do(words ...any) []reply {
	j[0].t.Helper()
	return j.tell(words...).succeed()
}

// fail requires an error of a kind from each rank within limit, with all of words in it.
func (j job) fail(limit time.Duration, kind string, words ...string) []reply {
	j[0].t.Helper()
	replies := j.hear(limit)
	for i, got := range replies {
		if got.Err == "" || got.Kind != kind || slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(got.Err, word) }) {
			j[i].t.Errorf("rank %d: want a %s error with %q, got %s: %q", j[i].info.Rank, kind, words, got.Kind, got.Err)
		}
	}
	return replies
}

// everywhere runs f for small and large messages, on shared memory, on TCP and on both.
func everywhere(t *testing.T, f func(t *testing.T, layout string, count int)) {
	for _, layout := range []string{"aaaa", "abcd", "aabb"} {
		for name, count := range counts {
			t.Run(layout+"/"+name, func(t *testing.T) { f(t, layout, count) })
		}
	}
}

func hostname(t *testing.T) string {
	name, err := os.Hostname()
	if err != nil {
		t.Fatal(err)
	}
	return name
}
