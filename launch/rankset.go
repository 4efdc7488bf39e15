package launch

import (
	"cmp"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/clusterenv/sdk/launch/internal/proc"
)

// noRanksRunning is the silence of a node that has no rank to be silent.
const noRanksRunning = math.MinInt64

// A rankSet is one launcher's ranks in one attempt.
type rankSet struct {
	node    *node
	attempt int
	ranks   []*rank
	writes  atomic.Int64 // of output, by any of them
	changed chan struct{}

	// These belong to the supervisor.
	silent     time.Duration
	lastWrites int64
	lastStatus time.Time

	mu         sync.Mutex
	begun      bool
	running    int
	failures   []finding
	successes  []finding
	failed     bool         // the job must stop
	stopped    time.Time    // when the launcher began to stop the ranks, or to probe them, of which a Go rank dies
	warned     bool         // the ranks have a signal coming that asks them to end
	asked      map[int]bool // the processes that have had one
	deadline   time.Time    // of the grace period, once that has begun
	saveBy     time.Time    // until when a signal to the job lets its handlers outlast the grace period
	handlers   map[int]bool // the processes that caught that signal
	hurried    bool         // the grace period holds for them too
	suspended  bool         // by a fence
	killed     time.Time
	done       bool // no process is left
	unkillable bool // but for one that SIGKILL does not end
}

func newRankSet(n *node, attempt int) *rankSet {
	return &rankSet{node: n, attempt: attempt, changed: make(chan struct{}, 1), asked: map[int]bool{}, handlers: map[int]bool{}, lastStatus: time.Now()}
}

// begin follows the ranks, once all have been started.
func (s *rankSet) begin() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.ranks {
		if r.pid != 0 {
			s.running++
			go s.wait(r)
		}
	}
	if s.begun = true; s.failed {
		s.stopLocked()
	}
	if s.done = s.running == 0; !s.done {
		go s.clear()
	}
}

func (s *rankSet) wait(r *rank) {
	e := exitOf(r.cmd.Wait())
	s.mu.Lock()
	stopped, killed := s.stopped, !s.killed.IsZero()
	r.exit = &e
	s.mu.Unlock()

	r.sync()
	f, failed := s.node.explain(r, e, stopped, killed)
	if failed {
		s.add(f, f.standing == primary && !s.node.job.KeepGoing)
	}
	s.node.observe(Event{Type: RankExited, Attempt: s.attempt, Rank: r.info.Rank, PID: r.pid, Status: e.status})

	s.mu.Lock()
	defer s.mu.Unlock()
	if e.status == 0 && stopped.IsZero() {
		s.successes = append(s.successes, finding{at: e.at, ExitError: ExitError{
			Kind: KindExit, Rank: r.info.Rank, Host: s.node.host, Reason: "exited with status 0 while its peers needed it",
		}})
	}
	s.running--
	notify(s.changed)
}

// add records a finding. If it is fatal the job stops, here at once.
func (s *rankSet) add(f finding, fatal bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.addLocked(f, fatal)
}

func (s *rankSet) addLocked(f finding, fatal bool) {
	s.failures = append(s.failures, f)
	if s.failed = s.failed || fatal; fatal && s.begun {
		s.stopLocked()
	}
	s.node.wake()
}

func (s *rankSet) outcome() (failures, successes []finding) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.failures), slices.Clone(s.successes)
}

// status returns this node's part of the job's status.
func (s *rankSet) status() status {
	// Time in which this process was suspended, or its reader held up the ranks, is no silence.
	s.silent += min(time.Since(s.lastStatus), time.Second)
	s.lastStatus = time.Now()
	_, blocked := s.node.outputProgress()
	if writes := s.writes.Load(); writes != s.lastWrites || blocked {
		s.lastWrites, s.silent = writes, 0
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	st := status{busy: flag(!s.done), stopping: flag(s.failed), silence: -int64(s.silent)}
	if s.running == 0 {
		st[silence] = noRanksRunning
	}
	for _, f := range s.failures {
		if f.standing != primary && !s.node.job.KeepGoing {
			st[victimAge] = max(st[victimAge], int64(time.Since(f.exited)))
			st[timedOut] |= flag(f.standing == victimOfTimeout)
		}
		if f.standing.isVictim() {
			st[victimOnset] = max(st[victimOnset], int64(time.Since(f.at)))
		}
	}
	return st
}

// processes returns the trees of the ranks' live processes, by session. Known is
// false where there is no /proc.
func (s *rankSet) processes() (trees map[int][]*proc.Process, known bool) {
	return s.node.guard.Descendants(s.sessions())
}

func (s *rankSet) allProcesses() (all []*proc.Process) {
	trees, _ := s.processes()
	for _, roots := range trees {
		for _, root := range roots {
			all = append(all, root.Tree()...)
		}
	}
	return all
}

func (s *rankSet) sessions() (ids []int) {
	for _, r := range s.ranks {
		if !r.cleared {
			ids = append(ids, r.pid)
		}
	}
	return ids
}

// signalGroups sends a signal to all processes in the ranks' groups.
func (s *rankSet) signalGroups(sig syscall.Signal) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if sig == syscall.SIGWINCH {
		for _, r := range s.ranks {
			for _, pipe := range r.pipes {
				pipe.Resize()
			}
		}
	}
	s.signalGroupsLocked(sig)
}

func (s *rankSet) signalGroupsLocked(sig syscall.Signal) {
	for _, r := range s.ranks {
		if !r.cleared {
			_ = syscall.Kill(-r.pid, sig) // it may have just emptied
		}
	}
}

// expectEnd keeps stop from adding a SIGTERM, which would break into the ranks' handlers,
// and gives those saveTime.
func (s *rankSet) expectEnd() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.warned = true
	// A rank may have died of a signal to the whole job just before its launcher got it.
	if s.stopped.IsZero() || time.Since(s.stopped) < sameSignalWindow {
		s.saveBy = time.Now().Add(saveTime)
	}
}

// signal passes a signal on to the ranks, or notes that they have it already.
func (s *rankSet) signal(sig syscall.Signal, delivered bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.warned = s.warned || asksToEnd(sig)
	switch {
	case s.done:
	case s.running == 0 && s.deadline.IsZero() && asksToEnd(sig):
		s.stopLeftoversLocked("when the job got " + signalName(sig))
	case sig == syscall.SIGKILL:
		// The ranks' deaths are the cause, so the job does not count as stopping yet.
		s.killed = cmp.Or(s.killed, time.Now())
		s.signalGroupsLocked(sig)
		notify(s.changed)
	default:
		if asksToEnd(sig) {
			s.noteHandlersLocked(sig, delivered)
		}
		if !delivered {
			s.signalLocked(sig)
		}
	}
}

// noteHandlersLocked notes which processes handle a signal that asks the job to end, and which have it already.
func (s *rankSet) noteHandlersLocked(sig syscall.Signal, delivered bool) {
	for _, p := range s.allProcesses() {
		s.handlers[p.PID] = s.handlers[p.PID] || p.Catches(sig)
		s.asked[p.PID] = s.asked[p.PID] || delivered
	}
}

// signalLocked signals the ranks that run. What the others have left is for sweep.
func (s *rankSet) signalLocked(sig syscall.Signal) {
	trees, known := proc.Leaders(s.sessions())
	if !known {
		s.signalGroupsLocked(sig)
	}
	for _, roots := range trees {
		s.send(roots[0], sig)
	}
}

func (s *rankSet) send(root *proc.Process, sig syscall.Signal) {
	for _, p := range root.Recipients(sig) {
		s.asked[p.PID] = s.asked[p.PID] || asksToEnd(sig)
		p.Signal(sig)
	}
}

// stop begins the grace period, if it has not begun.
func (s *rankSet) stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopLocked()
}

func (s *rankSet) stopLocked() {
	if !s.deadline.IsZero() || s.done {
		return
	}
	s.stopped, s.deadline = cmp.Or(s.stopped, time.Now()), time.Now().Add(s.node.job.Grace)
	if !s.warned && slices.ContainsFunc(s.ranks, func(r *rank) bool { return r.exit == nil }) {
		s.signalLocked(syscall.SIGTERM)
	}
	if !s.suspended {
		s.signalGroupsLocked(syscall.SIGCONT)
	}
	notify(s.changed)
}

// suspend stops all the ranks' processes, or lets them continue.
func (s *rankSet) suspend(on bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	sig := syscall.SIGCONT
	if s.suspended = on; on {
		sig = syscall.SIGSTOP
	}
	s.signalGroupsLocked(sig)
	for _, p := range s.allProcesses() {
		p.Signal(sig)
	}
}

// hurry makes the grace period hold for ranks that handle a signal.
func (s *rankSet) hurry() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hurried = true
}

// kill ends the grace period.
func (s *rankSet) kill() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopped, s.deadline, s.hurried = cmp.Or(s.stopped, time.Now()), time.Now(), true
	notify(s.changed)
}
