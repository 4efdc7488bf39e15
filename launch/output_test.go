package launch_test

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/clusterenv/sdk/detectors"
	"github.com/clusterenv/sdk/launch"
)

func TestLinesStayWhole(t *testing.T) {
	// Each line is written in pieces, and the last is larger than a pipe and has no end.
	j := newJob("", 3, `for i in $(seq 200); do printf "$RANK"; printf "$RANK" ; printf "$RANK\n"; echo "$RANK$RANK$RANK" >&2; done
		head -c 300000 /dev/zero | tr '\0' $RANK`)
	j.TagOutput, j.Stderr = true, j.Stdout
	if err := j.run(t); err != nil {
		t.Fatal(err)
	}
	counts := map[string]int{}
	for line := range strings.Lines(j.out.String()) {
		counts[line]++
	}
	for rank := range 3 {
		for width, want := range map[int]int{3: 400, 300000: 1} {
			if got := counts[fmt.Sprintf("[%d] %s\n", rank, strings.Repeat(fmt.Sprint(rank), width))]; got != want {
				t.Errorf("rank %d has %d lines of %d bytes, want %d", rank, got, width, want)
			}
		}
	}
	if len(counts) != 6 {
		t.Errorf("got %d different lines, want 6", len(counts))
	}
}

func TestLineEndings(t *testing.T) {
	for script, want := range map[string]string{
		`printf 'a\n\nb'`:                    "[0] a\n[0] \n[0] b\n",
		`printf 'a\r'; sleep 0.1; echo`:      "[0] a\r\n",
		`printf '1%%\r2%%\rdone\n'`:          "[0] 1%\r[0] 2%\r[0] done\n",
		`printf '1%%\r'`:                     "[0] 1%\r\n",
		`printf '\377\0\n'`:                  "[0] \xff\x00\n",
		`head -c $((8 << 20 | 1)) /dev/zero`: "[0] " + strings.Repeat("\x00", 8<<20+1) + "\n",
	} {
		j := newJob("", 1, script)
		j.TagOutput = true
		if err := j.run(t); err != nil || j.out.String() != want {
			t.Errorf("%s: got %.40q, %v; want %.40q", script, j.out.String(), err, want)
		}
	}
}

type fullDisk struct{}

var errFull = errors.New("disk full")

func (fullDisk) Write([]byte) (int, error) { return 0, errFull }

func TestLostOutputIsAnError(t *testing.T) {
	j := newJob("", 1, "echo result")
	j.Stdout = fullDisk{}
	if err := j.run(t); !errors.Is(err, errFull) {
		t.Errorf("got %v", err)
	}

	j = newJob("", 1, "echo result; exit 3")
	j.Stdout = fullDisk{}
	err := j.run(t)
	if wantExit(t, err, 0, 3, "status 3"); !errors.Is(err, errFull) {
		t.Errorf("beside a failure, got %v", err)
	}
}

func TestARankIsNotBlamedForLostOutput(t *testing.T) {
	for _, script := range []string{"exec yes", raise + `yes; raise 'BrokenPipeError: [Errno 32] Broken pipe'; exit 1`} {
		j := newJob("", 1, script)
		j.Stdout = fullDisk{}
		wantExit(t, j.run(t), -1, 1, "output of rank 0: disk full")
	}
}

func TestOneFileKeepsTheOrderAndTheBytes(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), "out"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	j := newJob("", 1, `for i in $(seq 100); do echo a; echo b >&2; done; printf 'no end'`)
	j.Stdout, j.Stderr = file, file
	err = j.run(t)
	if got, _ := os.ReadFile(file.Name()); err != nil || string(got) != strings.Repeat("a\nb\n", 100)+"no end" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestLogDir(t *testing.T) {
	j := newJob("", 2, `echo out $RANK; echo err $CLUSTERENV_ATTEMPT >&2; touch up$RANK; await up0 up1; [ $CLUSTERENV_ATTEMPT = 1 ]`)
	j.Dir, j.LogDir, j.MaxRestarts, j.TagOutput = t.TempDir(), filepath.Join(t.TempDir(), "new"), 1, true
	if err := j.run(t); err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]string{
		"attempt_0/rank_1.stdout": "out 1\n", "attempt_0/rank_0.stderr": "err 0\n", "attempt_1/rank_1.stderr": "err 1\n",
	} {
		if got, err := os.ReadFile(filepath.Join(j.LogDir, name)); string(got) != want {
			t.Errorf("%s: got %q, %v; want %q", name, got, err, want)
		}
	}
	j.wantLines(t, "[0] out 0", "[0] out 0", "[1] out 1", "[1] out 1")
}

func TestAStalledReaderHidesNoCause(t *testing.T) {
	t.Parallel()
	r, w := io.Pipe()
	defer r.Close()
	j := newJob("", 1, `echo first >&2; sleep 0.1; printf 'Traceback (most recent call last):\n  File "a.py"\nKeyError: 1\n' >&2; exit 1`)
	j.Stderr, j.Grace = w, 100*time.Millisecond
	wantCause(t, j.run(t), launch.KindException, 0, "KeyError: 1")
}

func TestPrepare(t *testing.T) {
	var own strings.Builder
	j := newJob("", 3, `echo $RANK $EXTRA`)
	j.Prepare = func(rank detectors.ClusterInfo, cmd *exec.Cmd) error {
		switch rank.Rank {
		case 1:
			cmd.Env, cmd.Stdout = append(cmd.Env, "EXTRA=one"), io.MultiWriter(cmd.Stdout, &own)
		case 2:
			*cmd = *exec.Command("true")
		}
		return nil
	}
	if err := j.run(t); err != nil || own.String() != "1 one\n" {
		t.Errorf("got %q, %v", &own, err)
	}
	j.wantLines(t, "0", "1 one")

	j.Prepare = func(detectors.ClusterInfo, *exec.Cmd) error { return errFull }
	wantExit(t, j.run(t), 0, 126, "disk full")
}
