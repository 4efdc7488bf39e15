package control

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/clusterenv/sdk/internal/control/wire"
)

const (
	// rollTimeout is how long after a deadline the ranks have to answer. One
	// that does not is frozen, and counts as not having entered the call.
	rollTimeout = 300 * time.Millisecond
	// rollPause lets answers pile up, so that they travel together.
	rollPause = 2 * time.Millisecond

	answered = 0x80
)

// A rollCall finds out, by gossip, which ranks had entered a call.
type rollCall struct {
	// entered holds, by rank, 0 or else answered plus the low bits of its last
	// collective. Every collective waits for all, so ranks are never far apart.
	entered []byte
	due     bool // a broadcast is on its way
}

func (w *World) answerRollLocked() {
	if w.roll.entered == nil {
		w.roll.entered = make([]byte, w.Size())
		w.roll.entered[w.Rank()] = answered | byte(w.statusFor(w.Rank()).Entered)
		w.spreadRollLocked()
	}
}

func (w *World) mergeRollLocked(body []byte) error {
	if len(body) != w.Size() {
		return wire.ErrMalformed
	}
	w.answerRollLocked()
	for rank, answer := range body {
		if w.roll.entered[rank] == 0 && answer != 0 {
			w.roll.entered[rank] = answer
			w.spreadRollLocked()
		}
	}
	return nil
}

func (w *World) spreadRollLocked() {
	if w.roll.due || w.ctx.Err() != nil {
		return
	}
	w.roll.due = true
	w.running.Go(func() {
		sleep(w.ctx, rollPause)
		w.mu.Lock()
		defer w.mu.Unlock()
		w.roll.due = false
		w.broadcastLocked(wire.FrameRoll, slices.Clone(w.roll.entered))
		w.notifyLocked()
	})
}

// callRoll returns the ranks that had not entered collective seq.
func (w *World) callRoll(ctx context.Context, seq uint64) (late []int) {
	_ = w.await(ctx, func() bool { return !w.roll.due && !slices.Contains(w.roll.entered, 0) })
	w.mu.Lock()
	defer w.mu.Unlock()
	for rank, answer := range w.roll.entered {
		if behind := int8((byte(seq) - answer) << 1); answer == 0 || behind > 0 {
			late = append(late, rank)
		}
	}
	return late
}

// hostsOf names the first few hosts of ranks.
func (w *World) hostsOf(ranks []int) string {
	const enough = 4
	var hosts []string
	for _, rank := range ranks {
		if host := w.Member(rank).Host; !slices.Contains(hosts, host) {
			if len(hosts) == enough {
				return strings.Join(hosts, ", ") + " and others"
			}
			hosts = append(hosts, host)
		}
	}
	return strings.Join(hosts, ", ")
}
