package schedule

// A Queue is steps of a round that run in order: the local ones, the sends on
// one connection, or the receives on one.
type Queue struct {
	Peer    int32
	Link    Link
	Sending bool
	Moved   int // of its first step that has not finished, for whoever runs it

	head, tail int32
}

const none = -1

// Done reports whether all of the queue's steps have finished.
func (q *Queue) Done() bool { return q.head == none }

// Progress tracks which steps of a round have finished, and so which may run.
type Progress struct {
	Local  Queue
	Queues []Queue // one for each connection and direction

	steps   []Step  // the last round's that were sent ahead and have not finished, then this round's
	state   []state // by step
	carried int32   // how many of those there are
	due     int     // unfinished steps that must end in this round
	ahead   int     // and the others
}

type state struct {
	next    int32 // in its queue
	awaited int32 // the first step of its After that is not known to have finished
	done    bool
}

// Reset begins the next round, once Done.
func (p *Progress) Reset(steps []Step) {
	left := p.steps[:0]
	if p.ahead > 0 {
		for _, q := range p.Queues {
			if !q.Done() {
				s := &p.steps[q.head]
				s.Src = s.Src.cut(q.Moved, s.Src.Len)
			}
		}
		for i, s := range p.steps {
			if s.Ahead = false; !p.state[i].done {
				left = append(left, s)
			}
		}
	}
	p.steps, p.carried, p.state, p.due, p.ahead = append(left, steps...), int32(len(left)), p.state[:0], 0, 0
	p.Local, p.Queues = Queue{head: none}, p.Queues[:0]
	for i := range p.steps {
		s := &p.steps[i]
		p.state = append(p.state, state{next: none, awaited: s.After.Lo})
		*p.counterOf(s)++
		q := p.queueOf(s)
		if q.Done() {
			q.head = int32(i)
		} else {
			p.state[q.tail].next = int32(i)
		}
		q.tail = int32(i)
	}
}

func (p *Progress) counterOf(s *Step) *int {
	if s.Ahead {
		return &p.ahead
	}
	return &p.due
}

func (p *Progress) queueOf(s *Step) *Queue {
	if s.Op.Local() {
		return &p.Local
	}
	for i := len(p.Queues) - 1; i >= 0; i-- {
		if q := &p.Queues[i]; q.Peer == s.Peer && q.Link == s.Link && q.Sending == (s.Op == Send) {
			return q
		}
	}
	p.Queues = append(p.Queues, Queue{Peer: s.Peer, Link: s.Link, Sending: s.Op == Send, head: none})
	return &p.Queues[len(p.Queues)-1]
}

// Done reports whether the next round may begin.
func (p *Progress) Done() bool { return p.due == 0 }

// SendingAhead reports whether steps are left that may last into the next round.
// They should get as far as they can without waiting.
func (p *Progress) SendingAhead() bool { return p.ahead > 0 }

// Ready returns the first step of q that has not finished, if it may run, or else nil.
func (p *Progress) Ready(q *Queue) *Step { return p.ready(q.head) }

func (p *Progress) ready(i int32) *Step {
	if i == none {
		return nil
	}
	for s := &p.state[i]; s.awaited < p.steps[i].After.Hi; s.awaited++ {
		if earlier := p.carried + s.awaited; !p.state[earlier].done && !p.steps[earlier].Ahead {
			return nil
		}
	}
	return &p.steps[i]
}

// Run calls yield with the steps from the front of q that wait only for each other.
func (p *Progress) Run(q *Queue, yield func(*Step) bool) {
	for i := q.head; p.ready(i) != nil && yield(&p.steps[i]); {
		i = p.state[i].next
	}
}

// Finish ends the first step of q.
func (p *Progress) Finish(q *Queue) {
	p.state[q.head].done = true
	*p.counterOf(&p.steps[q.head])--
	q.head, q.Moved = p.state[q.head].next, 0
}

// Advance counts n bytes as moved by the steps at the front of q, and finishes those that are complete.
func (p *Progress) Advance(q *Queue, n int) {
	for n += q.Moved; !q.Done() && n >= p.steps[q.head].Len(); {
		n -= p.steps[q.head].Len()
		p.Finish(q)
	}
	q.Moved = n
}
