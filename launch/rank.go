package launch

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/clusterenv/sdk/detectors"
	"github.com/clusterenv/sdk/internal/sys"
	"github.com/clusterenv/sdk/launch/internal/evidence"
	"github.com/clusterenv/sdk/launch/internal/mpiprogram"
	"github.com/clusterenv/sdk/launch/internal/numa"
	"github.com/clusterenv/sdk/launch/internal/output"
	"github.com/clusterenv/sdk/launch/internal/proc"
	"github.com/clusterenv/sdk/launch/internal/stacks"
)

// A rank is one process of one attempt, with its output.
type rank struct {
	info     detectors.ClusterInfo
	cmd      *exec.Cmd
	pid      int // 0 if it could not be started
	recorder evidence.Recorder
	probe    *stacks.Probe
	pipes    []*output.Pipe
	streams  [2]*output.Stream
	logs     []*os.File

	// These belong to the rankSet's lock.
	exit    *exit // nil while it runs
	cleared bool  // nothing is left of its session
	looks   int   // in a row that found its group to hold only zombies
}

// start starts this node's ranks of an attempt. One that cannot be started counts as failed.
func (n *node) start(attempt int, p placement, places []detectors.ClusterInfo) *rankSet {
	s := newRankSet(n, attempt)
	cores, err := n.coresOf(places)
	for _, info := range places {
		r := &rank{info: info}
		s.ranks = append(s.ranks, r)
		if err == nil {
			err = s.startRank(r, p, cores)
		}
		if err != nil {
			r.exit, r.cleared = &exit{status: sys.StartStatus(err)}, true
			s.add(finding{at: time.Now().Add(-time.Second), ExitError: ExitError{
				Kind: KindExit, Rank: info.Rank, Host: n.host, Status: r.exit.status, Reason: "could not start: " + err.Error(), Detail: err.Error(),
			}}, true)
			break
		}
		r.pid = r.cmd.Process.Pid
		n.guard.Watch(r.pid)
		n.observe(Event{Type: RankStarted, Attempt: attempt, Rank: info.Rank, PID: r.pid})
	}
	s.begin()
	return s
}

// coresOf returns the cores of each of the node's ranks by local rank, or nil if they are not bound.
func (n *node) coresOf(places []detectors.ClusterInfo) ([][]int, error) {
	if !n.job.BindNUMA || len(places) == 0 {
		return nil, nil
	}
	allowed, err := numa.Allowed()
	if err != nil {
		return nil, err
	}
	lookup := func(name string) (string, bool) { return sys.LookupEnv(n.job.Env, name) }
	return numa.Host{Root: os.DirFS("/"), LookupEnv: lookup, Allowed: allowed}.Cores(places[0].LocalSize)
}

func (s *rankSet) startRank(r *rank, p placement, cores [][]int) error {
	n, job, first := s.node, s.node.job, len(s.ranks) == 1
	if err := r.info.Validate(); err != nil {
		return err
	}
	threads := 0
	if cores != nil {
		own := cores[r.info.LocalRank]
		others := slices.DeleteFunc(slices.Clone(cores), func(c []int) bool { return slices.Equal(c, own) })
		threads = max(1, len(own)/(len(cores)-len(others)))
	}
	var tag string
	if job.TagOutput {
		tag = fmt.Sprintf("[%*d] ", len(strconv.Itoa(r.info.WorldSize-1)), r.info.Rank)
	}
	var probeVars []string
	r.probe, probeVars = stacks.NewProbe()
	r.streams = [2]*output.Stream{n.stdout.NewStream(tag), n.stderr.NewStream(tag)}

	cmd := exec.Command(job.Command[0], job.Command[1:]...)
	cmd.Dir, cmd.SysProcAttr, cmd.Stdout, cmd.Stderr = job.Dir, proc.RankAttr(), r.streams[0], r.streams[1]
	cmd.Env = sys.MergeEnv(n.environ.of(r.info, s.attempt, p, threads), probeVars...)
	cmd.WaitDelay = time.Millisecond // for a Stdin that is no file
	if first && job.Stdin != nil {
		cmd.Stdin = job.Stdin
	}
	if job.Prepare != nil {
		if err := job.Prepare(r.info, cmd); err != nil {
			return err
		}
		// Whatever else it changed, the rank's processes must be found.
		cmd.SysProcAttr = cmp.Or(cmd.SysProcAttr, proc.RankAttr())
		cmd.SysProcAttr.Setsid, cmd.SysProcAttr.Setpgid = true, false
		cmd.Env = sys.MergeEnv(cmd.Environ(), n.guard.Tag)
	}
	if n.environ.refusesMPI && (first || !slices.Equal(cmd.Args, s.ranks[0].cmd.Args)) {
		if program := mpiprogram.Find(cmd.Args, cmd.Dir, sys.Getenv(cmd.Env, "PATH")); program != "" {
			return errors.New(program + " calls MPI_Init, " + mpiRefusal)
		}
	}
	r.cmd = cmd

	err := s.connect(r)
	for _, pipe := range r.pipes {
		defer pipe.End.Close()
	}
	switch {
	case err != nil:
		return sys.ExplainLimit(err)
	case cores != nil:
		return numa.On(cores[r.info.LocalRank], cmd.Start)
	}
	return sys.ExplainLimit(cmd.Start())
}

// connect puts pipes between a rank and the writers of its command.
func (s *rankSet) connect(r *rank) error {
	n, cmd := s.node, r.cmd
	if stdin, ok := cmd.Stdin.(*os.File); ok && output.IsTerminal(stdin) {
		r.streams[0].ShowPrompts()
		r.streams[1].ShowPrompts()
	}
	untouched := [2]bool{cmd.Stdout == io.Writer(r.streams[0]), cmd.Stderr == io.Writer(r.streams[1])}
	const stdout, stderr = 0, 1
	open := func(i int, dst io.Writer, like *output.Console) (io.Writer, error) {
		log, err := s.openLog(r, []string{"stdout", "stderr"}[i])
		if err != nil {
			return nil, err
		}
		var terminal *os.File
		if untouched[i] && !n.job.TagOutput && log == nil {
			terminal = like.File()
		}
		if dst == nil {
			dst = io.Discard
		}
		pipe, err := output.NewPipe(dst, r.streams[i].Flush, terminal, func(text []byte) []byte {
			s.writes.Add(1)
			n.writeLog(log, text)
			if i == stderr {
				text = r.probe.Filter(text)
				r.recorder.Record(text, time.Now())
			}
			return text
		})
		if err != nil {
			return nil, err
		}
		r.pipes = append(r.pipes, pipe)
		return pipe.End, nil
	}
	var err error
	if cmd.Stderr, err = open(stderr, cmd.Stderr, n.stderr); err != nil {
		return err
	}
	if n.stdout == n.stderr && untouched[0] && untouched[1] && n.job.LogDir == "" {
		cmd.Stdout = cmd.Stderr // one pipe keeps the order of the two
		return nil
	}
	cmd.Stdout, err = open(stdout, cmd.Stdout, n.stdout)
	return err
}

// openLog returns nil if there is no log directory. It adds to what an earlier job left.
func (s *rankSet) openLog(r *rank, stream string) (*os.File, error) {
	if s.node.job.LogDir == "" {
		return nil, nil
	}
	dir := filepath.Join(s.node.job.LogDir, fmt.Sprint("attempt_", s.attempt))
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return nil, err
	}
	log, err := os.OpenFile(filepath.Join(dir, fmt.Sprintf("rank_%d.%s", r.info.Rank, stream)), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666)
	if err == nil {
		r.logs = append(r.logs, log)
	}
	return log, err
}

// writeLog keeps an error for the end, since a full disk need not stop the job.
func (n *node) writeLog(log *os.File, text []byte) {
	if log == nil {
		return
	}
	if _, err := log.Write(text); err != nil {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.logErr = cmp.Or(n.logErr, err)
	}
}

// sync returns once the recorder and the logs have all that the rank has written.
func (r *rank) sync() {
	for _, pipe := range r.pipes {
		pipe.Sync()
	}
}

// outputErr returns why one of the rank's pipes was broken, unless that is only because the reader has gone.
func (r *rank) outputErr() error {
	for _, pipe := range r.pipes {
		if err := pipe.Err(); err != nil && !errors.Is(err, syscall.EPIPE) {
			return err
		}
	}
	return nil
}

// close returns once the rank's output is written.
func (r *rank) close() {
	if r.probe == nil {
		return
	}
	r.probe.Close()
	r.sync()
	for _, pipe := range r.pipes {
		<-pipe.Close()
	}
	for _, stream := range r.streams { // Prepare may have led either pipe to either stream
		stream.Flush()
	}
	for _, log := range r.logs {
		log.Close()
	}
}
