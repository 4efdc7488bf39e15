package collective

import (
	"errors"

	"github.com/clusterenv/sdk/internal/control/wire"
)

// Abort fails c on every rank, and the groups split from it, unless c has failed
// or been closed already. Calls in progress end. It may be used from any
// goroutine at any time, and the process may exit as soon as it returns.
//
// Every rank gets a [*RankError] for the caller, with an [*AbortError] in it.
// Two kinds of cause reach them as they are instead: a [*MismatchError], and the
// failure of another Comm that comes from the same [Join], such as a group of c.
func (c *Comm) Abort(cause error) {
	if c.Err() != nil {
		return
	}
	w := c.engine.World()
	if cause == nil {
		cause = errors.New("no cause was given")
	}
	if f, ok := errors.AsType[*failure](cause); ok && w.Related(f.fault) {
		_ = w.Abort(f.fault)
	} else if e, ok := errors.AsType[*MismatchError](cause); ok && e.within(c.Size()) {
		claim := func(i int) wire.Claim { return w.Claim(e.Claims[i].Rank, e.Claims[i].Text) }
		_ = w.Fail(&wire.Fault{Kind: wire.Mismatch, Who: claim(0), Other: claim(1), Remedy: e.remedy})
	} else {
		_ = w.Abort(cause)
	}
	_ = c.Err() // it waits until the neighbours have been sent the cause
}

// within reports whether both claims are of ranks that a world of size has.
func (e *MismatchError) within(size int) bool {
	return min(e.Claims[0].Rank, e.Claims[1].Rank) >= 0 && max(e.Claims[0].Rank, e.Claims[1].Rank) < size
}
