package cpu

import (
	"fmt"

	"github.com/clusterenv/sdk/internal/control/wire"
)

// step posts this rank's mailbox and waits for those of the host's other ranks.
// The first step of a call also compares their signatures.
func (e *Engine) step() error { return e.stepAndClaim(0) }

// stepWithTrays is a step that also hands over the trays.
func (e *Engine) stepWithTrays() error {
	err := e.step()
	e.group.SwapTrays()
	return err
}

// stepAndClaim is step for a caller that expects its next post to have next bytes.
func (e *Engine) stepAndClaim(next int) error {
	g, first := e.group, e.unchecked
	if first {
		e.call.Put(g.Out().Call[:])
		e.unchecked = false
	} else if err := e.carryOn(); err != nil {
		return err
	}
	g.Post()
	g.Claim(next)
	for member := range g.Size {
		if member == g.Self {
			continue
		}
		if !g.Arrived(member) {
			if err := e.await(member); err != nil {
				return err
			}
		}
		if theirs := g.In(member).Call[:]; first && !e.call.Matches(theirs) {
			return e.mismatch(e.local[member], fmt.Sprintf("called %v", wire.CallAt(theirs)))
		}
	}
	return nil
}

func (e *Engine) await(member int) error {
	for w := (wait{}); !e.group.Arrived(member); {
		if e.hurry(&w) {
			continue
		}
		if err := e.beforeSleep(&w, e.call); err != nil {
			return err
		}
		e.group.Sleep(member, e.nap(&w))
	}
	return nil
}
