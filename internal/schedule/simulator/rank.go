package simulator

import (
	"fmt"
	"slices"

	"github.com/clusterenv/sdk/internal/schedule"
)

// A rank runs its plan as the executor of package cpu does.
type rank struct {
	*cluster
	id       int
	host     *host
	plan     *schedule.Plan
	progress schedule.Progress
	call     int  // the index of the one that it is in
	rounds   int  // that it has begun in that call
	awake    bool // an event will run it

	barriers      int // that it has entered
	inBarrier     bool
	announced     [2]schedule.Announcements // its own, in the even and the odd barriers
	announcing    bool                      // the next barrier is the call's first
	kept, opened  []int32                   // the peers that it has connections to
	buffers       *buffers                  // in a proof
	queueRotation int
	links         []*stream // by queue; nil until it is needed
}

func (r *rank) fail(format string, args ...any) {
	if r.err == nil {
		p := r.plan
		r.err = fmt.Errorf("rank %d in call %d, %v by %+v, %s", r.id, r.call, p.Kind, p.Choice, fmt.Sprintf(format, args...))
	}
}

func (r *rank) wake() { r.resumeAfter(0) }

func (r *rank) resumeAfter(seconds float64) {
	if r.awake {
		return
	}
	if r.awake = true; r.random != nil {
		if seconds = r.random.ExpFloat64(); r.random.IntN(20) == 0 { // let the others get far ahead
			seconds *= 100
		}
	}
	r.at(r.now+seconds, r.resume)
}

// resume does one thing, if the rank can, and sleeps for as long as that takes.
func (r *rank) resume() {
	r.awake = false
	for !r.step() {
		if !r.progress.Done() || !r.nextRound() {
			return
		}
	}
}

func (r *rank) step() (progressed bool) {
	// The queues take turns, the local one among them.
	for range len(r.progress.Queues) + 1 {
		if r.queueRotation++; r.queueRotation > len(r.progress.Queues) {
			r.queueRotation = 0
		}
		q := &r.progress.Local
		if i := r.queueRotation - 1; i >= 0 {
			if q = &r.progress.Queues[i]; q.Done() || r.links[i] != nil && r.links[i].room(q.Sending, r.Buffer) == 0 {
				continue
			}
		}
		if step := r.progress.Ready(q); step != nil {
			if seconds, progressed := r.attempt(q, step); progressed {
				r.resumeAfter(seconds)
				return true
			}
		}
	}
	return false
}

func (r *rank) nextRound() bool {
	for r.call < 0 || r.call < len(r.calls) && !r.plan.Next() {
		if r.call >= 0 && r.proof != nil {
			r.checkResult()
		}
		r.Seconds, r.Choice = r.now, r.plan.Choice
		if r.call++; r.call < len(r.calls) {
			r.startCall(&r.calls[r.call])
		}
	}
	if r.call == len(r.calls) {
		return false
	}
	r.rounds++
	r.Scratch = max(r.Scratch, r.plan.Scratch)
	r.progress.Reset(r.plan.Steps)
	r.links, r.queueRotation = append(r.links[:0], make([]*stream, len(r.progress.Queues))...), 0
	if r.proof != nil {
		r.buffers.scratch = r.garbage(r.plan.Scratch)
	}
	return true
}

func (r *rank) startCall(call *Call) {
	var src, dst bool
	if call.Shared != nil {
		src, dst = call.Shared(r.id)
	}
	if call.Choice != nil {
		r.plan.StartWith(call.shapeOf(r.id), *call.Choice, src, dst)
	} else {
		r.plan.Start(call.shapeOf(r.id), src, dst)
	}
	r.rounds, r.announcing = 0, true
	if r.proof != nil {
		r.fillBuffers()
	}
}

func (r *rank) attempt(q *schedule.Queue, step *schedule.Step) (seconds float64, progressed bool) {
	switch {
	case step.Op == schedule.Barrier || step.Op == schedule.Swap:
		return 0, r.barrier(q, step)
	case step.Op == schedule.Release:
		r.opened = r.opened[:0]
	case !step.Op.Local() && (!r.oneHost || r.rounds > 1):
		return r.transfer(q, step)
	case r.proof != nil:
		r.apply(step)
	}
	r.progress.Finish(q)
	return float64(step.Len()*max(1, len(r.plan.OperandsOf(step)))) / r.Memory, true
}

func (r *rank) barrier(q *schedule.Queue, step *schedule.Step) (progressed bool) {
	if !r.inBarrier {
		r.inBarrier, r.barriers = true, r.barriers+1
		r.announced[r.barriers%2] = r.plan.Announced
		for _, member := range r.host.members {
			if member != r {
				member.wake()
			}
		}
	}
	if slices.ContainsFunc(r.host.members, func(member *rank) bool { return member.barriers < r.barriers }) {
		return false
	}
	for i := 0; r.announcing && i < len(r.host.members); i++ {
		r.plan.Announced.Add(r.host.members[i].announced[r.barriers%2])
	}
	if r.proof != nil && step.Op == schedule.Swap {
		r.buffers.swaps++
	}
	r.inBarrier, r.announcing = false, false
	r.progress.Finish(q)
	return true
}

func (r *rank) transfer(q *schedule.Queue, step *schedule.Step) (seconds float64, progressed bool) {
	s := r.links[r.queueRotation-1]
	if s == nil {
		s = r.connect(step)
		r.links[r.queueRotation-1] = s
	}
	n := min(step.Len()-q.Moved, r.Packet, s.room(q.Sending, r.Buffer))
	if n == 0 {
		return 0, false
	}
	if r.proof != nil {
		r.moveWords(s, step, q.Moved, n)
	}
	if seconds = float64(n) / r.Memory; q.Sending {
		s.unsent, s.unread = s.unsent+n, s.unread+n
		r.transmit(s)
		if !s.local {
			seconds += r.Overhead
		}
	} else {
		s.arrived, s.unread = s.arrived-n, s.unread-n
		if s.unread+n == r.Buffer {
			s.sender.wake()
		}
	}
	r.progress.Advance(q, n)
	return seconds, true
}

// connect returns the stream that step needs, and counts its connection.
func (r *rank) connect(step *schedule.Step) *stream {
	peers := &r.kept
	if step.Link != schedule.Kept {
		peers = &r.opened
	}
	if i, found := slices.BinarySearch(*peers, step.Peer); !found && r.layout.HostOf(int(step.Peer)) != r.layout.HostOf(r.id) {
		*peers = slices.Insert(*peers, i, step.Peer)
		r.Connections = max(r.Connections, len(r.kept)+len(r.opened))
	}
	if step.Op == schedule.Send {
		return r.stream(r.id, int(step.Peer), step.Link)
	}
	return r.stream(int(step.Peer), r.id, step.Link)
}
