package launch

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/clusterenv/sdk/launch/internal/evidence"
	"github.com/clusterenv/sdk/launch/internal/output"
	"github.com/clusterenv/sdk/launch/internal/proc"
)

const checkTimeout = 2 * time.Minute

// A node is what one launcher keeps from attempt to attempt.
type node struct {
	job     Job
	host    string
	environ environ
	guard   *proc.Guard
	signals *forwarder
	oom     *evidence.OOMWatch
	ports   portChooser
	woken   chan struct{}

	stdout, stderr *output.Console
	drained        []chan struct{} // each is closed once a rank's output is written
	unkillable     bool            // a process of an earlier attempt is still there

	mu     sync.Mutex // held while observing
	logErr error
}

func newNode(job Job, w *world) *node {
	n := &node{
		job: job, host: w.launchers[w.self()].Host, guard: proc.StartGuard(job.Env),
		oom: evidence.WatchOOM(os.DirFS("/")), woken: make(chan struct{}, 1),
	}
	n.environ = newEnviron(job, w, n.guard.Tag)
	n.signals = newForwarder(job.Signals, n.guard.Signals, n.wake)
	n.stdout, n.stderr = output.NewConsoles(job.Stdout, job.Stderr)
	return n
}

func (n *node) close() {
	n.signals.stop()
	n.guard.Close()
	n.ports.release()
	n.environ.hook.Close()
}

func (n *node) observe(e Event) {
	if n.job.Observe != nil {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.job.Observe(e)
	}
}

// wake ends the current or the next pause.
func (n *node) wake() { notify(n.woken) }

func (n *node) pause(d time.Duration) { awaitFor(n.woken, d) }

func notify(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// awaitFor reports whether c delivered within d.
func awaitFor(c <-chan struct{}, d time.Duration) bool {
	select {
	case <-c:
		return true
	case <-time.After(d):
		return false
	}
}

// A healthCheck is one call of Job.Check.
type healthCheck struct {
	done    chan struct{}
	cancel  context.CancelFunc
	verdict string // once done: what is wrong, or ""
}

func (n *node) checkHealth(ctx context.Context) *healthCheck {
	h := &healthCheck{done: make(chan struct{})}
	ctx, h.cancel = context.WithTimeout(ctx, checkTimeout)
	if n.unkillable {
		h.verdict = "a process of the last attempt has survived SIGKILL, so a device or a file system is stuck"
	}
	if n.unkillable || n.job.Check == nil {
		close(h.done)
		return h
	}
	result := make(chan error, 1)
	go func() { result <- n.job.Check(ctx) }()
	go func() {
		defer n.wake()
		defer close(h.done)
		select {
		case err := <-result:
			if err != nil {
				h.verdict = cmp.Or(err.Error(), "no reason given")
			}
		case <-ctx.Done():
			h.verdict = "it did not finish: " + context.Cause(ctx).Error()
		}
	}()
	return h
}

func (h *healthCheck) finished() bool {
	select {
	case <-h.done:
		return true
	default:
		return false
	}
}

func (h *healthCheck) stop() {
	if h != nil {
		h.cancel()
	}
}

// retire releases an attempt whose processes are gone, and waits for its output
// unless that stalls.
func (n *node) retire(ranks *rankSet) {
	n.signals.detach()
	n.unkillable = n.unkillable || ranks.unkillable
	for _, r := range ranks.ranks {
		drained := make(chan struct{})
		n.drained = append(n.drained, drained)
		go func() {
			defer close(drained)
			r.close()
		}()
	}
	n.drain(min(n.job.Grace, time.Second), func() bool { return true })
}

// drain waits for the ranks' output, and reports whether it is all written. It gives
// up when no write has ended for the given time, if mayGiveUp allows.
func (n *node) drain(patience time.Duration, mayGiveUp func() bool) bool {
	for len(n.drained) > 0 {
		before, _ := n.outputProgress()
		if awaitFor(n.drained[0], patience) {
			n.drained = n.drained[1:]
		} else if after, _ := n.outputProgress(); after == before && mayGiveUp() {
			return false
		}
	}
	return true
}

// outputProgress returns a number that changes with every write, and whether one is under way.
func (n *node) outputProgress() (int64, bool) {
	out, writingOut := n.stdout.Progress()
	errs, writingErrs := n.stderr.Progress()
	return out + errs, writingOut || writingErrs
}

// awaitOutput returns once the ranks' output is written, with any error in that.
// After a success it waits for a stalled reader, as any program does, until it is
// asked to end. Otherwise the reader has the grace period.
func (n *node) awaitOutput(ctx context.Context, succeeded bool) error {
	if !n.drain(n.job.Grace, func() bool { return !succeeded || ctx.Err() != nil || n.signals.interrupted() }) {
		n.stdout.Abandon()
		n.stderr.Abandon()
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if err := cmp.Or(n.stdout.Err(), n.stderr.Err(), n.logErr); err != nil {
		return fmt.Errorf("launch: writing the ranks' output: %w", err)
	}
	return nil
}
