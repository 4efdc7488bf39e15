package launch_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/clusterenv/sdk/clusterenv"
	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/internal/testenv/lab"
	"github.com/clusterenv/sdk/launch"
)

func wantCause(t *testing.T, err error, kind launch.Kind, rank int, parts ...string) {
	t.Helper()
	cause, ok := errors.AsType[*launch.ExitError](err)
	if !ok || cause.Kind != kind || cause.Rank != rank {
		t.Errorf("got %#v, want the kind %s and rank %d", err, kind, rank)
		return
	}
	for _, part := range parts {
		if all := cause.Error() + "\n" + cause.Detail + "\n" + cause.Stacks; !strings.Contains(all, part) {
			t.Errorf("%q is not in:\n%s", part, all)
		}
	}
}

func needsProc(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("needs /proc")
	}
}

const raise = `raise() { printf 'Traceback (most recent call last):\n  File "train.py", line 1\n%s\n' "$1" >&2; }
victim() { raise 'RuntimeError: [gloo/transport/tcp/pair.cc:547] Connection closed by peer'; touch gone; exit 1; }
`

// Ranks 0 and 1 are on different nodes.
func TestFirstCause(t *testing.T) {
	t.Parallel()
	for _, tt := range []struct {
		name, rank0, rank1 string
		kind               launch.Kind
		rank               int
		text               string
	}{
		{"a victim exits first", `await raised; victim`, `raise 'ValueError: bad batch'; touch raised; await gone; sleep 0.2; exit 1`,
			launch.KindException, 1, "ValueError: bad batch"},
		{"a victim even prints first", `victim`, `await gone; sleep 0.2; raise 'KeyError: 1'; exit 1`, launch.KindException, 1, "KeyError: 1"},
		{"a kill is seen late", `victim`, `await gone; kill -KILL $$`, launch.KindSignal, 1, "SIGKILL"},
		{"a rank leaves early", `await left; victim`, `touch left`, launch.KindExit, 1, "while its peers needed it"},
		{"an exception was survived", `raise 'OSError: retrying'; idle`, `await up0; echo no data >&2; exit 3`, launch.KindExit, 1, "no data"},
		{"a handler fails when stopped", `trap "raise 'Stopped: now'; exit 1" TERM; idle`, `await up0; exit 3`, launch.KindExit, 1, "status 3"},
		{"the only failure is a socket's", `raise 'ConnectionResetError: from the object store'; exit 1`, `true`, launch.KindException, 0, "object store"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			for _, err := range runNodes(t, newJob(dir, 1, raise+tt.rank0), newJob(dir, 1, raise+tt.rank1)) {
				wantCause(t, err, tt.kind, tt.rank, tt.text)
			}
		})
	}
}

// goRank is a rank of a Go job, in which rank 1 does what role says.
func goRank(role string) {
	ctx := context.Background()
	info, err := clusterenv.Detect()
	if err != nil {
		log.Fatal(err)
	}
	comm, err := collective.Join(ctx, info)
	if err != nil {
		log.Fatal(err)
	}
	if err := comm.Barrier(ctx); err != nil {
		log.Fatal(err)
	}
	fmt.Println("joined")
	if role == "late" && info.Rank != 1 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, 300*time.Millisecond)
		defer cancel()
	}
	if info.Rank == 1 {
		misbehave(role, comm)
	}
	log.Panicln(comm.Barrier(ctx))
}

func misbehave(role string, comm *collective.Comm) {
	if role == "panic" {
		comm.Close()
		time.Sleep(300 * time.Millisecond) // so that its peers exit first
		panic("no such shard")
	}
	time.Sleep(time.Hour)
}

func goJob(t *testing.T, ranks int, role string) *testJob {
	j := newJob(t.TempDir(), ranks, "")
	self, _ := os.Executable()
	j.Command, j.Env = []string{self}, append(j.Env, "LAUNCH_TEST_RANK="+role)
	return j
}

func TestGoRanks(t *testing.T) {
	t.Parallel()
	t.Run("panic", func(t *testing.T) {
		t.Parallel()
		wantCause(t, goJob(t, 3, "panic").run(t), launch.KindException, 1, "panic: no such shard", "launch_test.misbehave")
	})
	t.Run("a collective times out", func(t *testing.T) {
		t.Parallel()
		needsProc(t)
		wantCause(t, goJob(t, 3, "late").run(t), launch.KindHang, 1, "launch_test.misbehave", "2 ranks (0,2)")
	})
}

func TestHangInPython(t *testing.T) {
	t.Parallel()
	needsProc(t)
	dir, python := t.TempDir(), lab.Tool(t, "python3")
	for name, text := range map[string]string{
		"sitecustomize.py": "import builtins; builtins.HIDDEN = 'the hidden module ran'",
		"train.py": `import os, time
def load_batch(): time.sleep(600)
def wait_for_peers(): time.sleep(600)
print(HIDDEN)
open("up" + os.environ["RANK"], "w").close()
load_batch() if os.environ["RANK"] == "2" else wait_for_peers()`,
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	// The timeout must not pass while a busy machine starts Python.
	script := `(until [ -e up$RANK ]; do echo >&2; sleep 0.05; done) & ` + python + ` train.py; exit`
	jobs := []*testJob{newJob(dir, 2, script), newJob(dir, 2, script)}
	for _, j := range jobs {
		j.HangTimeout, j.Env = 2500*time.Millisecond, append(j.Env, "PYTHONPATH="+dir)
	}
	for _, err := range runNodes(t, jobs...) {
		wantCause(t, err, launch.KindHang, 2, "in load_batch", "3 ranks (0-1,3)", "in wait_for_peers")
	}
	jobs[1].wantLines(t, "the hidden module ran", "the hidden module ran")
}

func TestAStoppedRankIsTheSuspect(t *testing.T) {
	t.Parallel()
	needsProc(t)
	j := newJob("", 3, `[ $RANK != 1 ] || kill -STOP $$; exec sleep 600`)
	j.HangTimeout = 1500 * time.Millisecond
	wantCause(t, j.run(t), launch.KindHang, 1, "is stopped")
}
