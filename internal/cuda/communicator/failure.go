package communicator

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/clusterenv/sdk/collective"
)

const (
	// watchInterval is how often a Comm looks for a failure that no call has met.
	watchInterval = 10 * time.Millisecond
	// causeGrace is how long a symptom waits for world to report its cause.
	causeGrace = 500 * time.Millisecond
)

// knownToAll marks a failure of which the other ranks need not be told.
type knownToAll struct{ error }

func (e knownToAll) Unwrap() error { return e.error }

// reportPrefix starts the text in which a rank reports its own failure.
const reportPrefix = "failed in package cuda: "

// report is how a failure reaches the other ranks: a host call whose context has
// ended fails its communicator everywhere, with the text of the context's cause.
func (c *Comm) report() error { return errors.New(reportPrefix + c.Err().Error()) }

// tell passes the Comm's failure on, unless world has one. The caller holds mu.
func (c *Comm) tell() {
	if _, known := errors.AsType[knownToAll](context.Cause(c.life)); !known {
		ctx, cancel := context.WithCancelCause(context.Background())
		cancel(c.report())
		_ = c.world.Barrier(ctx) // it fails, which is the point
	}
}

// Err returns the first failure, or nil.
func (c *Comm) Err() error {
	err := context.Cause(c.life)
	if known, ok := errors.AsType[knownToAll](err); ok {
		return known.error
	}
	// The host call that bore a peer's report would only mislead.
	if e, ok := errors.AsType[*collective.RankError](err); ok {
		if _, report, ok := strings.Cut(e.Err.Error(), reportPrefix); ok {
			return &collective.RankError{Rank: e.Rank, Host: e.Host, Err: errors.New(reportPrefix + report)}
		}
	}
	return err
}

// watch carries a failure that no call meets from world to the Comm, or the other way.
func (c *Comm) watch() {
	defer close(c.watched)
	tick := time.NewTicker(watchInterval)
	defer tick.Stop()
	for {
		select {
		case <-tick.C:
			if err := c.world.Err(); err != nil {
				c.fail(err)
			}
		case <-c.life.Done():
			c.mu.Lock()
			defer c.mu.Unlock()
			c.tell()
			return
		}
	}
}

// cause returns what lies behind an error from the GPU, NCCL or a team, which is
// often only a symptom of a lost rank. ctx must end when the Comm does.
func cause(ctx context.Context, symptom error) error {
	if symptom == nil {
		return nil
	}
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(causeGrace):
		return symptom
	}
}
