package launch

import (
	"context"
	"fmt"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"
)

// sharedSignals reach the ranks of every node, whichever launcher gets them.
var sharedSignals = [...]syscall.Signal{
	syscall.SIGKILL, syscall.SIGTERM, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGHUP, syscall.SIGUSR1, syscall.SIGUSR2,
}

const (
	// A signal waits this long before it is passed on, in case its sender goes on to
	// signal the ranks too. Slurm does that to whole steps, node by node.
	signalDelay      = 50 * time.Millisecond
	slurmSignalDelay = 500 * time.Millisecond
	// The same signal to several launchers within sameSignalWindow counts once.
	sameSignalWindow = time.Second
)

func asksToEnd(sig os.Signal) bool {
	return sig != syscall.SIGUSR1 && sig != syscall.SIGUSR2 && slices.ContainsFunc(sharedSignals[:], func(s syscall.Signal) bool { return s == sig })
}

// A source is one of the ways in which a launcher learns of a signal.
type source int

const (
	fromCaller source = 1 << iota
	fromPeer
	fromGuard // so the ranks have it already
)

// A delivery is one signal to the job, which a launcher may learn of from each source.
type delivery struct {
	signal  syscall.Signal
	at      time.Time
	sources source
}

// A forwarder gives this node's ranks each signal to the job exactly once.
type forwarder struct {
	delay time.Duration
	wake  func()
	stop  func()

	mu      sync.Mutex
	counts  [len(sharedSignals)]int64 // of the job's signals
	recent  []*delivery
	ranks   *rankSet       // nil between attempts
	ending  bool           // the job has been asked to end
	overdue syscall.Signal // asked to end when there were no ranks
}

func newForwarder(caller <-chan os.Signal, guard <-chan syscall.Signal, wake func()) *forwarder {
	f := &forwarder{delay: signalDelay, wake: wake}
	if os.Getenv("SLURM_STEP_ID") != "" {
		f.delay = slurmSignalDelay
	}
	quit, done := make(chan struct{}), make(chan struct{})
	f.stop = func() { close(quit); <-done }
	go func() {
		defer close(done)
		for {
			select {
			case sig, open := <-caller:
				if number, ok := sig.(syscall.Signal); ok {
					f.receive(number, fromCaller)
				} else if !open {
					caller = nil
				}
			case sig := <-guard:
				f.receive(sig, fromGuard)
			case <-quit:
				return
			}
		}
	}()
	return f
}

func (f *forwarder) receive(sig syscall.Signal, from source) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if i := slices.Index(sharedSignals[:], sig); i < 0 {
		if f.ranks != nil {
			f.ranks.signalGroups(sig)
		}
	} else if f.note(sig, from) {
		f.counts[i]++
		f.wake()
	}
}

// note records a signal, and reports whether it is news.
func (f *forwarder) note(sig syscall.Signal, from source) bool {
	f.recent = slices.DeleteFunc(f.recent, func(d *delivery) bool { return time.Since(d.at) > sameSignalWindow })
	for _, d := range f.recent {
		// A peer's count includes this launcher's own, so a rise in it is always news.
		if d.signal == sig && d.sources&from == 0 && from != fromPeer {
			d.sources |= from
			return false
		}
	}
	f.ending = f.ending || asksToEnd(sig)
	if asksToEnd(sig) && f.ranks != nil {
		f.ranks.expectEnd()
	}
	d := &delivery{signal: sig, at: time.Now(), sources: from}
	delay := f.delay
	if sig == syscall.SIGKILL {
		delay = 0
	}
	time.AfterFunc(delay, func() { f.deliver(d) })
	f.recent = append(f.recent, d)
	return true
}

func (f *forwarder) deliver(d *delivery) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.ranks != nil {
		f.ranks.signal(d.signal, d.sources&fromGuard != 0)
	} else if asksToEnd(d.signal) {
		f.overdue = d.signal
	}
}

func (f *forwarder) interrupted() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.ending
}

// attach makes the ranks that start returns get the signals. Those that come meanwhile wait.
func (f *forwarder) attach(start func() *rankSet) *rankSet {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.ranks = start(); f.overdue != 0 {
		f.ranks.signal(f.overdue, false)
	}
	return f.ranks
}

func (f *forwarder) detach() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.ranks = nil
}

// report fills in the number of times that the job has had each signal, as far as is known here.
func (f *forwarder) report(counts []int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	copy(counts, f.counts[:])
}

// learn takes the greatest counts of all launchers.
func (f *forwarder) learn(counts []int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for i, sig := range sharedSignals {
		for ; f.counts[i] < counts[i]; f.counts[i]++ {
			f.note(sig, fromPeer)
		}
	}
}

// untilSignalled returns a context that a request to end cancels, for the time
// when there are no ranks to pass it on to. Stop leaves signals alone from then
// on, and returns the reason if the context had ended.
func untilSignalled(ctx context.Context, signals <-chan os.Signal) (_ context.Context, stop func() error) {
	ctx, cancel := context.WithCancelCause(ctx)
	quit, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		for {
			select {
			case sig, open := <-signals:
				if !open {
					return
				}
				if asksToEnd(sig) {
					cancel(fmt.Errorf("got the signal %q", sig))
				}
			case <-quit:
				return
			}
		}
	}()
	return ctx, func() error {
		defer cancel(nil)
		close(quit)
		<-done
		return context.Cause(ctx)
	}
}
