package launch

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/clusterenv/sdk/clusterenv"
	"github.com/clusterenv/sdk/internal/settings"
	"github.com/clusterenv/sdk/internal/sys"
	"github.com/clusterenv/sdk/internal/sys/cpus"
)

// linger is how long the processes that a rank leaves behind, such as a tee on
// its output, have to finish by themselves.
const linger = time.Second

// A state sums up ranks. That of a job is the greatest of its nodes'.
type state int32

const (
	succeeded state = iota
	running
	failed
)

type failure struct {
	ExitError
	at time.Time
}

func (f *failure) err() error {
	if f == nil {
		return nil
	}
	return &f.ExitError
}

// A rankSet is the ranks that one launcher started.
type rankSet struct {
	grace   time.Duration
	guard   *guard
	output  *output
	settled chan struct{} // closed when the state leaves running
	stopped chan struct{}
	waiters sync.WaitGroup

	mu       sync.Mutex
	groups   map[int]bool // the process groups that may have members
	pending  int          // ranks that have not succeeded
	first    *failure
	warned   bool      // the ranks have had a signal that asks them to end
	deadline time.Time // of the grace period, once that has begun
}

// start starts the ranks. One that cannot be started counts as failed.
func start(job Job, w *world) *rankSet {
	s := &rankSet{
		grace: job.Grace, guard: startGuard(), output: newOutput(job, w.first.WorldSize),
		settled: make(chan struct{}), stopped: make(chan struct{}),
		groups: map[int]bool{}, pending: job.Ranks,
	}
	base := sys.MergeEnv(baseEnviron(job, w), s.guard.tag)
	for i := range job.Ranks {
		if state, _ := s.state(); state == failed {
			break
		}
		info := w.first
		info.Rank += i
		info.LocalRank += i
		cmd := exec.Command(job.Command[0], job.Command[1:]...)
		cmd.Dir, cmd.Env, cmd.SysProcAttr = job.Dir, clusterenv.Environ(info, base), rankAttr()
		cmd.Env = sys.EnvWithout(cmd.Env, func(name string) bool { return name == settings.JobKeyVar || name == settings.PeersVar })
		if info.NumNodes > 1 { // on one node the user id is the proof
			cmd.Env = append(cmd.Env, settings.JobKeyVar+"="+w.key)
		}
		if i == 0 && job.Stdin != nil {
			cmd.Stdin = job.Stdin
		}
		if err := s.startRank(cmd, info.Rank); err != nil {
			s.finish(info.Rank, sys.StartStatus(err), "could not start: "+err.Error())
		}
	}
	go s.forward(job.Signals)
	return s
}

// baseEnviron returns the part of the environment that all ranks share.
func baseEnviron(job Job, w *world) []string {
	env := job.Env
	if w.renumbered {
		// Ranks that each claimed the launcher's place in MPI would hang or corrupt that job.
		env = sys.EnvWithout(env, isMPIIdentity)
	}
	setDefault := func(name, value string) {
		if _, set := sys.LookupEnv(env, name); !set {
			env = sys.MergeEnv(env, name+"="+value)
		}
	}
	if share := max(1, cpus.Usable()/w.first.LocalSize); share < cpus.Count(cpus.Allowed()) {
		setDefault("OMP_NUM_THREADS", strconv.Itoa(share))
	}
	setDefault("PYTHONUNBUFFERED", "1") // what Python holds back is lost when a rank is stopped
	return env
}

func isMPIIdentity(name string) bool {
	for _, prefix := range []string{
		"PMI_", "PMIX_", "PRTE_LAUNCHED", "MPI_LOCAL", "MV2_COMM_WORLD_",
		"OMPI_COMM_WORLD_", "OMPI_MCA_orte_", "OMPI_MCA_ess", "OMPI_MCA_pmix",
	} {
		if strings.HasPrefix(name, prefix) {
			return true
		}
	}
	return false
}

func (s *rankSet) startRank(cmd *exec.Cmd, rank int) error {
	release, err := s.output.attach(cmd, rank)
	defer release()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return err
	}
	group := cmd.Process.Pid
	s.mu.Lock()
	s.groups[group] = true
	s.guard.watch(group)
	s.mu.Unlock()

	s.waiters.Go(func() {
		status, reason := describe(cmd.Wait())
		s.finish(rank, status, reason)
		s.clear(group)
	})
	return nil
}

// describe turns the result of Cmd.Wait into the fields of an ExitError.
func describe(err error) (status int, reason string) {
	if err == nil {
		return 0, ""
	}
	exit, ok := errors.AsType[*exec.ExitError](err)
	if !ok {
		return 1, "could not be waited for: " + err.Error()
	}
	if wait := exit.Sys().(syscall.WaitStatus); wait.Signaled() {
		sig := wait.Signal()
		return sys.SignalStatus(sig), fmt.Sprintf("was killed by signal %d (%s)", sig, unix.SignalName(sig))
	}
	return exit.ExitCode(), fmt.Sprintf("exited with status %d", exit.ExitCode())
}

// finish records a rank's end.
func (s *rankSet) finish(rank, status int, reason string) {
	at := time.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.first != nil:
	case status != 0:
		host, _ := os.Hostname()
		s.first = &failure{ExitError{Rank: rank, Host: host, Status: status, Reason: reason}, at}
		close(s.settled)
	default:
		if s.pending--; s.pending == 0 {
			close(s.settled)
		}
	}
}

func (s *rankSet) state() (state, *failure) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.first != nil:
		return failed, s.first
	case s.pending > 0:
		return running, nil
	}
	return succeeded, nil
}

// clear empties the process group of a rank that has ended, and forgets it
// before its number can be reused. Where the rank was a wrapper that a signal
// ended, the real program gets the whole grace period.
func (s *rankSet) clear(group int) {
	for since := time.Now(); syscall.Kill(-group, 0) == nil; time.Sleep(25 * time.Millisecond) {
		s.mu.Lock()
		patience := linger
		if s.warned {
			patience = s.grace
		}
		overdue := !s.deadline.IsZero() && time.Now().After(s.deadline)
		s.mu.Unlock()
		if overdue || time.Since(since) > patience || !hasLiveMember(group) {
			_ = syscall.Kill(-group, syscall.SIGKILL)
			break
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.groups, group)
	s.guard.forget(group)
}

func (s *rankSet) forward(signals <-chan os.Signal) {
	for {
		select {
		case sig, open := <-signals:
			if !open {
				return
			}
			if sig, ok := sig.(syscall.Signal); ok {
				s.signal(sig)
			}
		case <-s.stopped:
			return
		}
	}
}

func (s *rankSet) signal(sig syscall.Signal) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.signalLocked(sig)
}

func (s *rankSet) signalLocked(sig syscall.Signal) {
	s.warned = s.warned || asksToEnd(sig)
	for group := range s.groups {
		_ = syscall.Kill(-group, sig) // it may have just emptied
	}
}

func asksToEnd(sig os.Signal) bool {
	return sig == syscall.SIGHUP || sig == syscall.SIGINT || sig == syscall.SIGQUIT || sig == syscall.SIGTERM
}

// terminate begins the grace period, if it has not begun, and returns its end.
func (s *rankSet) terminate() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.deadline.IsZero() {
		s.deadline = time.Now().Add(s.grace)
		if s.pending > 0 {
			if !s.warned { // a second signal would break into the ranks' handlers
				s.signalLocked(syscall.SIGTERM)
			}
			s.signalLocked(syscall.SIGCONT)
		}
	}
	return s.deadline
}

// stop ends whatever still runs, and returns any error in writing the output.
func (s *rankSet) stop() error {
	kill := time.AfterFunc(time.Until(s.terminate()), func() { s.signal(syscall.SIGKILL) })
	s.waiters.Wait()
	kill.Stop()
	close(s.stopped)
	s.guard.release()
	return s.output.drain()
}
