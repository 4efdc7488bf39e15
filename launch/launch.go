// Package launch starts a job's ranks on this node, and supervises them.
//
// Alone, [Run] is a local launcher. Where another launcher has started the
// caller on several nodes, or after [Rendezvous], the calls form one world, and
// each node may start a different number of ranks. When the job fails, every
// node learns the first cause, and all may start again, with a spare in the
// place of a node that was lost. No process that a rank started outlives the
// call, or the caller if that is killed.
package launch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"time"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/detectors"
)

const defaultGrace = 10 * time.Second

// A Job says what to start on this node. Later releases may add fields.
type Job struct {
	// Command is the program, which is looked up as by exec.Command, and its
	// arguments.
	Command []string
	// Ranks is how many copies to start on this node.
	Ranks int

	// Env is the environment to which each rank's variables are added, as by
	// clusterenv.Environ. Nil means the caller's.
	Env []string
	// Dir is the ranks' working directory. Empty means the caller's.
	Dir string
	// BindNUMA keeps each rank on the cores next to its GPU.
	BindNUMA bool
	// MPISingletons lets each rank of an MPI program be an MPI world of its own.
	// Otherwise such a program is refused.
	MPISingletons bool

	// Stdin goes to the first rank that this call starts. The others, or all
	// if it is nil, read the null device.
	Stdin *os.File
	// Stdout and Stderr receive the ranks' output; nil discards it. A file gets
	// the ranks' bytes as they are, unless TagOutput is set. Otherwise writes
	// hold whole lines, if those are under 16 KiB, and are never concurrent.
	Stdout, Stderr io.Writer
	// TagOutput puts the rank in front of each line, as in "[3] ".
	TagOutput bool
	// LogDir also gets the output, in attempt_A/rank_R.stdout and .stderr.
	LogDir string

	// Signals carries signals for the ranks of all nodes; see signal.Notify.
	// Ranks are free to survive them. After SIGHUP, SIGINT, SIGQUIT, SIGTERM or
	// SIGKILL the job does not restart. Signals other than those, SIGUSR1 and
	// SIGUSR2 reach only this node's ranks. For 10 minutes after one of the first
	// four, a rank's failure does not get the others killed, so that they can save.
	Signals <-chan os.Signal
	// Grace is how long ranks have between SIGTERM and SIGKILL when the job
	// is stopped. Zero means 10 seconds.
	Grace time.Duration
	// Linger is how long to wait for processes that successful ranks leave
	// behind. To stop one after that fails the job. Zero means up to 10 minutes,
	// or until they have been idle for Grace. If it is negative they get a
	// second, and the job succeeds.
	Linger time.Duration

	// MaxRestarts is how often the whole job may start again after a failure.
	// It and the next three fields must be the same on every node.
	MaxRestarts int
	// Spares is how many of the last nodes wait to replace one that is lost,
	// which takes a restart, or that fails its Check.
	Spares int
	// HangTimeout, if positive, fails an attempt in which no rank has written
	// output for this long.
	HangTimeout time.Duration
	// KeepGoing lets the other ranks run on when one fails or its node is lost.
	// Run still returns that failure, and restarts only if no rank succeeded.
	KeepGoing bool

	// Prepare may change a rank's command before each start. Its Stdout and
	// Stderr lead to the job's, and may be replaced or wrapped. An error counts
	// as the rank's failure.
	Prepare func(rank detectors.ClusterInfo, cmd *exec.Cmd) error
	// Observe is told what happens, one event at a time. It should not block.
	Observe func(Event)
	// Check returns an error if this node is unfit. It is called before each
	// attempt, with no rank running, and has two minutes.
	Check func(context.Context) error

	// JoinOptions govern how the callers on several nodes meet.
	JoinOptions []collective.Option
}

// Run starts job's ranks and waits for the whole job to end. Info says where
// the caller stands, as clusterenv.Detect or [Rendezvous] reports it, and every
// process of that world must call Run. Ranks are numbered in the order of their
// callers.
//
// Run returns nil if all ranks on all nodes succeed. If the last attempt fails
// it returns the first cause, the same [*ExitError] on every node, joined with
// any error in writing this node's output. When ctx ends it stops the job, and
// returns the context's cause.
//
// Each rank leads a session of its own, so signals from a terminal reach it
// only through [Job.Signals]. To clean up after a caller that is killed, Run
// keeps a /bin/sh waiting. Where there is no shell, Linux kills the ranks
// themselves, but not their children.
func Run(ctx context.Context, info detectors.ClusterInfo, job Job) error {
	if err := job.check(); err != nil {
		return err
	}
	job.Grace = cmp.Or(job.Grace, defaultGrace)
	if job.Env == nil {
		job.Env = os.Environ()
	}
	w, err := join(ctx, info, job)
	if err != nil {
		return err
	}

	// Linux sends a rank its parent-death signal when the thread that started it ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()

	n := newNode(job, w)
	defer n.close()
	cause := supervise(ctx, w, n)
	w.close()
	outputErr := n.awaitOutput(ctx, cause == nil)
	switch {
	case cause == nil:
		return outputErr
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case outputErr != nil:
		return errors.Join(outputErr, cause)
	}
	return cause
}

func (j Job) check() error {
	switch {
	case len(j.Command) == 0:
		return errors.New("launch: the job has no command")
	case j.Grace < 0:
		return fmt.Errorf("launch: the grace period is %v; want zero for the default, or more", j.Grace)
	case j.MaxRestarts < 0 || j.Spares < 0 || j.HangTimeout < 0:
		return fmt.Errorf("launch: the job has %v; want none of them negative", j.policy())
	}
	return nil
}

// A policy is the part of a Job that all launchers act on together.
type policy struct {
	MaxRestarts, Spares int
	HangTimeout         time.Duration
	KeepGoing           bool
}

func (j Job) policy() policy { return policy{j.MaxRestarts, j.Spares, j.HangTimeout, j.KeepGoing} }

func (p policy) String() string {
	return fmt.Sprintf("max restarts %d, spares %d, hang timeout %v, keep going %t", p.MaxRestarts, p.Spares, p.HangTimeout, p.KeepGoing)
}
