package launch

import (
	"cmp"
	"context"
	"fmt"
	"syscall"
	"time"

	"github.com/clusterenv/sdk/internal/sys"
)

const (
	// pollInterval is how often launchers compare their states, and so how long a
	// failure or a signal takes to reach the other nodes. While the job stops or
	// starts they do so every busyInterval.
	pollInterval = 50 * time.Millisecond
	busyInterval = 5 * time.Millisecond

	// victimWait is how long the job runs on when the only ranks to have failed
	// blame a peer. That peer may still be on its way to printing its traceback.
	victimWait = 5 * time.Second
	// timeoutWait is the same for a collective that timed out, after which stacks are collected.
	timeoutWait = time.Second
)

// A progress is how far the job has come. Every launcher takes the same steps,
// each at the end of a collective. When that fails on only some of them, they
// catch up by copying the progress of the one that is furthest.
type progress struct {
	Step    int
	Attempt int
	Running bool // the attempt has been placed, and has not ended
	Done    bool
	placement
	Replaced []*ExitError // why nodes were replaced for this attempt
	Cause    *ExitError   // of the last attempt to end
}

// A supervisor takes one launcher through the job's attempts, in step with the others.
type supervisor struct {
	caller context.Context // whose end stops the job
	ctx    context.Context // for collectives, which that needs
	world  *world
	node   *node
	policy policy
	progress

	ranks     *rankSet // of the running attempt
	stopping  bool     // on every node
	health    *healthCheck
	losses    map[int]*ExitError // by launcher
	isolated  *ExitError         // why this launcher is alone, and may start nothing
	notBefore time.Time
}

// supervise returns the cause of the last attempt's failure, or nil.
func supervise(caller context.Context, w *world, n *node) *ExitError {
	ctx, cancel := context.WithCancel(context.WithoutCancel(caller))
	defer cancel()
	go func() {
		select {
		case <-caller.Done():
			n.wake()
			timer := time.AfterFunc(n.job.Grace+5*time.Second, cancel) // if the others do not answer
			<-ctx.Done()
			timer.Stop()
		case <-ctx.Done():
		}
	}()

	s := &supervisor{caller: caller, ctx: ctx, world: w, node: n, policy: n.job.policy(), losses: map[int]*ExitError{}}
	s.Slots = w.firstSlots(s.policy.Spares)
	for !s.Done {
		step := s.place
		if s.Running {
			step = s.watch
		}
		for err := step(); err != nil; {
			err = s.recover(err)
		}
	}
	return s.Cause
}

// advance takes a step, and does what follows from it on this node.
func (s *supervisor) advance(next progress) {
	attempt := s.Attempt
	s.progress = next
	s.health.stop()
	s.health, s.stopping = nil, false
	if s.Running {
		for _, cause := range s.Replaced {
			s.node.observe(Event{Type: NodeReplaced, Attempt: attempt, Cause: cause})
		}
		s.ranks = s.node.signals.attach(func() *rankSet { return s.node.start(attempt, s.placement, s.ranksOf(s.world.self())) })
		return
	}
	if s.ranks != nil {
		s.node.retire(s.ranks)
		s.ranks = nil
	}
	s.node.observe(Event{Type: AttemptEnded, Attempt: attempt, Cause: s.Cause, Restart: !s.Done})
}

// end ends the attempt.
func (s *supervisor) end(cause *ExitError, restart bool) {
	next := s.progress
	next.Step++
	next.Running, next.Done, next.Cause = false, !restart, cause
	if restart {
		next.Attempt++
	}
	s.advance(next)
}

// A status is what launchers compare in each round. The job's is the greatest of theirs, field by field.
type status [statusFields]int64

const (
	busy        = iota // it has processes, or is not ready to start them
	stopping           // it has a reason to stop the job
	cancelled          // its caller's context has ended
	victimAge          // since a rank failed that blames a peer
	victimOnset        // since the first such failure began, as with a traceback
	timedOut           // a rank's collective timed out
	silence            // of its running ranks, negated so that the least wins
	// signalCounts begins the number of times that the job has had each of sharedSignals.
	signalCounts
	statusFields = signalCounts + len(sharedSignals)
)

func flag(set bool) int64 {
	if set {
		return 1
	}
	return 0
}

// round returns the job's status, given this launcher's.
func (s *supervisor) round(st status) (status, error) {
	st[cancelled] = flag(s.caller.Err() != nil)
	s.node.signals.report(st[signalCounts:])
	if err := s.world.max(s.ctx, st[:]); err != nil {
		return st, err
	}
	s.node.signals.learn(st[signalCounts:])
	return st, nil
}

// interruption returns the signal by which the job was asked to end, or 0.
func (st status) interruption() syscall.Signal {
	for i, sig := range sharedSignals {
		if st[signalCounts+i] > 0 && asksToEnd(sig) {
			return sig
		}
	}
	return 0
}

// place waits for every node's check, and starts an attempt on those that pass.
func (s *supervisor) place() error {
	if s.isolated != nil {
		s.end(s.isolated, false)
		return nil
	}
	if s.health == nil {
		s.health = s.node.checkHealth(s.caller)
	}
	for {
		st, err := s.round(status{busy: flag(!s.health.finished() || time.Now().Before(s.notBefore))})
		if err != nil {
			return err
		}
		if sig := st.interruption(); sig != 0 {
			s.end(&ExitError{Kind: KindSignal, Rank: noRank, Status: sys.SignalStatus(sig), Reason: "got " + signalName(sig) + " with no rank running"}, false)
			return nil
		}
		if st[cancelled] != 0 {
			s.end(&ExitError{Kind: KindLost, Rank: noRank, Status: 1, Reason: "was cancelled with no rank running"}, false)
			return nil
		}
		if st[busy] == 0 {
			break
		}
		s.node.pause(pollInterval)
	}

	verdicts, err := allGather(s.ctx, s.world, s.health.verdict)
	if err != nil {
		return err
	}
	unfit := map[int]string{}
	for i, verdict := range verdicts {
		unfit[s.world.members[i]] = verdict
	}
	next := progress{Step: s.Step + 1, Attempt: s.Attempt, Running: true}
	slots, replaced, ok := s.world.refill(s.Slots, unfit)
	for _, id := range replaced {
		next.Replaced = append(next.Replaced, cmp.Or(s.losses[id], s.nodeFault(id, KindUnhealthy, "failed its check: "+unfit[id])))
	}
	if !ok {
		s.end(next.Replaced[len(replaced)-1], false)
		return nil
	}
	if next.NodeAddrs = s.world.info.NodeAddrs; s.policy.Spares > 0 || next.NodeAddrs == nil {
		next.NodeAddrs = s.world.nodeAddrs(slots)
	}
	if next.Slots = slots; slots[0].Launcher == s.world.self() {
		next.endpoint = s.node.newEndpoint(s.world, s.Attempt, s.Port)
	}
	if next.endpoint, err = broadcast(s.ctx, s.world, next.endpoint, slots[0].Launcher); err != nil {
		return err
	}
	s.advance(next)
	return nil
}

func (s *supervisor) nodeFault(id int, kind Kind, what string) *ExitError {
	fault := &ExitError{Kind: kind, Rank: noRank, Status: 1, Reason: what, Detail: what}
	if id >= 0 {
		fault.Host, fault.Reason = s.world.launchers[id].Host, fmt.Sprintf("(%s) %s", s.role(id), what)
	}
	return fault
}

// watch follows the running attempt until no node has a process left, and ends it.
func (s *supervisor) watch() error {
	for {
		if cause := context.Cause(s.caller); cause != nil && !s.stopping {
			s.ranks.add(finding{ExitError: *s.nodeFault(s.world.self(), KindLost, "left the job: "+cause.Error()), at: time.Now(), Final: true}, true)
		}
		own := s.ranks.status()
		own[stopping] |= flag(s.stopping)
		st, err := s.round(own)
		if err != nil {
			return err
		}
		if st[busy] == 0 {
			return s.conclude(st)
		}
		waited := time.Duration(st[victimAge])
		quiet := s.policy.HangTimeout > 0 && st[silence] != noRanksRunning && time.Duration(-st[silence]) >= s.policy.HangTimeout
		if quiet || st[cancelled] != 0 {
			s.ranks.hurry()
		}
		switch {
		case st[stopping] != 0:
			s.stopping = true
		case quiet || st[timedOut] != 0 && waited >= timeoutWait && st[silence] != noRanksRunning:
			if err := s.diagnoseHang(quiet); err != nil {
				return err
			}
			s.stopping = true
		case waited >= victimWait:
			s.stopping = true
		}
		if s.stopping {
			s.ranks.stop()
			s.node.pause(busyInterval)
		} else {
			s.node.pause(pollInterval)
		}
	}
}

func (s *supervisor) conclude(st status) error {
	cause, succeeded, err := s.firstCause(time.Duration(st[victimOnset]))
	if err != nil {
		return err
	}
	if cause == nil {
		s.end(nil, false)
		return nil
	}
	_, _, enough := s.world.refill(s.Slots, nil)
	wanted := !cause.Final && st[cancelled] == 0 && st.interruption() == 0 && (!s.policy.KeepGoing || succeeded == 0)
	s.end(&cause.ExitError, wanted && enough && s.isolated == nil && s.Attempt < s.policy.MaxRestarts)
	return nil
}
