package collective

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/clusterenv/sdk/internal/control"
	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/cpu"
)

var (
	// ErrClosed is in the error of a call on a Comm that was closed before it had failed.
	ErrClosed = cpu.ErrClosed
	// ErrLost is in the [RankError] for a rank that died, froze, was cut off, or closed while it was needed.
	ErrLost = errors.New("rank lost")
	// ErrNoMajority is in the error of a [Comm.Shrink] that has too few ranks left.
	ErrNoMajority = control.ErrNoMajority
)

// A RankError is a failure that began with one rank: it was lost, its context
// ended, it called [Comm.Abort], or it reached a limit of its host.
type RankError struct {
	// Rank is -1 where a group has failed with its parent, because of a rank that is not in the group.
	Rank int
	Host string
	// Err says what happened, in words that follow the rank's name. It matches [ErrLost]
	// if the rank was lost, and a context's error if the caller's own context has ended.
	Err error

	toJob int // JobRank less Rank
}

// JobRank returns the rank as [Join] numbered it, which Split and Shrink do not change.
func (e *RankError) JobRank() int { return e.Rank + e.toJob }

func (e *RankError) Error() string {
	return wire.Claim{Rank: e.Rank, JobRank: e.JobRank(), Host: e.Host, Text: fmt.Sprint(e.Err)}.String()
}

// Unwrap returns e.Err.
func (e *RankError) Unwrap() error { return e.Err }

// An AbortError is in the [RankError] for a rank that called [Comm.Abort].
type AbortError struct {
	// Cause is what was given to Abort. On other ranks it is an error with the same text.
	Cause error
}

func (e *AbortError) Error() string { return fmt.Sprint("aborted: ", e.Cause) }

// Unwrap returns e.Cause.
func (e *AbortError) Unwrap() error { return e.Cause }

// A PathError shows two ranks that are both alive and cannot reach each other.
// It is in the [RankError] for the higher of them, which counts as lost so that
// [Comm.Shrink] can go on, but is no more at fault than the other.
type PathError struct {
	Ends [2]Claim
}

func (e *PathError) Error() string {
	return fmt.Sprintf("the path between %s and %s is broken", e.Ends[0].wire().Subject(), e.Ends[1].wire().Subject())
}

// A MismatchError shows two ranks that disagree: on a call, or in [Join] on a
// rank, the size or the wire version.
type MismatchError struct {
	Claims [2]Claim
	// Cycle is set where ranks wait for each other in [Send] and [Recv]. Each
	// waits for the next, and the last for the first. Claims has the first two.
	Cycle []int

	jobCycle []int
	remedy   string
}

func (e *MismatchError) Error() string {
	return (&wire.Fault{
		Kind: wire.Mismatch, Who: e.Claims[0].wire(), Other: e.Claims[1].wire(), Ranks: e.Cycle, JobRanks: e.jobCycle, Remedy: e.remedy,
	}).Error()
}

// A Claim is one side of a [MismatchError] or a [PathError].
type Claim struct {
	Rank int // -1 as in a RankError
	Host string
	Text string // what it did or said, for people

	toJob int // JobRank less Rank
}

// JobRank returns the rank as [Join] numbered it.
func (c Claim) JobRank() int { return c.Rank + c.toJob }

func claimOf(c wire.Claim) Claim { return Claim{c.Rank, c.Host, c.Text, c.JobRank - c.Rank} }

func (c Claim) wire() wire.Claim {
	return wire.Claim{Rank: c.Rank, JobRank: c.JobRank(), Host: c.Host, Text: c.Text}
}

// A MissingError lists the ranks that had not joined, or not entered a call,
// when the deadline of one that had was reached. It matches [context.DeadlineExceeded].
type MissingError struct {
	Ranks []int // ascending; where a group has failed with its parent, only those in the group

	jobRanks []int
	text     string
}

// JobRanks returns all the missing ranks as [Join] numbered them, in ascending order.
func (e *MissingError) JobRanks() []int {
	if e.jobRanks == nil {
		return slices.Clone(e.Ranks)
	}
	return slices.Sorted(slices.Values(e.jobRanks))
}

func (e *MissingError) Error() string {
	if e.text == "" {
		return fmt.Sprintf("missing ranks %v", e.Ranks)
	}
	return e.text
}

// Unwrap returns [context.DeadlineExceeded].
func (e *MissingError) Unwrap() error { return context.DeadlineExceeded }

// A reason is a text that stands for its causes.
type reason struct {
	text   string
	causes []error
}

func (r *reason) Error() string   { return r.text }
func (r *reason) Unwrap() []error { return r.causes }

// A failure is the error of a failed world. It keeps the fault, for Abort to pass on.
type failure struct {
	fault *wire.Fault
	typed error
}

func (f *failure) Error() string {
	if f.fault.Inherited && (f.fault.Kind == wire.Mismatch || f.fault.Kind == wire.Missing) { // the calls that it names are not this Comm's
		return fmt.Sprint("collective: in another communicator of the job, ", f.typed)
	}
	return fmt.Sprint("collective: ", f.typed)
}

func (f *failure) Unwrap() error { return f.typed }

// public turns an error of the engine into one of this package.
func public(err error) error {
	if fault, ok := errors.AsType[*wire.Fault](err); ok {
		return &failure{fault, typed(fault)}
	}
	return fmt.Errorf("collective: %w", err)
}

func typed(f *wire.Fault) error {
	who, other := claimOf(f.Who), claimOf(f.Other)
	why := &reason{text: f.Predicate()}
	switch f.Kind {
	case wire.Mismatch:
		return &MismatchError{Claims: [2]Claim{who, other}, Cycle: f.Ranks, jobCycle: f.JobRanks, remedy: f.Remedy}
	case wire.Missing:
		if len(f.Ranks)+len(f.JobRanks) > 0 {
			return &MissingError{Ranks: f.Ranks, jobRanks: f.JobRanks, text: f.Error()}
		}
		why.causes = []error{context.DeadlineExceeded}
	case wire.Lost:
		why.causes = []error{ErrLost}
	case wire.Unreachable:
		why.causes = []error{ErrLost, &PathError{Ends: [2]Claim{other, who}}}
	case wire.Aborted:
		aborted := &AbortError{Cause: errors.New(who.Text)}
		if f.Cause != nil && f.Cause.Error() == who.Text { // and not the end of this rank's own context
			aborted.Cause = f.Cause
		}
		why.causes = []error{aborted}
	}
	if f.Cause != nil {
		why.causes = append(why.causes, f.Cause)
	}
	return &RankError{Rank: who.Rank, Host: who.Host, Err: why, toJob: who.toJob}
}

// result returns the public form of a call's error, which for a failed world is always the same value.
func (w *world) result(err error) error {
	if err == nil {
		return nil
	}
	if _, failed := errors.AsType[*wire.Fault](err); !failed {
		return public(err)
	}
	if w.failure.Load() == nil {
		first := public(err)
		w.failure.CompareAndSwap(nil, &first)
	}
	return *w.failure.Load()
}
