package supervision_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/clusterenv/sdk/internal/testenv/lab"
)

func sortedLines(text string) []string { return slices.Sorted(strings.Lines(text)) }

func (s suite) testOneHost(t *testing.T) {
	const mpi = `echo '#include <mpi.h>
		int main() { MPI_Init(0, 0); return MPI_Finalize(); }' | mpicc.mpich -o hello -xc - && `
	for _, tt := range []struct {
		name, tool, script string
		want               result // with the sorted lines of stdout, and a part of stderr's last
	}{
		{"the report", "", `clusterenv run -n 2 --report new/r.json sh -c 'exit $((RANK * 3))'; s=$?; tr -d ' \n' <new/r.json | grep -o '^{"status":3,"attempts":\[{"cause":{"kind":"exit","rank":1,'; exit $s`,
			result{3, `{"status":3,"attempts":[{"cause":{"kind":"exit","rank":1,` + "\n", "first cause (exit): rank 1 on"}},
		{"a report that cannot be written", "", `touch f; clusterenv run -n 1 --report f/r.json echo started`, result{1, "", "--report"}},
		{"input for another rank", "", `echo in | clusterenv run -n 3 --tag --stdin 2 cat`, result{0, "[2] in\n", ""}},
		{"a terminal", "script", `script -qec 'clusterenv run -n 1 sh -c "[ -t 1 -a -t 2 ] && echo terminal"' /dev/null </dev/null`, result{0, "terminal\r\n", ""}},
		{"a debugger's prompt", "script", `{ until grep -qs Pdb out; do sleep 0.02; done; echo next; await done; } |
			script -qfec 'clusterenv run -n 2 --tag --stdin all sh -c "[ \$RANK = 0 ] || { printf Pdb; read line; echo \$line >done; }"' out >/dev/null; cat done`,
			result{0, "next\n", ""}},
		{"a signal to the guard alone", "pgrep", `clusterenv run -n 1 bash -c 'touch up; await over' & await up
			kill $(pgrep -P $! -f 'eval ..GUARD') && sleep 0.2 && touch over; wait $!`, result{}},
		{"a reader that has gone", "", `clusterenv run -n 1 yes | head -1; exit $PIPESTATUS`, result{141, "y\n", "SIGPIPE"}},
		{"a full disk", "", `clusterenv run -n 1 yes >/dev/full`, result{1, "", "no space left"}},
		{"a full disk and a failure", "", `clusterenv run -n 1 sh -c 'echo; exit 3' 2>&1 >/dev/full | grep -c 'no space left'; exit $PIPESTATUS`, result{3, "1\n", ""}},
		{"a reader that has stalled", "", `mkfifo f; exec 3<>f; clusterenv run -n 2 --tag --grace 100ms sh -c 'touch up$RANK; exec yes' >f 2>&1 &
			await up0 up1; sleep 0.2; kill $!; wait $!`, result{143, "", ""}},
		{"Python's output", "python3", `clusterenv run -n 2 python3 -Sc 'import os, time
if os.environ["RANK"] == "0": print("step 1"); open("up", "w"); time.sleep(600)
while not os.path.exists("up"): time.sleep(0.01)
os._exit(3)'`, result{3, "step 1\n", "rank 1"}},
		{"a background writer", "", `clusterenv run -n 1 sh -c '(sleep 1.3; echo whole >file) &'; cat file`, result{0, "whole\n", ""}},
		{"an MPI program", "mpicc.mpich", mpi + `clusterenv run -n 2 ./hello`, result{126, "", "mpirun"}},
		{"an MPI program in a wrapper", "mpicc.mpich", mpi + `clusterenv run -n 2 sh -c 'cd .; A=1 nice -n 1 ./hello'`, result{126, "", "mpirun"}},
		{"an MPI program as data", "mpicc.mpich", mpi + `clusterenv run -n 2 test -x ./hello`, result{}},
		{"nodes with no coordinator", "", `clusterenv run -n 2 --num-nodes 2 echo started`, result{2, "", "--help"}},
		{"memory", "", `clusterenv run -n 8 --tag bash -c 'head -c 10M /dev/zero; yes | head -c 200K >&2; touch up$RANK; await up{0..7}
			awk "/VmHWM/ && \$2 > 30 * 1024" /proc/$PPID/status >>over' >/dev/null 2>&1 && cat over`, result{}},
		{"a quota", "unshare", `unshare -rm sh -c 'mount -t tmpfs tmpfs /sys/fs/cgroup; echo 100000 100000 >/sys/fs/cgroup/cpu.max
			clusterenv run -n 1 nproc'`, result{0, "1\n", ""}},
		{"no /proc", "unshare", `unshare -rm sh -c 'mount -t tmpfs tmpfs /proc; clusterenv bench allreduce -n 2 --json 4096' | grep -c '"ranks": *2'`, result{0, "1\n", ""}},
	} {
		t.Run(tt.name, func(t *testing.T) {
			t.Parallel()
			lab.Tool(t, "setsid") // all of them need Linux
			if tt.tool != "" {
				lab.Tool(t, tt.tool)
			}
			got := run(s.local(t, tt.script))
			if got.status != tt.want.status || strings.Join(sortedLines(got.stdout), "") != tt.want.stdout || !strings.Contains(got.lastLine(), tt.want.stderr) {
				t.Errorf("got %+v\nwant %+v", got, tt.want)
			}
		})
	}
}

func (s suite) testSlurm(t *testing.T) {
	l := lab.Start(t, 2)
	l.StartSlurm(t)
	t.Run("a signal to the step arrives once", func(t *testing.T) {
		results, _ := s.onHosts(t, l, `srun -J warned -N2 clusterenv run -n 2 bash -c '
			trap "echo got; touch got$RANK" USR1; touch up$RANK; await over' &
			await up{0..3}; scancel --signal=USR1 -n warned; await got{0..3}; sleep 1; touch over; wait $!`, "login")
		if r := results[0]; r.status != 0 || r.stdout != strings.Repeat("got\n", 4) {
			t.Errorf("got %+v", r)
		}
	})
	// The second job also leaves an orphan, which no daemon of Slurm's is above.
	for name, end := range map[string]string{"ends": "true", "is killed": "kill -KILL $PPID"} {
		t.Run("the next job outlives a launcher that "+name, func(t *testing.T) {
			results, _ := s.onHosts(t, l, `echo '#!/bin/bash
				setsid -f bash -c "touch started; await over; touch orphan"; await over orphan; touch finished' >next.sh
				srun -N1 -w node9 clusterenv run -n 1 bash -c 'sbatch -w node9 next.sh; await started; `+end+`'
				sleep 0.3; touch over; timeout 60 bash -c 'await finished'`, "login")
			if results[0].status != 0 {
				t.Errorf("got %+v", results[0])
			}
		})
	}
}

func (s suite) testLostNodes(t *testing.T) {
	l := lab.Start(t, 3)
	const launcher = `echo $$ >$(hostname).pid; exec clusterenv run -n 1 --coordinator node9 --peer-timeout 30s --report $(hostname).json `
	// Rank 0 kills the last node's launcher, and all go on for long enough to notice.
	const rank = ` bash -c 'touch up$RANK; await up0 up$((WORLD_SIZE - 1)); [ $RANK != 0 ] || { kill -KILL $(cat $LAST.pid); touch killed; }
		await killed; sleep 1; echo $CLUSTERENV_ATTEMPT'`
	for name, tt := range map[string]struct {
		flags, causes string
		nodes         int
	}{
		"a spare":           {"--spares 1", "none", 3},
		"the spare of one":  {"--spares 1", "none", 2},
		"keep going":        {"--keep-going", "lost null node11", 3},
		"keep going, alone": {"--keep-going", "lost null node10", 2},
	} {
		t.Run(name, func(t *testing.T) {
			hosts := []string{"node9", "node10", "node11"}[:tt.nodes]
			results, dir := s.onHosts(t, l, fmt.Sprint("export LAST=", hosts[tt.nodes-1], "; ", launcher, tt.flags, " --num-nodes ", tt.nodes, rank), hosts...)
			for i, host := range hosts[:tt.nodes-1] {
				if got := readReport(t, dir, host+".json").causes(); got != tt.causes || results[i].stdout != "0\n" {
					t.Errorf("%s: got the causes %s, want %s and its rank undisturbed: %+v", host, got, tt.causes, results[i])
				}
			}
		})
	}
	t.Run("a node fails its check", func(t *testing.T) {
		results, _ := s.onHosts(t, l, `export TMPDIR=$PWD/$(hostname); mkdir $TMPDIR; mount -t tmpfs -o size=4m tmpfs $TMPDIR
			clusterenv run -n 1 --num-nodes 2 --coordinator node9 --check --max-restarts 1 bash -c '
			[ $RANK = 0 ] || cat /dev/zero >$TMPDIR/all'; s=$?; umount $TMPDIR; exit $s`, "node9", "node10")
		for _, r := range results {
			if r.status != 1 || !strings.Contains(r.lastLine(), "(unhealthy): node10") || !strings.Contains(r.stderr, "restart 1 of 1") {
				t.Errorf("got %+v", r)
			}
		}
	})
	t.Run("a cut network", func(t *testing.T) { s.testCutNetwork(t, l) })
}

// Node 0 is cut off, and its rank ignores SIGTERM. The spare takes over, but only once that rank is dead.
func (s suite) testCutNetwork(t *testing.T, l *lab.Lab) {
	results, dir := s.onHosts(t, l, `clusterenv run -n 1 --num-nodes 3 --coordinator node9 --spares 1 --report $(hostname).json bash -c '
		case $CLUSTERENV_ATTEMPT:$RANK in
		0:0) trap "" TERM; await up; ip link set eth0 down; date +%s.%N >cut; while :; do echo old >>worlds; sleep 0.02; done ;;
		0:1) touch up; exec sleep 600 ;;
		*) echo new >>worlds; date +%s.%N >resumed; echo $RANK/$WORLD_SIZE $MASTER_ADDR; sleep 0.2 ;;
		esac'`, "node9", "node10", "node11")
	if r := results[0]; r.status != 1 || !strings.Contains(r.lastLine(), "(lost)") {
		t.Errorf("the node that was cut off: %+v", r)
	}
	for i, want := range map[int]string{1: "1/2 10.77.0.11\n", 2: "0/2 10.77.0.11\n"} {
		if r := results[i]; r.status != 0 || r.stdout != want {
			t.Errorf("got %+v, want %q", r, want)
		}
	}
	if got := readReport(t, dir, "node11.json").causes(); got != "lost null node9, none" {
		t.Errorf("got the causes %s", got)
	}
	read := func(name string) string {
		text, _ := os.ReadFile(filepath.Join(dir, name))
		return strings.TrimSpace(string(text))
	}
	if strings.Contains(read("worlds"), "new\nold") {
		t.Error("the old world ran beside the new")
	}
	t.Logf("cut at %s, resumed at %s", read("cut"), read("resumed"))
}
