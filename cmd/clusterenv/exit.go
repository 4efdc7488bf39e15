package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/clusterenv/sdk/internal/sys"
)

const (
	statusFailure = 1
	statusUsage   = 2
)

// A statusError is a failure with an exit status of its own. With a nil err,
// nothing is printed.
type statusError struct {
	status int
	err    error
}

func (e *statusError) Error() string {
	if e.err == nil {
		return fmt.Sprint("exit status ", e.status)
	}
	return e.err.Error()
}

func (e *statusError) Unwrap() error { return e.err }

// usageErrorf reports a mistake on the command line that cobra cannot see.
func usageErrorf(cmd *cobra.Command, format string, args ...any) error {
	return &statusError{statusUsage, fmt.Errorf("%w\nRun '%s --help' for usage", fmt.Errorf(format, args...), cmd.CommandPath())}
}

// An interruption is the cause of a context that a signal ended.
type interruption struct{ signal syscall.Signal }

func (i interruption) Error() string { return fmt.Sprintf("got the signal %q", i.signal) }

// interrupts is not empty from the moment that a signal has come, a little before the context of interruptible ends.
var interrupts = make(chan os.Signal, 1)

// interruptible returns a context that the first SIGINT or SIGTERM ends. A
// second has its usual effect.
func interruptible() context.Context {
	ctx, cancel := context.WithCancelCause(context.Background())
	signals := make(chan os.Signal, 1)
	notify(signals, syscall.SIGINT, syscall.SIGTERM)
	notify(interrupts, syscall.SIGINT, syscall.SIGTERM)
	go func() {
		sig := <-signals
		cancel(interruption{sig.(syscall.Signal)})
		signal.Stop(signals)
		signal.Stop(interrupts)
	}()
	return ctx
}

// notify is signal.Notify for those signals that this process was not told to
// ignore, as by nohup. Its children then go on ignoring them too.
func notify(c chan<- os.Signal, signals ...os.Signal) {
	for _, sig := range signals {
		if !signal.Ignored(sig) {
			signal.Notify(c, sig)
		}
	}
}

// execute runs the command, reports any failure, and returns the exit status.
func execute(ctx context.Context, root *cobra.Command) int {
	// Whatever fails before this hook is a mistake on the command line.
	parsed := false
	applySettings := root.PersistentPreRunE
	root.PersistentPreRunE = func(cmd *cobra.Command, args []string) error {
		if err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups()); err != nil {
			return err
		}
		parsed = true
		return applySettings(cmd, args)
	}

	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if !parsed {
		err = usageErrorf(cmd, "%w", err)
	}
	own, hasStatus := errors.AsType[*statusError](err)
	_, interrupted := errors.AsType[interruption](context.Cause(ctx)) // whoever sent the signal needs no telling
	if hasStatus && own.err != nil || !hasStatus && !interrupted {
		tell(root.ErrOrStderr(), fmt.Sprintln("clusterenv:", err))
	}
	return exitStatus(ctx, err)
}

// exitStatus returns the status for a command's error.
func exitStatus(ctx context.Context, err error) int {
	if own, ok := errors.AsType[*statusError](err); ok {
		return own.status
	}
	if stop, ok := errors.AsType[interruption](context.Cause(ctx)); ok {
		return sys.SignalStatus(stop.signal)
	}
	return statusFailure
}

// tell writes a message, but does not wait long for a reader that has stalled.
func tell(w io.Writer, message string) {
	written := make(chan struct{})
	go func() {
		defer close(written)
		fmt.Fprint(w, message)
	}()
	select {
	case <-written:
	case <-time.After(2 * time.Second):
	}
}
