package communicator

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/internal/cuda/driver"
	"github.com/clusterenv/sdk/internal/cuda/ptx"
)

// A confirmer finds out which of NCCL's results can be trusted. A finished kernel proves
// nothing: when a rank aborts, its kernels skip their work but still signal their peers,
// which finish with garbage. So a collective counts once every rank has seen it finish
// before any failure. A message counts once its sender, having confirmed all that came
// before, is found healthy after the receiver has finished.
//
// Calls leave checkpoints on the stream. One goroutine sees the stream pass them, and
// another confirms them in order, so that Wait is not a collective.
//
// A checkpoint is an event, which costs the GPU nothing. A graph's replays pass no events
// that the host could tell apart, so from the first capture on a kernel writes a log.
//
// The proxy never sees a replay, so a captured call also has a checkpoint at its beginning.
// There the confirmer waits for the call's peers on the host, which fails if one has closed.
type confirmer struct {
	c       *Comm
	comm    *collective.Comm
	kernels *ptx.Launcher

	events      [queueDepth]driver.Event
	checkpoints [queueDepth]checkpoint
	recorded    atomic.Uint64 // events so far
	logging     atomic.Bool
	log         []atomic.Uint64 // as ptx.Launcher.Append has it
	logPtr      driver.Ptr
	wake        chan struct{} // for followStream

	seen, confirmed atomic.Uint64 // checkpoints, of both forms
	passed          chan checkpoint
	awaited         atomic.Bool // a caller is in wait
}

const logCapacity = 1 << 17

// A checkpoint says what has happened when the stream comes to it.
type checkpoint uint64

const (
	collectiveDone checkpoint = iota
	collectiveBegun
	receiveDone
	receiveBegun
	begunReceiveDone // follows a receiveBegun
	sendBegun        // not done: in a SendRecv that could wait for the receiver's answer
)

// of adds the peer, and the number of the proxy's tasks before the call.
func (p checkpoint) of(peer int, tasks uint64) checkpoint {
	return p | checkpoint(peer)<<3 | checkpoint(tasks)<<24
}
func (p checkpoint) kind() checkpoint { return p % (1 << 3) }
func (p checkpoint) peer() int        { return int(p % (1 << 24) >> 3) }
func (p checkpoint) tasks() uint64    { return uint64(p >> 24) }

// The tags of the messages between the two ends of one of NCCL's.
const (
	receivedTag = iota
	healthyTag
)

func newConfirmer(ctx context.Context, c *Comm, kernels *ptx.Launcher) (*confirmer, error) {
	f := &confirmer{c: c, kernels: kernels, wake: make(chan struct{}, 1), passed: make(chan checkpoint, queueDepth)}
	for i := range f.events {
		f.events[i] = c.resources.event()
	}
	log, err := c.resources.pinned(8*(1+logCapacity)), c.resources.err
	if err != nil {
		return nil, err
	}
	f.log, f.logPtr = view[atomic.Uint64](log.Bytes), log.Ptr
	f.log[0].Store(0)
	if f.comm, err = c.world.Split(ctx, 0, c.rank); err != nil {
		return nil, err
	}
	c.background.Go(func() { c.fail(c.cause(c.life, f.followStream())) })
	c.background.Go(func() { c.fail(c.cause(c.life, f.confirmInOrder())) })
	return f, nil
}

// before and after enclose a call.
func (f *confirmer) before(ctx context.Context, call *Call) error {
	if call.captured && !f.logging.Swap(true) {
		f.notify()
	}
	if call.sends() {
		if err := f.add(ctx, sendBegun.of(call.To, f.c.proxy.submitted)); err != nil {
			return err
		}
	}
	switch {
	case call.captured && call.Kind.Collective():
		return f.add(ctx, collectiveBegun)
	case call.captured && call.receives():
		return f.add(ctx, receiveBegun.of(call.From, 0))
	}
	return nil
}

func (f *confirmer) after(ctx context.Context, call *Call) error {
	switch {
	case call.Kind.Collective():
		return f.add(ctx, collectiveDone)
	case call.receives() && call.captured:
		return f.add(ctx, begunReceiveDone.of(call.From, 0))
	case call.receives():
		return f.add(ctx, receiveDone.of(call.From, 0))
	}
	return nil
}

func (f *confirmer) add(ctx context.Context, p checkpoint) error {
	if f.logging.Load() {
		return f.kernels.Append(f.logPtr, logCapacity, uint64(p))
	}
	n := f.recorded.Load()
	if n-f.seen.Load() == queueDepth {
		if err := f.c.poll(ctx, func() (bool, error) { return n-f.seen.Load() < queueDepth, nil }); err != nil {
			return err
		}
	}
	f.checkpoints[n%queueDepth] = p
	if err := f.c.gpu.Record(f.events[n%queueDepth], f.c.Stream); err != nil {
		return err
	}
	f.recorded.Add(1)
	f.notify()
	return nil
}

func (f *confirmer) notify() {
	select {
	case f.wake <- struct{}{}:
	default:
	}
}

// inFlight reports whether NCCL may have work on the stream.
func (f *confirmer) inFlight() bool {
	return f.logging.Load() || f.confirmed.Load() < f.recorded.Load() // a graph may be replayed at any time
}

// wait returns once the checkpoints of a drained stream are confirmed.
func (f *confirmer) wait(ctx context.Context) error {
	f.awaited.Store(true)
	defer f.awaited.Store(false)
	f.notify()
	all := f.recorded.Load() + f.log[0].Load()
	return f.c.poll(ctx, func() (bool, error) { return f.confirmed.Load() >= all, nil })
}

// reached returns how many checkpoints the stream has passed, or fewer but more than seen.
func (f *confirmer) reached(seen uint64) (uint64, error) {
	logged, recorded := f.log[0].Load(), f.recorded.Load()
	if logged > 0 || seen == recorded { // all events precede the log
		return recorded + logged, nil
	}
	for ahead := recorded - seen; ahead > 0; ahead /= 4 {
		if done, err := f.c.gpu.Reached(f.events[(seen+ahead-1)%queueDepth]); done || err != nil {
			return seen + ahead, err
		}
		if ahead > 1 {
			ahead = max(ahead, 4) // end with the very next one
		}
	}
	return seen, nil
}

func (f *confirmer) followStream() error {
	life := f.c.life
	for seen := uint64(0); ; {
		for seen == f.recorded.Load()+f.log[0].Load() {
			var tick <-chan time.Time
			if f.logging.Load() { // nothing announces a replay
				tick = time.After(time.Millisecond)
			}
			select {
			case <-f.wake:
			case <-tick:
			case <-life.Done():
				return f.c.Err()
			}
		}
		// Spinning in the driver would slow the thread that enqueues.
		var reached uint64
		err := pollWhile(life, life, f.awaited.Load, func() (_ bool, err error) {
			reached, err = f.reached(seen)
			return reached > seen, err
		})
		for ; err == nil && seen < reached; seen++ {
			err = f.pass(seen)
		}
		if err != nil {
			return err
		}
	}
}

// pass hands on checkpoint i, which the stream has passed.
func (f *confirmer) pass(i uint64) error {
	var p checkpoint
	if recorded := f.recorded.Load(); i < recorded {
		p = f.checkpoints[i%queueDepth]
	} else if p = checkpoint(f.log[1+(i-recorded)%logCapacity].Load()); f.log[0].Load()-(i-recorded) >= logCapacity {
		return errors.New("graphs have run too far ahead of the other ranks for their results to be confirmed; call Wait between replays")
	}
	f.seen.Store(i + 1)
	if p.kind() == receiveDone || p.kind() == begunReceiveDone {
		if err := collective.SendMessage[byte](f.c.life, f.comm, nil, p.peer(), receivedTag); err != nil {
			return err
		}
	}
	select {
	case f.passed <- p:
		return nil
	case <-f.c.life.Done():
		return f.c.Err()
	}
}

func (f *confirmer) confirmInOrder() error {
	var (
		life   = f.c.life
		passed []checkpoint
		done   = make([]int64, 1)
		err    error
	)
	for {
		if passed, err = take(life, f.passed, passed, queueDepth); err != nil {
			return err
		}
		n := 1
		switch passed[0].kind() {
		case sendBegun:
			err = f.confirmSend(passed[0])
		case receiveBegun, receiveDone: // either way, the sender answers only once the receive is done
			_, err = collective.RecvMessage[byte](life, f.comm, passed[0].peer(), healthyTag)
		case begunReceiveDone:
		default:
			n, err = f.confirmCollectives(passed, done)
		}
		if err != nil {
			return err
		}
		passed = passed[:copy(passed, passed[n:])]
		f.confirmed.Add(uint64(n))
	}
}

// confirmCollectives agrees with the other ranks on how many more collectives are done,
// which may be none, and returns how many of the first checkpoints that settles.
func (f *confirmer) confirmCollectives(passed []checkpoint, done []int64) (n int, err error) {
	done[0] = 0
	for _, p := range passed {
		if p == collectiveDone {
			done[0]++
		} else if p != collectiveBegun {
			break
		}
	}
	if err := f.c.life.Err(); err != nil { // life ends before NCCL is aborted
		return 0, err
	}
	if err := collective.AllReduce(f.c.life, f.comm, done, done, collective.Min); err != nil {
		return 0, err
	}
	if done[0] == 0 && passed[0] == collectiveBegun {
		return 1, nil // every rank has begun it
	}
	for ; done[0] > 0; n++ {
		if passed[n] == collectiveDone {
			done[0]--
		}
	}
	return n, nil
}

func (f *confirmer) confirmSend(p checkpoint) error {
	life := f.c.life
	if _, err := collective.RecvMessage[byte](life, f.comm, p.peer(), receivedTag); err != nil {
		return err
	}
	// What was sent may come from an earlier message that turns out not to match.
	if err := errors.Join(f.c.awaitProxy(life, p.tasks()), life.Err()); err != nil {
		return err
	}
	return collective.SendMessage[byte](life, f.comm, nil, p.peer(), healthyTag)
}
