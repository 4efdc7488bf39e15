package control

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/sys"
)

const (
	// queryTimeout is how long after a deadline the ranks have to answer. One
	// that does not is frozen, and counts as not having entered the call.
	queryTimeout = 300 * time.Millisecond
	// queryPause lets answers pile up, so that they travel together.
	queryPause = 2 * time.Millisecond

	answered = 0x80
)

// lastQuery numbers the query that a failed world makes.
const lastQuery = math.MaxUint64

// A stragglerQuery finds out, by gossip, which ranks had entered a collective.
type stragglerQuery struct {
	w      *World
	number uint64 // a query replaces those with lower numbers
	begun  time.Time
	// entered holds, by rank, 0 or else answered plus the low bits of its last
	// collective. Every collective waits for all, so ranks are never far apart.
	entered []byte
	due     bool // a broadcast is on its way
}

// Absent returns the ranks that have not entered collective seq, or do not say
// so in time. It costs every rank a few messages, and fails nothing.
func (w *World) Absent(ctx context.Context, seq uint64) []int {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	q := &w.stragglers
	w.mu.Lock()
	if time.Since(q.begun) > queryTimeout { // ranks that ask together share one
		q.beginLocked(q.number + 1)
	}
	w.mu.Unlock()
	return q.await(ctx, seq)
}

func (q *stragglerQuery) beginLocked(number uint64) {
	if number > q.number {
		q.number, q.begun, q.entered = number, time.Now(), make([]byte, q.w.Size())
		q.entered[q.w.Rank()] = answered | byte(q.w.statusFor(q.w.Rank()).Entered)
		q.spreadLocked()
		if number == lastQuery && q.w.ctx.Err() == nil {
			q.w.running.Go(q.bridge)
		}
	}
}

// bridge dials past the next ranks if they do not answer. Frozen hosts that take
// turns in the order of ranks can part the overlay, and those beyond would count as late.
func (q *stragglerQuery) bridge() {
	const widestGap = 8
	w := q.w
	ctx, cancel := context.WithTimeout(w.ctx, queryTimeout/3)
	defer cancel()
	if w.await(ctx, func() bool { return q.entered[(w.Rank()+1)%w.Size()]|q.entered[(w.Rank()+2)%w.Size()] != 0 }) != nil {
		for distance := 3; distance <= min(widestGap, w.Size()-1); distance++ {
			w.dialEdge((w.Rank() + distance) % w.Size())
		}
	}
}

func (q *stragglerQuery) receiveLocked(body []byte) error {
	d := wire.NewDecoder(body)
	number, answers := d.Uint(), d.Bytes()
	if number == 0 || len(answers) != q.w.Size() {
		return wire.ErrMalformed
	}
	q.beginLocked(number)
	for rank, answer := range answers {
		if number == q.number && q.entered[rank] == 0 && answer != 0 {
			q.entered[rank] = answer
			q.spreadLocked()
		}
	}
	return nil
}

func (q *stragglerQuery) spreadLocked() {
	w := q.w
	if q.due || w.ctx.Err() != nil {
		return
	}
	q.due = true
	w.running.Go(func() {
		sys.Sleep(w.ctx, queryPause)
		w.mu.Lock()
		defer w.mu.Unlock()
		q.due = false
		w.broadcastLocked(wire.FrameEntered, wire.Encoder(nil).Uint(q.number).Bytes(q.entered))
		w.notifyLocked()
	})
}

// await returns the ranks that had not entered collective seq.
func (q *stragglerQuery) await(ctx context.Context, seq uint64) (late []int) {
	_ = q.w.await(ctx, func() bool { return !q.due && !slices.Contains(q.entered, 0) })
	q.w.mu.Lock()
	defer q.w.mu.Unlock()
	for rank, answer := range q.entered {
		if behind := int8((byte(seq) - answer) << 1); answer == 0 || behind > 0 {
			late = append(late, rank)
		}
	}
	return late
}
