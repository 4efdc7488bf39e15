package doctor

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/clusterenv/sdk/internal/settings"
)

const (
	leastDefaultLimit = 10 * time.Minute
	// nodeTimeout bounds the checks of a node. NVML can take several seconds to
	// start for each GPU that is not in persistence mode.
	nodeTimeout = 45 * time.Second
	// A live host has a tenth of the time limit to answer, within these bounds.
	leastTimeout, longestTimeout = 500 * time.Millisecond, 5 * time.Second
	longestMargin                = 2 * time.Second
)

var errTimeLimit = errors.New("it did not finish within the time limit")

// A schedule divides the time limit.
type schedule struct {
	limit   time.Duration
	timeout time.Duration // for a live host to answer
	margin  time.Duration // for a step that is out of time to say why
	// The ranks check in, the leader's tests end, and every rank returns, by these times.
	checkInBy, testsBy, exitBy time.Time
}

func newSchedule(start time.Time, limit time.Duration, s settings.Settings) schedule {
	limit = cmp.Or(limit, max(2*s.Timeout, leastDefaultLimit))
	margin, end := min(limit/16, longestMargin), start.Add(limit)
	sch := schedule{
		limit: limit, margin: margin, timeout: max(min(limit/10, longestTimeout, s.PeerTimeout), leastTimeout),
		checkInBy: start.Add(min(limit/2, s.Timeout)), testsBy: end.Add(-2 * margin), exitBy: end.Add(-margin / 4),
	}
	sch.allowCheckIn()
	return sch
}

// allowCheckIn gives the ranks a moment to check in, if an earlier wait has used up the time for that.
func (s *schedule) allowCheckIn() {
	if soonest := time.Now().Add(s.timeout); soonest.After(s.checkInBy) {
		s.checkInBy = soonest
	}
}

// factsWait is the most that a rank spends on its plan, and then on its node.
func (s schedule) factsWait() time.Duration { return min(s.limit/3, nodeTimeout) }

func (s schedule) factsBy() time.Time {
	return time.Now().Add(min(s.factsWait(), time.Until(s.testsBy)))
}

// witnessWait bounds each wait of a witness. The other ranks exit one timeout after a failure.
func (s schedule) witnessWait() time.Duration { return min(s.timeout, time.Until(s.exitBy)) / 2 }

// before returns f's result, or gives up on it at the deadline: f may be stuck in a C library.
func before[T any](ctx context.Context, deadline time.Time, f func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithDeadlineCause(ctx, deadline, errTimeLimit)
	defer cancel()
	type result struct {
		value T
		err   error
	}
	done := make(chan result, 1)
	go func() {
		value, err := f(ctx)
		done <- result{value, err}
	}()
	select {
	case r := <-done:
		return r.value, r.err
	case <-ctx.Done():
		var none T
		return none, context.Cause(ctx)
	}
}
