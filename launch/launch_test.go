package launch_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/detectors"
	"github.com/clusterenv/sdk/launch"
)

// TestMain lets the test binary stand in for a launcher that gets killed, and for a rank in Go.
func TestMain(m *testing.M) {
	if script := os.Getenv("LAUNCH_TEST_SCRIPT"); script != "" {
		fmt.Println(launch.Run(context.Background(), nodeOf("victim", 0, 1), launch.Job{
			Command: []string{"bash", "-c", script}, Ranks: 2, Prepare: passFile(os.Stdout),
		}))
		return
	}
	if role := os.Getenv("LAUNCH_TEST_RANK"); role != "" {
		goRank(role)
		return
	}
	goleak.VerifyTestMain(m)
}

func nodeOf(job string, node, nodes int) detectors.ClusterInfo {
	return detectors.ClusterInfo{
		Launcher: "test", JobID: fmt.Sprint(job, os.Getpid()), Rank: node, WorldSize: nodes, LocalSize: 1,
		NodeRank: node, NumNodes: nodes, CoordinatorAddr: "127.0.0.1", Port: 29517,
	}
}

// A testJob is a launch of a script, in a directory that its ranks use to wait for each other.
type testJob struct {
	launch.Job
	out strings.Builder
}

const prelude = `await() { for f; do until [ -e "$f" ]; do sleep 0.02; done; done; }
idle() { touch "up$RANK"; while :; do sleep 0.02; done; }
`

func newJob(dir string, ranks int, script string) *testJob {
	j := &testJob{Job: launch.Job{
		Command: []string{"bash", "-c", prelude + script}, Ranks: ranks, Dir: dir,
		Env: []string{"PATH=" + os.Getenv("PATH")}, Grace: time.Minute,
	}}
	j.Stdout = &j.out
	return j
}

func (j *testJob) run(t *testing.T) error {
	return launch.Run(bounded(t), nodeOf(t.Name(), 0, 1), j.Job)
}

func (j *testJob) wantLines(t *testing.T, want ...string) {
	t.Helper()
	got := strings.Split(strings.TrimSuffix(j.out.String(), "\n"), "\n")
	if slices.Sort(got); !slices.Equal(got, want) {
		t.Errorf("got lines %q, want %q", got, want)
	}
}

func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	return ctx
}

// await waits for files that ranks create.
func await(t *testing.T, dir string, names ...string) {
	ctx := bounded(t)
	for _, name := range names {
		for ctx.Err() == nil {
			if _, err := os.Stat(filepath.Join(dir, name)); err == nil {
				break
			}
			time.Sleep(5 * time.Millisecond)
		}
	}
}

func wantExit(t *testing.T, err error, rank, status int, reason string) {
	t.Helper()
	host, _ := os.Hostname()
	exit, ok := errors.AsType[*launch.ExitError](err)
	if !ok || exit.Rank != rank || exit.Status != status || exit.Host != host || !strings.Contains(exit.Reason, reason) {
		t.Errorf("got %#v, want rank %d with status %d and %q", err, rank, status, reason)
	}
}

// runNodes runs each job as a node of one world.
func runNodes(t *testing.T, jobs ...*testJob) []error {
	errs := make([]error, len(jobs))
	ctx := bounded(t)
	var wg sync.WaitGroup
	for i, j := range jobs {
		wg.Go(func() { errs[i] = launch.Run(ctx, nodeOf(t.Name(), i, len(jobs)), j.Job) })
	}
	wg.Wait()
	return errs
}

func TestNodesFormOneWorld(t *testing.T) {
	const script = `echo $RANK/$WORLD_SIZE $LOCAL_RANK/$LOCAL_WORLD_SIZE $NODE_RANK/$GROUP_WORLD_SIZE $MASTER_ADDR:$MASTER_PORT`
	dir := t.TempDir()
	a, b, c := newJob(dir, 2, script), newJob(dir, 1, script), newJob(dir, 3, script)
	if err := errors.Join(runNodes(t, a, b, c)...); err != nil {
		t.Fatal(err)
	}
	a.wantLines(t, "0/6 0/2 0/3 127.0.0.1:29517", "1/6 1/2 0/3 127.0.0.1:29517")
	b.wantLines(t, "2/6 0/1 1/3 127.0.0.1:29517")
	c.wantLines(t, "3/6 0/3 2/3 127.0.0.1:29517", "4/6 1/3 2/3 127.0.0.1:29517", "5/6 2/3 2/3 127.0.0.1:29517")
}

func TestLaunchersThatShareANode(t *testing.T) {
	var wg sync.WaitGroup
	ctx := bounded(t)
	for i, want := range [][]string{{"0 0/4", "1 1/4"}, {"2 0/2", "3 1/2"}, {"4 2/4", "5 3/4"}} {
		info := nodeOf(t.Name(), i, 3)
		info.NodeRank, info.NumNodes, info.LocalRank, info.LocalSize = i%2, 2, i/2, 2-i%2
		j := newJob("", 2, `echo $RANK $LOCAL_RANK/$LOCAL_WORLD_SIZE`)
		wg.Go(func() {
			if err := launch.Run(ctx, info, j.Job); err != nil {
				t.Error(err)
			}
			j.wantLines(t, want...)
		})
	}
	wg.Wait()
}

func TestFailureStopsTheOthers(t *testing.T) {
	for _, tt := range []struct {
		end    string
		status int
		reason string
	}{
		{"exit 3", 3, "exited with status 3"},
		{"kill -KILL $$", 137, "was killed by signal 9 (SIGKILL)"},
	} {
		j := newJob(t.TempDir(), 3, `trap 'echo stopped $RANK; exit 9' TERM; [ $RANK = 1 ] || idle; await up0 up2; `+tt.end)
		wantExit(t, j.run(t), 1, tt.status, tt.reason)
		j.wantLines(t, "stopped 0", "stopped 2")
	}
}

func TestFailureReachesEveryNode(t *testing.T) {
	// Rank 0 has finished by then, and ranks 1 and 3 fail in their turn.
	const script = `trap 'echo stopped $RANK; exit 9' TERM
		case $RANK in 0) touch up0 ;; 2) await up0 up1 up3; exit 7 ;; *) idle ;; esac`
	dir := t.TempDir()
	jobs := []*testJob{newJob(dir, 1, script), newJob(dir, 1, script), newJob(dir, 2, script)}
	for _, err := range runNodes(t, jobs...) {
		wantExit(t, err, 2, 7, "status 7")
	}
	jobs[1].wantLines(t, "stopped 1")
	jobs[2].wantLines(t, "stopped 3")
}

func TestANodeThatCannotStart(t *testing.T) {
	dir := t.TempDir()
	missing := newJob(dir, 2, "")
	missing.Command = []string{"no-such-program"}
	for _, err := range runNodes(t, newJob(dir, 1, "idle"), missing) {
		wantExit(t, err, 1, 127, "no-such-program")
	}
	for node, err := range runNodes(t, newJob(dir, 1, "idle"), newJob(dir, 0, "idle")) {
		if want := []string{"node 1 has no ranks to start", "node 1 was asked for 0 ranks"}[node]; err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v", err)
		}
	}
}

func TestACancelledLauncherStopsTheOthers(t *testing.T) {
	dir := t.TempDir()
	ctx, cancel := context.WithCancelCause(bounded(t))
	cause, done := errors.New("enough"), make(chan error)
	go func() { done <- launch.Run(ctx, nodeOf(t.Name(), 1, 2), newJob(dir, 1, "idle").Job) }()
	go func() { await(t, dir, "up0", "up1"); cancel(cause) }()
	err := launch.Run(bounded(t), nodeOf(t.Name(), 0, 2), newJob(dir, 1, "idle").Job)
	wantCause(t, err, launch.KindLost, -1, "(node 1, with rank 1) left the job: enough")
	if err := <-done; !errors.Is(err, cause) {
		t.Errorf("the cancelled launcher got %v", err)
	}
}

func TestAMissingLauncher(t *testing.T) {
	t.Parallel()
	j := newJob("", 1, "echo started")
	j.JoinOptions = []collective.Option{collective.WithTimeout(300 * time.Millisecond)}
	err := launch.Run(bounded(t), nodeOf(t.Name(), 0, 2), j.Job)
	if missing, ok := errors.AsType[*collective.MissingError](err); !ok || !slices.Equal(missing.Ranks, []int{1}) {
		t.Errorf("got %v", err)
	}

	signals := make(chan os.Signal, 1)
	signals <- syscall.SIGTERM
	j.JoinOptions, j.Signals = nil, signals
	if err := launch.Run(bounded(t), nodeOf(t.Name(), 0, 2), j.Job); err == nil || !strings.Contains(err.Error(), "terminated") {
		t.Errorf("after a signal, got %v", err)
	}
	j.wantLines(t, "")
}

func TestStubbornRanksAreKilled(t *testing.T) {
	j := newJob(t.TempDir(), 2, `trap '' TERM; [ $RANK = 1 ] || idle; await up0; exit 4`)
	j.Grace = 50 * time.Millisecond
	wantExit(t, j.run(t), 1, 4, "status 4")
}

func TestSignalsReachEveryRank(t *testing.T) {
	dir, signals := t.TempDir(), make(chan os.Signal)
	j := newJob(dir, 2, `trap 'echo usr1 $RANK; touch got$RANK' USR1; trap 'echo term $RANK; exit 0' TERM; idle`)
	j.Signals = signals
	go func() {
		await(t, dir, "up0", "up1")
		signals <- syscall.SIGUSR1
		await(t, dir, "got0", "got1")
		signals <- syscall.SIGTERM
	}()
	if err := j.run(t); err != nil {
		t.Error(err)
	}
	j.wantLines(t, "term 0", "term 1", "usr1 0", "usr1 1")
}

func TestAWrappedProgramGetsTimeToSave(t *testing.T) {
	t.Parallel()
	dir, signals := t.TempDir(), make(chan os.Signal)
	j := newJob(dir, 1, `(trap 'sleep 1.5; echo saved; exit' TERM; idle) & wait`)
	if j.Signals = signals; runtime.GOOS == "linux" { // where /proc shows its handler
		j.Grace = 100 * time.Millisecond
	}
	go func() { await(t, dir, "up0"); signals <- syscall.SIGTERM }()
	wantExit(t, j.run(t), 0, 143, "SIGTERM")
	j.wantLines(t, "saved")
}

// Rank 0 dies of the signal. Rank 1 shares its node, and rank 2 does not.
func TestARankThatDiesOfASignalLetsTheOthersSave(t *testing.T) {
	t.Parallel()
	const script = `[ $RANK = 0 ] || trap 'sleep 1; echo saved; exit 0' TERM; idle`
	dir, signals := t.TempDir(), make(chan os.Signal, 1)
	a, b := newJob(dir, 2, script), newJob(dir, 1, script)
	a.Signals, a.Grace, b.Grace = signals, 300*time.Millisecond, 300*time.Millisecond
	go func() { await(t, dir, "up0", "up1", "up2"); signals <- syscall.SIGTERM }()
	for _, err := range runNodes(t, a, b) {
		wantExit(t, err, 0, 143, "SIGTERM")
	}
	a.wantLines(t, "saved")
	b.wantLines(t, "saved")
}

func TestTheTimeToSaveHasLimits(t *testing.T) {
	t.Parallel()
	const stubborn = `[ $RANK = 0 ] || trap '' TERM; idle`
	for name, tt := range map[string]struct {
		script string
		then   func(signals chan<- os.Signal, cancel func())
	}{
		"a helper that ignores the signal": {`(trap '' TERM; touch up$RANK; exec sleep 600) & wait`, func(chan<- os.Signal, func()) {}},
		"SIGKILL":                          {stubborn, func(signals chan<- os.Signal, _ func()) { signals <- syscall.SIGKILL }},
		"the context ends":                 {stubborn, func(_ chan<- os.Signal, cancel func()) { cancel() }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir, signals, limit := t.TempDir(), make(chan os.Signal, 2), bounded(t)
			ctx, cancel := context.WithCancel(limit)
			defer cancel()
			j := newJob(dir, 2, tt.script)
			j.Signals, j.Grace = signals, 50*time.Millisecond
			j.Observe = func(e launch.Event) {
				if e.Type == launch.RankExited && e.Rank == 0 {
					tt.then(signals, cancel)
				}
			}
			go func() { await(t, dir, "up0", "up1"); signals <- syscall.SIGTERM }()
			if err := launch.Run(ctx, nodeOf(t.Name(), 0, 1), j.Job); err == nil || limit.Err() != nil {
				t.Errorf("got %v; the time limit: %v", err, limit.Err())
			}
		})
	}
}

// family leaves a rank with descendants in its process group, with and without
// its environment, and on Linux one in a session of its own. All hold descriptor 3.
func family() string {
	script := `exec >&3; trap '' TERM; sleep 600 & env -i sleep 600 & (sleep 600 &); `
	if runtime.GOOS == "linux" {
		return script + `setsid sh -c 'echo up; touch up$RANK; exec sleep 600' & `
	}
	return script + `echo up; touch up$RANK; `
}

// passFile gives the ranks f as their descriptor 3.
func passFile(f *os.File) func(detectors.ClusterInfo, *exec.Cmd) error {
	return func(_ detectors.ClusterInfo, cmd *exec.Cmd) error {
		cmd.ExtraFiles = []*os.File{f}
		return nil
	}
}

// deathWatch returns a pipe whose reader sees the end only when every process
// that holds the other end is gone.
func deathWatch(t *testing.T) (*bufio.Reader, *os.File) {
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { r.Close() })
	_ = r.SetReadDeadline(time.Now().Add(time.Minute))
	return bufio.NewReader(r), w
}

func TestNoOrphanAfterSuccess(t *testing.T) {
	t.Parallel()
	r, w := deathWatch(t)
	j := newJob(t.TempDir(), 2, family()+"await up$RANK")
	j.Prepare, j.Linger, j.Grace = passFile(w), -1, 100*time.Millisecond
	err := j.run(t)
	w.Close()
	if out, readErr := io.ReadAll(r); err != nil || readErr != nil || string(out) != "up\nup\n" {
		t.Errorf("Run: %v; the pipe: %q, %v", err, out, readErr)
	}
}

func TestNoOrphanWhenKilled(t *testing.T) {
	r, w := deathWatch(t)
	self, _ := os.Executable()
	launcher := exec.Command(self)
	launcher.Dir, launcher.Stdout = t.TempDir(), w
	launcher.Env = append(os.Environ(), "LAUNCH_TEST_SCRIPT="+family()+"wait")
	launcher.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := launcher.Start(); err != nil {
		t.Fatal(err)
	}
	w.Close()
	for range 2 {
		if line, err := r.ReadString('\n'); line != "up\n" {
			t.Errorf("got %q, %v", line, err)
		}
	}
	_ = syscall.Kill(-launcher.Process.Pid, syscall.SIGKILL)
	_ = launcher.Wait()
	if _, err := io.ReadAll(r); err != nil {
		t.Errorf("a descendant is still alive: %v", err)
	}
}

func TestAProcessThatEscapesCannotHoldTheJob(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("needs setsid")
	}
	dir := t.TempDir()
	j := newJob(dir, 1, `(env -i setsid sh -c 'echo $$ >pid; : >up; exec sleep 600' &); await up; printf last`)
	if err := j.run(t); err != nil {
		t.Error(err)
	}
	j.wantLines(t, "last")
	text, _ := os.ReadFile(filepath.Join(dir, "pid"))
	if pid, err := strconv.Atoi(strings.TrimSpace(string(text))); err != nil || syscall.Kill(pid, syscall.SIGKILL) != nil {
		t.Errorf("the process %q did not escape", text)
	}
}

func TestOnlyTheFirstRankReads(t *testing.T) {
	r, w, _ := os.Pipe()
	defer r.Close()
	fmt.Fprintln(w, "hello")
	w.Close()
	j := newJob(t.TempDir(), 2, `[ $RANK = 1 ] || await read1; echo $RANK:$(cat); touch read$RANK`)
	j.Stdin = r
	if err := j.run(t); err != nil {
		t.Error(err)
	}
	j.wantLines(t, "0:hello", "1:")
}

func TestMPIIdentityGoesOnlyWhereItIsTrue(t *testing.T) {
	for ranks, want := range map[int][]string{1: {"0 0 tcp 7"}, 2: {"tcp 7", "tcp 7"}} {
		j := newJob("", ranks, `echo $PMI_RANK $OMPI_COMM_WORLD_RANK $OMPI_MCA_btl $OMP_NUM_THREADS`)
		j.Env = append(j.Env, "PMI_RANK=0", "OMPI_COMM_WORLD_RANK=0", "OMPI_MCA_btl=tcp", "OMP_NUM_THREADS=7")
		if err := j.run(t); err != nil {
			t.Error(err)
		}
		j.wantLines(t, want...)
	}
}

func TestBadJobs(t *testing.T) {
	good, command := nodeOf("", 0, 1), []string{"true"}
	offline := good
	offline.NodeRank = detectors.Unknown
	for want, err := range map[string]error{
		"no command":            launch.Run(t.Context(), good, launch.Job{Ranks: 1}),
		"-1 ranks":              launch.Run(t.Context(), good, launch.Job{Command: command, Ranks: -1}),
		"want 1 to 4096":        launch.Run(t.Context(), good, launch.Job{Command: command, Ranks: 1 << 30}),
		"grace":                 launch.Run(t.Context(), good, launch.Job{Command: command, Ranks: 1, Grace: -1}),
		"none of them negative": launch.Run(t.Context(), good, launch.Job{Command: command, Ranks: 1, MaxRestarts: -1}),
		"leave none":            launch.Run(t.Context(), good, launch.Job{Command: command, Ranks: 1, Spares: 1}),
		"not offline":           launch.Run(t.Context(), offline, launch.Job{Command: command, Ranks: 1}),
		"rank 0 of 0":           launch.Run(t.Context(), detectors.ClusterInfo{}, launch.Job{Command: command, Ranks: 1}),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestRanksShareAFreshKey(t *testing.T) {
	seen := map[string]int{}
	for range 2 {
		jobs := []*testJob{newJob("", 2, "echo $CLUSTERENV_JOB_KEY"), newJob("", 1, "echo $CLUSTERENV_JOB_KEY")}
		for _, j := range jobs {
			j.Env = append(j.Env, "CLUSTERENV_JOB_KEY=inherited")
		}
		if err := errors.Join(runNodes(t, jobs...)...); err != nil {
			t.Fatal(err)
		}
		for _, key := range strings.Fields(jobs[0].out.String() + jobs[1].out.String()) {
			seen[key]++
		}
	}
	for key, ranks := range seen {
		if len(seen) != 2 || ranks != 3 || len(key) < 26 {
			t.Errorf("got the keys %v, want a long one for each job's 3 ranks", seen)
		}
	}
}
