package collective

import (
	"context"
	"errors"
	"fmt"

	"github.com/clusterenv/sdk/internal/control"
	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/cpu"
)

var (
	// ErrClosed is in the error of a call on a Comm that was closed before it had failed.
	ErrClosed = cpu.ErrClosed
	// ErrLost is in the [RankError] for a rank that died, froze or was cut off.
	ErrLost = errors.New("rank lost")
	// ErrNoMajority is in the error of a [Comm.Shrink] that has too few ranks left.
	ErrNoMajority = control.ErrNoMajority
)

// A RankError is a failure that began with one rank: it was lost, its context
// ended, it closed while it was needed, or it reached a limit of its host.
type RankError struct {
	Rank int
	Host string
	// Err says what happened. It matches [ErrLost] if the rank was lost, and a
	// context's error if the caller's own context has ended.
	Err error
}

func (e *RankError) Error() string { return fmt.Sprintf("rank %d on %s %v", e.Rank, e.Host, e.Err) }

// Unwrap returns e.Err.
func (e *RankError) Unwrap() error { return e.Err }

// A MismatchError shows two ranks that disagree: on a call, or in [Join] on a
// rank, the size or the wire version.
type MismatchError struct {
	Claims [2]Claim
	remedy string
}

// A Claim is one side of a [MismatchError].
type Claim struct {
	Rank int
	Host string
	Text string // what it did or said, for people
}

func (e *MismatchError) Error() string {
	return (&wire.Fault{Kind: wire.Mismatch, Who: wire.Claim(e.Claims[0]), Other: wire.Claim(e.Claims[1]), Remedy: e.remedy}).Error()
}

// A MissingError lists the ranks that had not joined, or not entered a call,
// when the deadline of one that had was reached. It matches [context.DeadlineExceeded].
type MissingError struct {
	Ranks []int // ascending
	text  string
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

// public turns an error of the engine into one of this package.
func public(err error) error {
	if fault, ok := errors.AsType[*wire.Fault](err); ok {
		err = typed(fault)
	}
	return fmt.Errorf("collective: %w", err)
}

func typed(f *wire.Fault) error {
	switch {
	case f.Kind == wire.Mismatch:
		return &MismatchError{Claims: [2]Claim{Claim(f.Who), Claim(f.Other)}, remedy: f.Remedy}
	case len(f.Ranks) > 0:
		return &MissingError{Ranks: f.Ranks, text: f.Error()}
	}
	why := &reason{text: f.Who.Text}
	if f.Remedy != "" {
		why.text += "; " + f.Remedy
	}
	if f.Kind == wire.Lost {
		why.causes = append(why.causes, ErrLost)
	}
	if f.Kind == wire.Missing {
		why.causes = append(why.causes, context.DeadlineExceeded)
	}
	if f.Cause != nil {
		why.causes = append(why.causes, f.Cause)
	}
	return &RankError{Rank: f.Who.Rank, Host: f.Who.Host, Err: why}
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
		failure := public(err)
		w.failure.CompareAndSwap(nil, &failure)
	}
	return *w.failure.Load()
}
