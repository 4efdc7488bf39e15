package launch

import (
	"cmp"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/clusterenv/sdk/internal/sys"
	"github.com/clusterenv/sdk/launch/internal/evidence"
)

// A standing says how likely a finding is to be the first cause. The lowest wins,
// and among equals the earliest.
type standing int

const (
	// primary is a failure that nothing else explains.
	primary standing = iota
	// raisedThenStopped is a rank that had printed a traceback, and was then stopped.
	// It may have been on its way out, or have survived the exception.
	raisedThenStopped
	// These are victims, by their evidence.Symptom.
	victimOfSocket
	victimOfTimeout
	victimOfPeer
	// onlyStopped is a rank that the launcher stopped. It is the cause only if the
	// reason for that was lost with a node, and keeps such a job from succeeding.
	onlyStopped
)

func (s standing) isVictim() bool { return s >= victimOfSocket && s <= victimOfPeer }

// survivedAfter is how long before the first victim's failure a stopped rank may
// have printed a traceback, and still count as its cause.
const survivedAfter = 5 * time.Second

// A finding is a possible first cause.
type finding struct {
	ExitError
	Final    bool // a restart would not help
	standing standing
	at       time.Time // when it began
	exited   time.Time
}

// An exit is how a rank's process ended.
type exit struct {
	at     time.Time
	status int
	signal syscall.Signal // that killed it, or 0
	reason string
}

// exitOf interprets the result of Cmd.Wait.
func exitOf(err error) exit {
	e := exit{at: time.Now()}
	failure, ok := errors.AsType[*exec.ExitError](err)
	switch {
	case err == nil || errors.Is(err, exec.ErrWaitDelay):
	case !ok:
		e.status, e.reason = 1, "could not be waited for: "+err.Error()
	case failure.ExitCode() >= 0:
		e.status, e.reason = failure.ExitCode(), fmt.Sprintf("exited with status %d", failure.ExitCode())
	default:
		e.signal = failure.Sys().(syscall.WaitStatus).Signal()
		e.status, e.reason = sys.SignalStatus(e.signal), "was killed by "+signalName(e.signal)
	}
	return e
}

func signalName(sig syscall.Signal) string {
	return fmt.Sprintf("signal %d (%s)", sig, cmp.Or(unix.SignalName(sig), "real-time"))
}

// traceAge returns how long before such an exit a trace may have come, and still explain it.
func (e exit) traceAge(stopped bool) time.Duration {
	switch {
	case e.status == 1 || stopped: // Python's status, after exit handlers that may upload or save
		return time.Minute
	case e.signal == syscall.SIGABRT || e.signal == syscall.SIGSEGV: // as libraries do on the way out
		return 10 * time.Second
	case e.signal != 0:
		return -1
	}
	return 2 * time.Second
}

// explain says what a rank's end may mean. StoppedAt is when the launcher began
// to stop the ranks, or zero, and killed says that it had sent SIGKILL.
func (n *node) explain(r *rank, e exit, stoppedAt time.Time, killed bool) (f finding, ok bool) {
	sigkill := e.status == sys.SignalStatus(syscall.SIGKILL) && !killed
	stopped := !stoppedAt.IsZero() && !sigkill
	seen := r.recorder.Findings(e.at, e.traceAge(stopped))
	f = finding{at: e.at, exited: e.at, ExitError: ExitError{
		Kind: KindExit, Rank: r.info.Rank, Host: n.host, Status: e.status, Reason: e.reason, Detail: cmp.Or(seen.Text, e.reason),
	}}
	switch {
	case !seen.Raised.IsZero():
		f.Kind, f.at = KindException, seen.Raised
		if stopped {
			f.Status, f.Reason = 1, "failed"
		}
		f.Reason += ": " + seen.Summary
	case e.signal != 0:
		f.Kind = KindSignal
	}
	if sigkill || seen.ChildKilled {
		if proof := n.oom.Recent(); proof != "" {
			f.Kind, f.Reason, f.Detail = KindOOM, "ran out of memory, and "+f.Reason, strings.TrimSpace(seen.Text+"\n"+proof)
			return f, true
		}
	}
	// Libraries abort on a peer's failure. No other signal comes from one.
	if e.signal == 0 && !sigkill || e.signal == syscall.SIGABRT || stopped {
		f.standing = map[evidence.Symptom]standing{
			evidence.Disconnected: victimOfSocket, evidence.TimedOut: victimOfTimeout, evidence.PeerGone: victimOfPeer,
		}[seen.Symptom]
	}
	if !stopped {
		brokenPipe := e.status == sys.SignalStatus(syscall.SIGPIPE) || f.standing == victimOfSocket
		if err := r.outputErr(); err != nil && brokenPipe {
			what := fmt.Sprintf("could not write the output of rank %d: %v", f.Rank, err)
			f.standing, f.ExitError = primary, ExitError{Kind: KindExit, Rank: noRank, Host: n.host, Status: 1, Reason: what, Detail: what}
		}
		return f, e.status != 0
	}
	crashed := e.signal == syscall.SIGSEGV || e.signal == syscall.SIGBUS
	raised := f.Kind == KindException && seen.Raised.Before(stoppedAt) // a later trace is the answer to SIGTERM
	if f.standing == primary && e.status != 0 && (raised || crashed) {
		f.standing = raisedThenStopped
	} else {
		f.standing, f.Status, f.Reason = onlyStopped, max(f.Status, 1), "was stopped before it had finished"
	}
	return f, true
}

// A candidate is one node's best finding, or its first rank to succeed.
type candidate struct {
	Count    int // of such findings, or such ranks
	Standing standing
	Age      time.Duration
}

func best(findings []finding, now time.Time) (finding, candidate) {
	if len(findings) == 0 {
		return finding{}, candidate{}
	}
	f := slices.MinFunc(findings, func(a, b finding) int { return cmp.Or(cmp.Compare(a.standing, b.standing), a.at.Compare(b.at)) })
	return f, candidate{len(findings), f.standing, now.Sub(f.at)}
}

// elect returns the index of the best candidate, and the sum of their counts.
func elect(candidates []candidate) (winner, count int) {
	for i, c := range candidates {
		w := candidates[winner]
		if c.Count > 0 && (count == 0 || c.Standing < w.Standing || c.Standing == w.Standing && c.Age > w.Age) {
			winner = i
		}
		count += c.Count
	}
	return winner, count
}

// firstCause agrees on why the attempt failed, or on nil, and counts the ranks that
// succeeded. All launchers have just left a collective, so ages measured now
// compare with no common clock. Onset is the age of the job's first victim, or 0.
func (s *supervisor) firstCause(onset time.Duration) (cause *finding, succeeded int, err error) {
	now := time.Now()
	failures, successes := s.ranks.outcome()
	for i, f := range failures {
		if f.standing == raisedThenStopped && onset > 0 && now.Sub(f.at) > onset+survivedAfter {
			failures[i].standing = onlyStopped
		}
	}
	failure, failed := best(failures, now)
	success, finished := best(successes, now)
	all, err := allGather(s.ctx, s.world, [2]candidate{failed, finished})
	if err != nil {
		return nil, 0, err
	}
	var failedOn, finishedOn []candidate
	for _, pair := range all {
		failedOn, finishedOn = append(failedOn, pair[0]), append(finishedOn, pair[1])
	}
	winner, count := elect(failedOn)
	early, succeeded := elect(finishedOn)
	if count == 0 {
		return nil, succeeded, nil
	}
	if failure, err = broadcast(s.ctx, s.world, failure, s.world.members[winner]); err != nil {
		return nil, 0, err
	}
	switch standing := failedOn[winner].Standing; {
	case (standing == victimOfTimeout || standing == victimOfPeer) && succeeded > 0 && succeeded <= count: // the odd one out is a rank that left
		success.Status, success.Detail = failure.Status, failure.Error()
		failure, err = broadcast(s.ctx, s.world, success, s.world.members[early])
	case standing == victimOfTimeout: // every rank was waiting
		failure.ExitError = ExitError{Kind: KindHang, Rank: noRank, Status: failure.Status, Detail: failure.Detail, Reason: "hung, and " + failure.Error()}
	}
	return &failure, succeeded, err
}
