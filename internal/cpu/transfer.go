package cpu

import (
	"fmt"
	"slices"

	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/schedule"
	"github.com/clusterenv/sdk/internal/transport"
)

// longStride is the progress that is worth a look at the context.
const longStride = 4 << 10

// runOverlapped runs a round that has transfers. All of its queues advance
// together, so full buffers cannot deadlock, and the host's work overlaps the network's.
func (x *executor) runOverlapped() error {
	p := &x.progress
	p.Reset(x.round.Steps)
	x.links, x.posted = slices.Grow(x.links[:0], len(p.Queues))[:len(p.Queues)], false
	clear(x.links)
	for w := (wait{}); ; {
		moved, err := x.runLocal()
		for i := 0; i < len(p.Queues) && err == nil; i++ {
			if step := p.Ready(&p.Queues[i]); step != nil {
				var n int
				n, err = x.transfer(i, step)
				moved += n
			}
		}
		switch {
		case err != nil || p.Done() && (moved == 0 || !p.SendingAhead()):
			return err
		case moved >= longStride:
			w, err = wait{}, x.monitor.check()
		case moved > 0:
			w = wait{}
		default:
			err = x.idle(&w)
		}
		if err != nil {
			return err
		}
	}
}

// transfer moves what it can for a queue whose first step is ready, and returns the bytes.
func (x *executor) transfer(queue int, first *schedule.Step) (n int, err error) {
	q := &x.progress.Queues[queue]
	if x.links[queue] == nil {
		x.links[queue] = x.conns.get(int(q.Peer), q.Link)
	}
	c := x.links[queue]
	if c.Conn == nil {
		if err := x.conns.collect(c); c.Conn == nil {
			return 0, err
		}
	}
	if first.Op == schedule.RecvReduce {
		return x.recvReduce(c, q, first)
	}

	// Steps that follow each other move in one system call.
	bufs, skip, total := x.bufs[:0], q.Moved, 0
	x.progress.Run(q, func(s *schedule.Step) bool {
		span := &s.Src
		if s.Op != schedule.Send {
			if span = &s.Dst; s != first && s.Op != schedule.Recv {
				return false
			}
		}
		buf := x.bytes(span)[skip:]
		buf = buf[:min(len(buf), x.burst-total)]
		bufs, skip, total = append(bufs, buf), 0, total+len(buf)
		return total < x.burst && len(bufs) < transport.MaxBuffers
	})
	if q.Sending {
		n, err = c.Write(bufs)
	} else {
		n, err = c.Read(bufs)
	}
	clear(bufs) // let go of the caller's buffers
	if x.bufs = bufs; err != nil {
		return 0, x.monitor.world.Lose(c.rank, err)
	}
	// A peer in another call may never send the rest, so look as soon as the signature is here.
	if first.Op == schedule.RecvFrame && q.Moved+n >= wire.CallSize {
		if frame := x.bytes(&first.Dst); !x.expected.Matches(frame) {
			return 0, x.monitor.mismatch(c.rank, wire.CallAt(frame))
		}
	}
	if n > 0 {
		x.progress.Advance(q, n)
	}
	return n, nil
}

// recvReduce reduces what has arrived, but for the start of an element, which c holds until the rest comes.
func (x *executor) recvReduce(c *connection, q *schedule.Queue, s *schedule.Step) (int, error) {
	if x.incoming == nil {
		x.incoming = make([]byte, x.burst)
	}
	dst := x.bytes(&s.Dst)[q.Moved:]
	held := copy(x.incoming, c.partial)
	x.bufs = append(x.bufs[:0], x.incoming[held:min(len(x.incoming), len(dst))])
	n, err := c.Read(x.bufs)
	if err != nil {
		return 0, x.monitor.world.Lose(c.rank, err)
	}
	whole := held + n
	if whole < len(dst) {
		whole &^= 7 // a whole number of any element
	}
	if c.partial = append(c.partial[:0], x.incoming[whole:held+n]...); whole > 0 {
		x.reducer.Reduce(dst[:whole], [][]byte{x.incoming[:whole], x.bytes(&s.Src)[q.Moved:][:whole]}, x.divisorOf(s))
		x.progress.Advance(q, whole)
	}
	return n, nil
}

// eachBlocked calls visit for the queues whose first step waits for a peer.
func (x *executor) eachBlocked(visit func(q *schedule.Queue, c *connection)) {
	for i := range x.progress.Queues {
		if q := &x.progress.Queues[i]; x.links[i] != nil && x.progress.Ready(q) != nil {
			visit(q, x.links[i])
		}
	}
}

// idle passes a moment in which no step could progress.
func (x *executor) idle(w *wait) (err error) {
	m, connecting, sending := x.monitor, false, true
	x.awaited = x.awaited[:0]
	x.eachBlocked(func(q *schedule.Queue, c *connection) {
		// A rank that is slow to receive is to blame only if nothing is awaited from any.
		if sending && !q.Sending {
			sending, x.awaited = false, x.awaited[:0]
		}
		if q.Sending == sending {
			x.awaited = append(x.awaited, q.Peer)
		}
		connecting = connecting || c.Conn == nil
	})
	if x.posted {
		x.awaited = append(x.awaited, x.host.ranks[x.host.arrived])
	}
	if w.awaited = x.awaited; !connecting && m.spin(w) {
		return nil
	}

	blocked := m.call
	if !blocked.Kind.Collective() {
		if blocked.Kind, blocked.Root = wire.Recv, x.awaited[0]; sending {
			blocked.Kind = wire.Send
		}
	}
	x.eachBlocked(func(q *schedule.Queue, c *connection) {
		switch limit := m.world.Settings().PeerTimeout; {
		case c.Conn == nil:
		case err == nil && w.waited > limit && c.Stalled(limit):
			err = m.world.Lose(c.rank, fmt.Errorf("the network has not delivered data to it for %v", limit))
		case !connecting:
			c.Watch(&m.poller, q.Sending)
		}
	})
	switch {
	case err != nil:
		return err
	case connecting:
		return m.sleepUntil(x.conns.established, w, blocked)
	case x.posted:
		x.host.WatchArrival(&m.poller, x.host.arrived)
	}
	return m.sleep(w, blocked)
}
