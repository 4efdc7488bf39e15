package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"runtime/debug"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/clusterenv/sdk/clusterenv"
	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/launch"
)

// addRanksFlag gives a command -n N, with which it starts N copies of itself in
// place of running.
func addRanksFlag(cmd *cobra.Command) {
	var ranks rankCount
	const usage = "start `N` ranks on this node, or one for each GPU if N is \"gpu\""
	cmd.Flags().FuncP("ranks", "n", usage, func(text string) error {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			self, err := os.Executable()
			if err != nil { // there is no /proc
				self, err = exec.LookPath(os.Args[0])
			}
			if err != nil {
				return err
			}
			info, err := detectJob(cmd)
			if err != nil {
				return err
			}
			l := launcher{cmd: cmd, info: info, job: launch.Job{Command: append([]string{self}, rankArgs(cmd, args)...)}, terse: true}
			if l.job.Ranks, err = ranks.resolve(info); err != nil {
				return l.withdraw(err)
			}
			return l.run()
		}
		return ranks.Set(text)
	})
}

// rankArgs returns the arguments that repeat cmd's invocation without -n.
// Settings are left out too: they travel in the environment.
func rankArgs(cmd *cobra.Command, args []string) []string {
	var words []string
	for c := cmd; c.HasParent(); c = c.Parent() {
		words = append([]string{c.Name()}, words...)
	}
	cmd.Flags().Visit(func(f *pflag.Flag) {
		if f.Name == "ranks" || f == cmd.Root().PersistentFlags().Lookup(f.Name) {
			return
		}
		values := []string{f.Value.String()}
		if list, ok := f.Value.(pflag.SliceValue); ok {
			values = list.GetSlice()
		}
		for _, value := range values {
			words = append(words, "--"+f.Name+"="+value)
		}
	})
	return append(append(words, "--"), args...)
}

// A launcher runs a job with this process's streams and signals.
type launcher struct {
	cmd  *cobra.Command
	info clusterenv.ClusterInfo
	job  launch.Job
	// terse leaves out the last lines of a rank that exits, which explain themselves.
	terse bool
	// shutdown, if positive, is the time from a signal that asks the ranks to end to SIGKILL.
	shutdown time.Duration
}

// tuneAndRun completes the job's environment and finds its program before it runs it.
func (l launcher) tuneAndRun() (err error) {
	started := l.info // as far as this node can tell
	started.Launcher, started.NumNodes = "run", max(1, l.info.NumNodes-l.job.Spares)
	started.LocalSize, started.WorldSize = l.info.LocalSize*l.job.Ranks, l.info.WorldSize*l.job.Ranks
	if started.WorldSize == 1 { // the rank may be a launcher of several nodes
		started = l.info
	}
	if l.job.Env, err = tunedEnviron(l.cmd, started); err != nil {
		return l.withdraw(err)
	}
	if program, err := findProgram(l.job.Command[0], l.job.Env); err == nil { // else all nodes must learn that it is missing
		l.job.Command[0] = program
	}
	return l.run()
}

// withdraw meets the other nodes with no ranks, so that they fail now and not
// at their timeout, and returns the reason.
func (l launcher) withdraw(reason error) error {
	l.job.Ranks, l.job.Command = 0, []string{"none"}
	_ = l.run()
	return reason
}

func (l launcher) run() error {
	logger, err := newLogger(l.cmd)
	if err != nil {
		return err
	}
	debug.SetGCPercent(25) // the node's memory is the ranks'
	job, stderr := l.job, l.cmd.ErrOrStderr()
	job.JoinOptions = []collective.Option{collective.WithLogger(logger)}
	job.Stdin, job.Stdout, job.Stderr = os.Stdin, l.cmd.OutOrStdout(), stderr
	job.Observe = func(e launch.Event) {
		if l.job.Observe != nil {
			l.job.Observe(e)
		}
		announce(stderr, e, job.MaxRestarts)
	}

	signals, stop := forwardSignals(l.shutdown)
	defer stop()
	job.Signals = signals
	if len(interrupts) > 0 { // it may have come too soon to be forwarded
		<-l.cmd.Context().Done()
	}
	if err := context.Cause(l.cmd.Context()); err != nil {
		return err
	}
	err = launch.Run(context.WithoutCancel(l.cmd.Context()), l.info, job)
	if cause, ok := errors.AsType[*launch.ExitError](err); ok {
		if l.terse && cause.Kind == launch.KindExit {
			return &statusError{cause.Status, err}
		}
		var lostOutput string
		if joined, ok := err.(interface{ Unwrap() []error }); ok {
			lostOutput = fmt.Sprintln("clusterenv:", joined.Unwrap()[0])
		}
		tell(stderr, lostOutput+describeCause(cause, "first cause"))
		return &statusError{status: cause.Status}
	}
	return err
}

// announce prints the events that a user should know of while the job goes on.
func announce(w io.Writer, e launch.Event, maxRestarts int) {
	switch {
	case e.Type == launch.Lingering:
		tell(w, fmt.Sprintf("clusterenv: waiting for %q (process %d), which a rank left running\n", e.Command, e.PID))
	case e.Type == launch.NodeReplaced:
		tell(w, fmt.Sprintf("clusterenv: a spare takes over, since %v\n", e.Cause))
	case e.Type == launch.AttemptEnded && e.Restart:
		tell(w, describeCause(e.Cause, fmt.Sprintf("restart %d of %d, after", e.Attempt+1, maxRestarts)))
	}
}

// describeCause gives the evidence, and then the cause in one line, which comes last so that it is seen.
func describeCause(cause *launch.ExitError, lead string) string {
	var text strings.Builder
	evidence := cause.Stacks
	if evidence == "" && !strings.Contains(cause.Reason, cause.Detail) {
		evidence = cause.Detail
	}
	for line := range strings.Lines(evidence) {
		fmt.Fprintln(&text, "clusterenv: |", strings.TrimSuffix(line, "\n"))
	}
	fmt.Fprintf(&text, "clusterenv: %s (%s): %v\n", lead, cause.Kind, cause)
	return text.String()
}

// forwardSignals returns the signals that the ranks should get in place of this process.
func forwardSignals(shutdown time.Duration) (_ <-chan os.Signal, stop func()) {
	caught, forwarded, stopped := make(chan os.Signal, 16), make(chan os.Signal), make(chan struct{})
	notify(caught, syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM,
		syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGTSTP, syscall.SIGCONT, syscall.SIGWINCH)
	// When the output's reader has gone, it is the ranks that should find their pipes broken.
	notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	forward := func(sig os.Signal) {
		select {
		case forwarded <- sig:
		case <-stopped:
		}
	}
	go func() {
		interrupted := false
		for sig := range caught {
			switch sig {
			case syscall.SIGTSTP:
				// Ranks with no terminal ignore SIGTSTP. Signals are passed on in
				// order, so the first has gone out once the second has been taken.
				forward(syscall.SIGSTOP)
				forward(syscall.Signal(0))
				_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP)
				continue
			case syscall.SIGINT, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGTERM:
				if shutdown > 0 {
					time.AfterFunc(shutdown, func() { forward(syscall.SIGKILL) })
				}
			}
			if sig == syscall.SIGINT && interrupted {
				sig = syscall.SIGKILL
			}
			interrupted = interrupted || sig == syscall.SIGINT
			forward(sig)
		}
	}()
	return forwarded, func() { signal.Stop(caught); close(caught); close(stopped) }
}
