package launch

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/clusterenv/sdk/launch/internal/evidence"
	"github.com/clusterenv/sdk/launch/internal/proc"
)

const (
	// flushTime is how long what any rank leaves behind, such as a tee on its
	// output, has to finish by itself.
	flushTime     = time.Second
	defaultLinger = 10 * time.Minute
	// saveTime is how long after a signal that asks the job to end a rank's failure
	// does not get the others killed, since they may be writing a checkpoint.
	saveTime = 10 * time.Minute
	// unkillableAfter is as long as Slurm waits for a process to die of SIGKILL.
	unkillableAfter = time.Minute
	slowestSweep    = 200 * time.Millisecond
)

// A lingering follows the processes that are left once all ranks have exited.
type lingering struct {
	since, active time.Time
	work          uint64
	announced     bool
	empty         bool // the last sweep found none
}

// clear runs until no process of the attempt is left. It stops and kills them as their time comes.
func (s *rankSet) clear() {
	defer s.node.wake()
	var l lingering
	for pause := evidence.OOMInterval; ; {
		changed := awaitFor(s.changed, pause)
		if pause == evidence.OOMInterval {
			s.node.oom.Recent()
		}
		s.mu.Lock()
		var event *Event
		switch {
		case s.running > 0 && s.deadline.IsZero() && s.killed.IsZero() && !slices.ContainsFunc(s.ranks, func(r *rank) bool { return r.exit != nil && !r.cleared }):
			pause = evidence.OOMInterval
		case s.running > 0 && changed && !s.killDue(): // the others are likely to follow, and one sweep does for all
			pause = 20 * time.Millisecond
		case changed:
			event, pause = s.tend(&l), time.Millisecond
		default:
			event, pause = s.tend(&l), min(pause+pause/2, slowestSweep)
		}
		done := s.done
		s.mu.Unlock()
		if event != nil {
			s.node.observe(*event)
		}
		if done {
			return
		}
	}
}

// tend sweeps, and decides whether the attempt is over on this node. It returns an event to observe, or nil.
func (s *rankSet) tend(l *lingering) *Event {
	switch left, some := s.sweep(); {
	case !s.killed.IsZero() && time.Since(s.killed) > unkillableAfter:
		s.done, s.unkillable = true, true
		if s.running > 0 { // there is no exit to explain
			const what = "has a rank that survived SIGKILL, so a device or a file system is stuck"
			s.addLocked(finding{standing: onlyStopped, at: s.killed, exited: s.killed, ExitError: ExitError{
				Kind: KindUnhealthy, Rank: noRank, Host: s.node.host, Status: 1, Reason: what, Detail: what,
			}}, true)
		}
	case s.running > 0:
	case !some: // a process that forked and exited during one sweep would hide its child
		s.done, l.empty = l.empty || s.failed, true
	case s.deadline.IsZero():
		l.empty = false
		return s.linger(l, left)
	}
	return nil
}

func (s *rankSet) killDue() bool {
	return !s.killed.IsZero() || !s.deadline.IsZero() && !time.Now().Before(s.deadline)
}

// saving reports whether a rank, or a handler in the trees that are left, may still be answering a signal.
func (s *rankSet) saving(left []*proc.Process) bool {
	if s.hurried || !s.killed.IsZero() || time.Now().After(s.saveBy) {
		return false
	}
	return s.running > 0 || slices.ContainsFunc(left, func(root *proc.Process) bool {
		return slices.ContainsFunc(root.Tree(), func(p *proc.Process) bool { return s.handlers[p.PID] })
	})
}

// sweep signals the processes whose time has come, and returns the trees of all
// that were alive. Without /proc it can only tell whether there are some.
func (s *rankSet) sweep() (left []*proc.Process, some bool) {
	now := time.Now()
	trees, known := s.processes()
	left = slices.Concat(slices.Collect(maps.Values(trees))...)
	if s.killDue() && !s.saving(left) {
		if s.killed.IsZero() {
			s.killed = now
		}
		s.signalGroupsLocked(syscall.SIGKILL)
		for _, root := range left {
			for _, p := range root.Tree() {
				p.Signal(syscall.SIGKILL)
			}
		}
	}
	var lastExit time.Time
	for _, r := range s.ranks {
		if r.exit != nil && r.exit.at.After(lastExit) {
			lastExit = r.exit.at
		}
		if r.cleared || r.exit == nil {
			continue
		}
		inGroup := syscall.Kill(-r.pid, 0) == nil
		if len(trees[r.pid]) == 0 && (!inGroup || known && r.looks > 0 || !s.killed.IsZero()) {
			r.cleared = true
			s.node.guard.Forget(r.pid)
			continue
		}
		if r.looks++; len(trees[r.pid]) > 0 {
			r.looks = 0
		}
		some = true
		if now.Sub(r.exit.at) >= flushTime && (r.exit.status != 0 || !s.deadline.IsZero()) {
			if s.askToEnd(trees[r.pid]); !known && !s.asked[r.pid] {
				s.asked[r.pid] = true
				_ = syscall.Kill(-r.pid, syscall.SIGTERM)
			}
		}
	}
	if s.running == 0 && !s.deadline.IsZero() && now.Sub(lastExit) >= flushTime {
		s.askToEnd(trees[0])
	}
	return left, some || len(left) > 0
}

// askToEnd sends SIGTERM to the trees that have had no such signal.
func (s *rankSet) askToEnd(roots []*proc.Process) {
	for _, root := range roots {
		if !s.asked[root.PID] {
			s.send(root, syscall.SIGTERM)
		}
	}
}

// linger waits on what the ranks have left, which may be writing a checkpoint. It
// returns an event to observe, or nil.
func (s *rankSet) linger(l *lingering, left []*proc.Process) *Event {
	now, job := time.Now(), s.node.job
	var work uint64
	for _, root := range left {
		for _, p := range root.Tree() {
			work += p.Work()
		}
	}
	if l.since.IsZero() {
		l.since, l.active, s.hurried = now, now, true // Job.Linger is the limit from here on
	}
	if work != l.work {
		l.work, l.active = work, now
	}
	switch waited := now.Sub(l.since); {
	case waited < flushTime:
	case job.Linger < 0:
		s.stopLocked()
	case job.Linger == 0 && now.Sub(l.active) > job.Grace:
		s.stopLeftoversLocked(fmt.Sprintf("after it had been idle for %v", job.Grace))
	case waited > cmp.Or(job.Linger, defaultLinger):
		s.stopLeftoversLocked(fmt.Sprintf("after %v", cmp.Or(job.Linger, defaultLinger)))
	case !l.announced && len(left) > 0:
		l.announced = true
		return &Event{Type: Lingering, Attempt: s.attempt, PID: left[0].PID, Command: left[0].Name}
	}
	return nil
}

// stopLeftoversLocked fails the job, since what the ranks left may not have finished its work.
func (s *rankSet) stopLeftoversLocked(when string) {
	f := finding{Final: true, at: time.Now(), ExitError: ExitError{Kind: KindExit, Rank: noRank, Host: s.node.host, Status: 1}}
	trees, known := s.processes()
	var names []string
	for _, session := range slices.Sorted(maps.Keys(trees)) {
		for _, p := range trees[session] {
			names = append(names, fmt.Sprintf("%s (process %d)", evidence.Printable(p.Name), p.PID))
		}
		if i := slices.IndexFunc(s.ranks, func(r *rank) bool { return r.pid == session }); i >= 0 && len(trees) == 1 {
			f.Rank = s.ranks[i].info.Rank
		}
	}
	if known && len(names) == 0 {
		return
	}
	const shown = 8
	f.Detail = "left running: " + cmp.Or(strings.Join(names[:min(len(names), shown)], ", "), "a process that there is no /proc to name")
	f.Reason = "left a process behind, which was stopped " + when + "; have the rank wait for it or end it, or set --linger"
	s.addLocked(f, false)
	s.stopLocked()
}
