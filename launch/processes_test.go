package launch_test

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/clusterenv/sdk/internal/testenv/lab"
	"github.com/clusterenv/sdk/launch"
)

func TestABackgroundWriterFinishes(t *testing.T) {
	t.Parallel()
	needsProc(t)
	// One stays in the rank's session and one leaves it. Both outlast the grace period.
	j := newJob(t.TempDir(), 2, `write='for part in $(seq 20); do sleep 0.2; done; echo written'
		if [ $RANK = 0 ]; then sh -c "$write" & else setsid -f sh -c "$write"; fi`)
	j.Grace = 3 * time.Second
	if err := j.run(t); err != nil {
		t.Error(err)
	}
	j.wantLines(t, "written", "written")
}

func TestToStopALeftoverIsAFailure(t *testing.T) {
	t.Parallel()
	needsProc(t)
	j := newJob("", 2, `echo $CLUSTERENV_ATTEMPT; [ $RANK = 0 ] || { sleep 600 & }`)
	j.Grace, j.MaxRestarts = 200*time.Millisecond, 1
	wantCause(t, j.run(t), launch.KindExit, 1, "left a process behind", "sleep")
	j.wantLines(t, "0", "0")
}

// A scheduler starts a job that a rank has submitted with that rank's environment.
func TestASubmittedJobIsLeftAlone(t *testing.T) {
	t.Parallel()
	needsProc(t)
	dir := t.TempDir()
	daemon := exec.Command("bash", "-c", prelude+`await submitted; env $(cat tag) sh -c 'touch started; until [ -e over ]; do sleep 0.02; done'; exit`)
	daemon.Dir = dir
	if err := daemon.Start(); err != nil {
		t.Fatal(err)
	}
	err := newJob(dir, 1, `env | grep ^CLUSTERENV_GUARD >tag; touch submitted; await started; exit 3`).run(t)
	wantExit(t, err, 0, 3, "status 3")
	if err := errors.Join(os.WriteFile(filepath.Join(dir, "over"), nil, 0o644), daemon.Wait()); err != nil {
		t.Errorf("the submitted job: %v", err)
	}
}

func TestASignalReachesEveryNodeOnce(t *testing.T) {
	t.Parallel()
	const script = `trap 'echo usr1; touch got$RANK' USR1; trap 'echo term; exit 0' TERM; idle`
	dir := t.TempDir()
	jobs := []*testJob{newJob(dir, 1, script), newJob(dir, 2, script)}
	signals := []chan os.Signal{make(chan os.Signal, 1), make(chan os.Signal, 1)}
	jobs[0].Signals, jobs[1].Signals = signals[0], signals[1]
	go func() {
		await(t, dir, "up0", "up1", "up2")
		signals[0] <- syscall.SIGUSR1 // as mpirun does
		signals[1] <- syscall.SIGUSR1
		await(t, dir, "got0", "got1", "got2")
		signals[1] <- syscall.SIGTERM
	}()
	if err := errors.Join(runNodes(t, jobs...)...); err != nil {
		t.Error(err)
	}
	jobs[0].wantLines(t, "term", "usr1")
	jobs[1].wantLines(t, "term", "term", "usr1", "usr1")
}

func TestNoRestartAfterASignalToEnd(t *testing.T) {
	dir, signals := t.TempDir(), make(chan os.Signal, 1)
	j := newJob(dir, 1, `echo started; idle`)
	j.Signals, j.MaxRestarts = signals, 3
	go func() { await(t, dir, "up0"); signals <- syscall.SIGTERM }()
	wantCause(t, j.run(t), launch.KindSignal, 0, "SIGTERM")
	j.wantLines(t, "started")
}

func TestATrainerSavesWhileItsLoaderLives(t *testing.T) {
	t.Parallel()
	needsProc(t)
	const trainer = `import signal, subprocess, time
loader = subprocess.Popen(["sleep", "600"])
asked = []
signal.signal(signal.SIGTERM, lambda *_: asked.append(1))
open("up0", "w").close()
while not asked: time.sleep(0.01)
time.sleep(0.3)
print("signals", len(asked), "loader", loader.poll())
loader.kill()`
	for name, wrapper := range map[string]string{
		"no wrapper":                 `exec python3 -c "$0"`,
		"a wrapper with a trap":      `trap : TERM; python3 -c "$0"; exit`,
		"a wrapper that sends it on": `trap 'kill $!' TERM; python3 -c "$0" & wait; wait`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			lab.Tool(t, "python3")
			dir, signals := t.TempDir(), make(chan os.Signal, 1)
			j := newJob(dir, 1, wrapper)
			j.Command, j.Signals = append(j.Command, trainer), signals
			go func() { await(t, dir, "up0"); signals <- syscall.SIGTERM }()
			if err := j.run(t); err != nil {
				t.Error(err)
			}
			j.wantLines(t, "signals 1 loader None")
		})
	}
}

func TestBindNUMA(t *testing.T) {
	needsProc(t)
	j := newJob("", 2, `[ $OMP_NUM_THREADS -le $(env -u OMP_NUM_THREADS nproc) ]`)
	j.BindNUMA = true
	if err := j.run(t); err != nil {
		t.Error(err)
	}
}

func TestAScriptThatImportsMPIIsRefused(t *testing.T) {
	t.Parallel()
	needsProc(t)
	dir := t.TempDir()
	if err := errors.Join(os.Mkdir(filepath.Join(dir, "mpi4py"), 0o755), os.WriteFile(filepath.Join(dir, "mpi4py", "MPI.py"), nil, 0o644)); err != nil {
		t.Fatal(err)
	}
	j := newJob(dir, 2, lab.Tool(t, "python3")+` -c 'from mpi4py import MPI'`)
	if cause, ok := errors.AsType[*launch.ExitError](j.run(t)); !ok || !strings.Contains(cause.Detail, "mpirun") {
		t.Errorf("got %#v, want the remedy", cause)
	}
	j.MPISingletons = true
	if err := j.run(t); err != nil {
		t.Error(err)
	}
}
