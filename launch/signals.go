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

// A sighting is a signal that came by one way, and may yet come by another.
type sighting struct {
	signal syscall.Signal
	at     time.Time
}

type sightings []sighting

func (s *sightings) add(sig syscall.Signal) {
	*s = append(s.within(time.Minute), sighting{sig, time.Now()})
}

func (s *sightings) within(age time.Duration) sightings {
	return slices.DeleteFunc(*s, func(seen sighting) bool { return time.Since(seen.at) > age })
}

// take removes a sighting of sig that is younger than age, and reports whether there was one.
func (s *sightings) take(sig syscall.Signal, age time.Duration) bool {
	*s = s.within(age)
	i := slices.IndexFunc(*s, func(seen sighting) bool { return seen.signal == sig })
	if i >= 0 {
		*s = slices.Delete(*s, i, i+1)
	}
	return i >= 0
}

// A forwarder gives this node's ranks each signal to the job exactly once.
type forwarder struct {
	delay time.Duration
	wake  func()
	stop  func()

	mu        sync.Mutex
	counts    [len(sharedSignals)]int64 // of the job's signals
	fromPeers sightings                 // which this launcher may get too
	fromGuard sightings                 // which the ranks have had already
	ranks     *rankSet                  // nil between attempts
	ending    bool                      // the job has been asked to end
	overdue   syscall.Signal            // asked to end when there were no ranks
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
					f.receive(number)
				} else if !open {
					caller = nil
				}
			case sig := <-guard:
				f.mu.Lock()
				f.fromGuard.add(sig)
				f.mu.Unlock()
			case <-quit:
				return
			}
		}
	}()
	return f
}

// receive takes a signal from the caller.
func (f *forwarder) receive(sig syscall.Signal) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if i := slices.Index(sharedSignals[:], sig); i < 0 {
		if f.ranks != nil {
			f.ranks.signalGroups(sig)
		}
	} else if !f.fromPeers.take(sig, sameSignalWindow) {
		f.counts[i]++
		f.schedule(sig)
		f.wake()
	}
}

// schedule passes a signal on after the delay.
func (f *forwarder) schedule(sig syscall.Signal) {
	if asksToEnd(sig) {
		if f.ending = true; f.ranks != nil {
			f.ranks.expectEnd()
		}
	}
	delay := f.delay
	if sig == syscall.SIGKILL {
		delay = 0
	}
	time.AfterFunc(delay, func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		delivered := f.fromGuard.take(sig, f.delay+sameSignalWindow)
		if f.ranks != nil {
			f.ranks.signal(sig, delivered)
		} else if asksToEnd(sig) {
			f.overdue = sig
		}
	})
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
			f.fromPeers.add(sig)
			f.schedule(sig)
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
