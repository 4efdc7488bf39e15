// Package command_test runs the built command as its users do.
package command_test

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/clusterenv/sdk/internal/testenv/lab"
)

const commandPath = "github.com/clusterenv/sdk/cmd/clusterenv"

// A shell runs scripts that find the command on their PATH.
type shell struct{ binary string }

func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	return ctx
}

func (s shell) command(t *testing.T, script string) *exec.Cmd {
	cmd := exec.CommandContext(bounded(t), "bash", "-c", script)
	cmd.Dir, cmd.WaitDelay = t.TempDir(), 10*time.Second
	cmd.Env = []string{"PATH=" + filepath.Dir(s.binary) + ":" + os.Getenv("PATH"), "HOME=" + cmd.Dir}
	return cmd
}

// An outcome is what a script should do.
type outcome struct {
	status int
	stdout []string // the lines, sorted
	stderr string   // a part of it
}

func (want outcome) check(t *testing.T, cmd *exec.Cmd) {
	t.Helper()
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	lines := slices.Sorted(slices.Values(strings.FieldsFunc(string(out), func(r rune) bool { return r == '\n' })))
	if cmd.ProcessState.ExitCode() != want.status || !slices.Equal(lines, want.stdout) || !strings.Contains(stderr.String(), want.stderr) {
		t.Errorf("got %v, stdout %q, stderr %q\nwant %+v", err, lines, &stderr, want)
	}
}

func prints(lines ...string) outcome           { return outcome{stdout: lines} }
func fails(status int, message string) outcome { return outcome{status: status, stderr: message} }

func TestCommand(t *testing.T) {
	s := shell{lab.Build(t, commandPath)}
	t.Run("scripts", s.testScripts)
	t.Run("help", s.testHelp)
	t.Run("hostile values", s.testHostileValues)
	t.Run("signals", s.testSignals)
}

func TestLongLaunchers(t *testing.T) {
	lab.Long(t)
	shell{lab.Build(t, commandPath)}.testLaunchers(t)
}

func (s shell) testScripts(t *testing.T) {
	const profile = `echo '{"profiles": [{"name": "mine", "settings": {"NCCL_DEBUG": "WARN"}}]}' >p.json; `
	for _, tt := range []struct {
		script string
		want   outcome
	}{
		{`clusterenv doctr`, fails(2, "doctor")},
		{`clusterenv env --formt sh`, fails(2, "clusterenv env --help")},
		{`clusterenv env --format csh`, fails(2, "want one of sh, fish")},
		{`clusterenv env --format sh --json`, fails(2, "json")},
		{`clusterenv exec`, fails(2, "no command")},
		{`clusterenv run true`, fails(2, "ranks")},
		{`clusterenv run -n 0 true`, fails(2, `want a number from 1, or "gpu"`)},
		{`clusterenv run -n 1 --grace 0s true`, fails(2, "positive duration")},
		{`clusterenv bench -n many allreduce`, fails(2, "want a number")},
		{`CLUSTERENV_TIMEOUT=5 clusterenv env`, fails(1, `CLUSTERENV_TIMEOUT="5"`)},
		{`RANK=4 WORLD_SIZE=4 clusterenv exec echo started`, fails(1, `RANK="4"`)},
		{`clusterenv env >/dev/full`, fails(1, "")},

		{`CLUSTERENV_COORDINATOR=a:1 clusterenv exec sh -c 'echo $MASTER_ADDR $MASTER_PORT'`, prints("a 1")},
		{`CLUSTERENV_COORDINATOR=a:1 clusterenv exec --coordinator b:2 sh -c 'echo $MASTER_ADDR $MASTER_PORT'`, prints("b 2")},
		{`eval "$(clusterenv env)"; sh -c 'echo $RANK $WORLD_SIZE $JAX_NUM_PROCESSES'`, prints("0 1 1")},
		{profile + `clusterenv env --config p.json | grep NCCL_DEBUG`, prints("export NCCL_DEBUG='WARN'")},
		{profile + `clusterenv exec --config p.json printenv NCCL_DEBUG`, prints("WARN")},
		{profile + `clusterenv run --config p.json -n 2 printenv NCCL_DEBUG`, prints("WARN", "WARN")},
		{profile + `NCCL_DEBUG=INFO clusterenv exec --config p.json printenv NCCL_DEBUG`, prints("INFO")},
		{profile + `clusterenv exec --config p.json --no-tune sh -c 'echo ${NCCL_DEBUG-unset}'`, prints("unset")},

		{`P=$$ exec clusterenv exec sh -c 'echo $(($$ - P))'`, prints("0")},
		{`clusterenv exec printf '%s\n' -n --help 'a b' --`, prints("--", "--help", "-n", "a b")},
		{`clusterenv exec -- sh -c 'exit 42'`, fails(42, "")},
		{`clusterenv exec no-such-program`, fails(127, "no-such-program")},
		{`touch data; clusterenv exec ./data`, fails(126, "permission denied")},
		{`ulimit -Sn 200; clusterenv exec sh -c 'ulimit -n'; clusterenv run -n 1 sh -c 'ulimit -n'`, prints("200", "200")},
		{`nohup clusterenv exec sh -c 'kill -HUP $$; echo alive'; nohup clusterenv run -n 1 sh -c 'kill -HUP $$; echo alive'`, prints("alive", "alive")},

		{`clusterenv run -n 3 --tag printenv RANK`, prints("[0] 0", "[1] 1", "[2] 2")},
		{`echo in | clusterenv run -n 2 --tag cat`, prints("[0] in")},
		{`clusterenv run -n 3 sh -c '[ $RANK = 1 ] && exit 9; exec sleep 600'`, fails(9, "rank 1 on ")},
		{`clusterenv run -n 2 no-such-program`, fails(127, "no-such-program")},
		{`CUDA_VISIBLE_DEVICES= clusterenv run -n gpu true`, fails(1, "-n gpu: ")},
		{`clusterenv run -n 2 clusterenv run -n gpu true`, fails(1, "one process on each node")},
		{`export WORLD_SIZE=2 MASTER_ADDR=127.0.0.1 MASTER_PORT=1 CLUSTERENV_JOB_ID=$$; ` +
			`RANK=1 clusterenv run --config absent.yaml -n 1 true 2>&1 | grep -c absent.yaml & RANK=0 clusterenv run -n 1 true; s=$?; wait; exit $s`,
			outcome{status: 1, stdout: []string{"1"}, stderr: "has no ranks to start"}},
		{`clusterenv run -n 2 clusterenv run -n 2 sh -c 'echo $RANK $LOCAL_RANK $WORLD_SIZE'`, prints("0 0 4", "1 1 4", "2 2 4", "3 3 4")},
		{`clusterenv run --launcher local -n 2 clusterenv detect --json | grep -c '"world_size": *2'`, prints("2")},
		{`clusterenv bench allreduce -n3 --json --transport tcp 4096 | grep -c '"ranks": *3'`, prints("1")},
	} {
		t.Run(tt.script, func(t *testing.T) { tt.want.check(t, s.command(t, tt.script)) })
	}
}

func (s shell) testHelp(t *testing.T) {
	output := func(script string) string {
		out, err := s.command(t, script).Output()
		if err != nil {
			t.Errorf("%s: %v", script, err)
		}
		return string(out)
	}
	var names []string
	for line := range strings.Lines(output(`clusterenv __complete ""`)) {
		if name, _, ok := strings.Cut(line, "\t"); ok && name != "help" && name != "completion" {
			names = append(names, name)
			if !strings.Contains(output("clusterenv "+name+" --help"), "\nExamples:\n") {
				t.Errorf("the help of %s has no examples", name)
			}
		}
	}
	if !slices.Contains(names, "run") {
		t.Errorf("completion offers %q", names)
	}
	prints().check(t, s.command(t, "set -o pipefail; clusterenv completion bash | bash -n"))
	prints("fish").check(t, s.command(t, lab.Tool(t, "fish")+` -c 'clusterenv completion fish | source; complete -C "clusterenv env --format fi"'`))
}

// The job's id is free text, and reaches the output inside CLUSTERENV_RUN.
func (s shell) testHostileValues(t *testing.T) {
	const id = "a'; touch x; \\'\"$(touch x)`touch x`(touch x)\n* b"
	for _, script := range []string{
		`sh -c 'eval "$(clusterenv env)"; printenv CLUSTERENV_RUN'`,
		`eval "$(clusterenv env --format bash)"; printenv CLUSTERENV_RUN`,
		`clusterenv env --format dotenv >.env; set -a; . ./.env; printenv CLUSTERENV_RUN`,
		lab.Tool(t, "fish") + ` -c 'clusterenv env --format fish | source; printenv CLUSTERENV_RUN'`,
		lab.Tool(t, "fish") + ` -c 'eval (clusterenv env --format fish); printenv CLUSTERENV_RUN'`,
	} {
		cmd := s.command(t, script)
		cmd.Env = append(cmd.Env, "CLUSTERENV_JOB_ID="+id)
		out, err := cmd.Output()
		var marker map[string]any
		if err != nil || json.Unmarshal(out, &marker) != nil || marker["job_id"] != id {
			t.Errorf("%s: got %s, %v", script, out, err)
		}
		if _, err := os.Stat(filepath.Join(cmd.Dir, "x")); err == nil {
			t.Errorf("%s: the value ran as code", script)
		}
	}
}

// A session is a running script whose output a test follows.
type session struct {
	t   *testing.T
	cmd *exec.Cmd
	out *bufio.Reader
}

func (s shell) start(t *testing.T, script string) session {
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer w.Close()
	t.Cleanup(func() { r.Close() })
	_ = r.SetReadDeadline(time.Now().Add(time.Minute))
	cmd := s.command(t, "exec "+script)
	cmd.Stdout = w
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	return session{t, cmd, bufio.NewReader(r)}
}

func (s session) expect(part string, times int) {
	s.t.Helper()
	for times > 0 {
		line, err := s.out.ReadString('\n')
		if err != nil {
			s.t.Fatalf("waiting for %q: %v", part, err)
		}
		times -= strings.Count(line, part)
	}
}

func (s session) send(sig syscall.Signal) { _ = s.cmd.Process.Signal(sig) }

// wantEnd waits until every process that holds the output is gone.
func (s session) wantEnd(status int) {
	s.t.Helper()
	if _, err := io.ReadAll(s.out); err != nil {
		s.t.Fatalf("something is still running: %v", err)
	}
	if _ = s.cmd.Wait(); s.cmd.ProcessState.ExitCode() != status {
		s.t.Errorf("got %v, want status %d", s.cmd.ProcessState, status)
	}
}

func (s shell) testSignals(t *testing.T) {
	if signal.Ignored(syscall.SIGINT) { // as in a background job, whose children would ignore it too
		signal.Notify(make(chan os.Signal, 1), syscall.SIGINT)
	}
	const stubborn = `clusterenv run -n 2 sh -c 'trap "echo caught" HUP INT TERM USR1 USR2; echo up $$; while :; do sleep 0.05; done'`

	t.Run("forwarded", func(t *testing.T) {
		job := s.start(t, stubborn)
		job.expect("up", 2)
		for _, sig := range []syscall.Signal{syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGTERM, syscall.SIGINT} {
			job.send(sig)
			job.expect("caught", 2)
		}
		job.send(syscall.SIGINT)
		job.wantEnd(137)
	})
	t.Run("Ctrl-C", func(t *testing.T) {
		job := s.start(t, `clusterenv run -n 2 sh -c 'echo up; exec sleep 600'`)
		job.expect("up", 2)
		job.send(syscall.SIGINT)
		job.wantEnd(130)
	})
	t.Run("Ctrl-Z", func(t *testing.T) {
		job := s.start(t, `clusterenv run -n 1 sh -c 'echo $$; exec sleep 600'`)
		rank, _ := job.out.ReadString('\n')
		await := func(state string) {
			const script = `for pid in %d %s; do until ps -o state= -p $pid | grep -q %s; do sleep 0.02; done; done`
			prints().check(t, s.command(t, fmt.Sprintf(script, job.cmd.Process.Pid, strings.TrimSpace(rank), state)))
		}
		job.send(syscall.SIGTSTP)
		await("T")
		job.send(syscall.SIGCONT)
		await("'[SI]'")
		job.send(syscall.SIGTERM)
		job.wantEnd(143)
	})
	t.Run("killed, with a launch inside", func(t *testing.T) {
		job := s.start(t, "clusterenv run -n 1 "+stubborn)
		job.expect("up", 2)
		job.send(syscall.SIGKILL)
		job.wantEnd(-1)
	})
	t.Run("while waiting for a rank", func(t *testing.T) {
		for _, verb := range []string{"bench allreduce", "run -n 1 true"} {
			job := s.start(t, "env RANK=0 WORLD_SIZE=2 MASTER_ADDR=127.0.0.1 clusterenv --log debug --job-id $$ "+verb+" 2>&1")
			job.expect("detected", 1)
			job.send(syscall.SIGTERM)
			job.wantEnd(143)
		}
	})
}
