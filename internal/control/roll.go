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

func (m *Mesh) answerRollLocked() {
	if m.roll.entered == nil {
		m.roll.entered = make([]byte, m.Size())
		m.roll.entered[m.Rank()] = answered | byte(m.statusFor(m.Rank()).Entered)
		m.spreadRollLocked()
	}
}

func (m *Mesh) mergeRollLocked(body []byte) error {
	if len(body) != m.Size() {
		return wire.ErrMalformed
	}
	m.answerRollLocked()
	for rank, answer := range body {
		if m.roll.entered[rank] == 0 && answer != 0 {
			m.roll.entered[rank] = answer
			m.spreadRollLocked()
		}
	}
	return nil
}

func (m *Mesh) spreadRollLocked() {
	if m.roll.due || m.ctx.Err() != nil {
		return
	}
	m.roll.due = true
	m.running.Go(func() {
		sleep(m.ctx, rollPause)
		m.mu.Lock()
		defer m.mu.Unlock()
		m.roll.due = false
		m.broadcastLocked(wire.FrameRoll, slices.Clone(m.roll.entered))
		m.notifyLocked()
	})
}

// callRoll returns the ranks that had not entered collective seq.
func (m *Mesh) callRoll(ctx context.Context, seq uint64) (late []int) {
	_ = m.await(ctx, func() bool { return !m.roll.due && !slices.Contains(m.roll.entered, 0) })
	m.mu.Lock()
	defer m.mu.Unlock()
	for rank, answer := range m.roll.entered {
		if behind := int8((byte(seq) - answer) << 1); answer == 0 || behind > 0 {
			late = append(late, rank)
		}
	}
	return late
}

// hostsOf names the first few hosts of ranks.
func (m *Mesh) hostsOf(ranks []int) string {
	const enough = 4
	var hosts []string
	for _, rank := range ranks {
		if host := m.Member(rank).Host; !slices.Contains(hosts, host) {
			if len(hosts) == enough {
				return strings.Join(hosts, ", ") + " and others"
			}
			hosts = append(hosts, host)
		}
	}
	return strings.Join(hosts, ", ")
}
