package cpu

import (
	"fmt"

	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/transport/shm"
	"github.com/clusterenv/sdk/internal/transport/tcp"
)

// A stream is a *tcp.Link or a *shm.Pipe.
type stream interface {
	TryRead([]byte) (int, error)
	TryWrite([]byte) (int, error)
}

// An end is a stream and the rank that it leads to.
type end struct {
	stream
	rank int
}

// A leg is a buffer that a relay fills, sends, or sends on as it is filled.
type leg struct {
	buf     []byte
	in, out bool
	own     []byte     // if set, buf gets what comes in reduced with this
	divisor int        // of that reduction
	begins  *wire.Call // if set, the signature that buf must begin with
}

// A cursor is a place in a list of legs.
type cursor struct{ leg, at int }

// relay sends the out legs to one peer and receives the in legs from another,
// each in order. Both advance together, so full buffers cannot deadlock, and
// what has arrived of a leg is reduced and sent on while the rest is on its way.
// Every algorithm between hosts is one or more relays.
func (e *Engine) relay(to, from end, legs []leg) error {
	defer clear(legs) // let go of the caller's buffers
	var sent, filled cursor
	held := 0 // bytes in e.scratch, which are less than an element
	for w := (wait{}); ; {
		for sent.leg < len(legs) && (!legs[sent.leg].out || sent.at == len(legs[sent.leg].buf)) {
			sent = cursor{leg: sent.leg + 1}
		}
		for filled.leg < len(legs) && (!legs[filled.leg].in || filled.at == len(legs[filled.leg].buf)) {
			filled = cursor{leg: filled.leg + 1}
		}
		receiving := filled.leg < len(legs)
		if !receiving && sent.leg == len(legs) {
			return nil
		}

		var ready []byte
		if sent.leg < len(legs) {
			if l := &legs[sent.leg]; !l.in || sent.leg < filled.leg {
				ready = l.buf[sent.at:]
			} else if sent.leg == filled.leg {
				ready = l.buf[sent.at:filled.at]
			}
		}
		var wrote, read int
		var err error
		if len(ready) > 0 {
			if wrote, err = to.TryWrite(ready[:min(len(ready), e.tuning.Segment)]); err != nil {
				return e.blame(to.rank, err)
			}
			sent.at += wrote
		}
		if receiving && from.stream == nil {
			if err = e.pickUp(&from); err != nil {
				return err
			}
		}
		if receiving && from.stream != nil {
			if read, err = e.fill(from, &legs[filled.leg], &filled.at, &held); err != nil {
				return err
			}
		}

		switch {
		case wrote+read >= longStride:
			w, err = wait{}, e.carryOn()
		case wrote+read > 0:
			w = wait{}
		case !e.hurry(&w):
			err = e.sleepOn(&w, to, len(ready) > 0, from, receiving)
		}
		if err != nil {
			return err
		}
	}
}

// longStride is the progress that is worth a look at the context.
const longStride = 4 << 10

// fill reads what has arrived for l, advances *at over what is then final, and returns the bytes read.
func (e *Engine) fill(from end, l *leg, at, held *int) (int, error) {
	into := l.buf[*at:]
	if l.own != nil {
		into = e.scratch[*held:min(len(e.scratch), len(into))]
	}
	n, err := from.TryRead(into)
	switch {
	case err != nil:
		return 0, e.blame(from.rank, err)
	case n == 0:
	case l.own == nil:
		// A peer in another call may never send the rest, so look as soon as the signature is here.
		if *at += n; l.begins != nil && *at >= wire.CallSize && !l.begins.Matches(l.buf) {
			return 0, e.mismatch(from.rank, fmt.Sprintf("called %v", wire.CallAt(l.buf)))
		}
	default:
		whole := *held + n
		if *at+whole < len(l.buf) {
			whole &^= 7 // a whole number of any element
		}
		e.reducer.Reduce(l.buf[*at:][:whole], [][]byte{e.scratch[:whole], l.own[*at:][:whole]}, l.divisor)
		*at, *held = *at+whole, copy(e.scratch, e.scratch[whole:*held+n])
	}
	return n, nil
}

// sleepOn sleeps until a relay may be able to send or to receive.
func (e *Engine) sleepOn(w *wait, to end, sending bool, from end, receiving bool) error {
	awaited := e.waitingFor(to.rank, wire.Send)
	if receiving {
		awaited = e.waitingFor(from.rank, wire.Recv)
	}
	if err := e.beforeSleep(w, awaited); err != nil {
		return err
	}

	var writer, reader *tcp.Link
	var pipe *shm.Pipe
	if sending {
		writer, _ = to.stream.(*tcp.Link)
		pipe, _ = to.stream.(*shm.Pipe)
	}
	if receiving && from.stream != nil {
		if reader, _ = from.stream.(*tcp.Link); reader == nil {
			pipe = from.stream.(*shm.Pipe)
		}
	}
	for _, waiting := range [...]end{to, from} {
		link, _ := waiting.stream.(*tcp.Link)
		if limit := e.mesh.Settings().PeerTimeout; w.waited > limit && link != nil && link.Stalled(limit) {
			return e.mesh.Lose(waiting.rank, fmt.Errorf("the network has not delivered data to it for %v", limit))
		}
	}
	switch {
	case pipe == nil:
		tcp.Sleep(writer, reader, e.nap(w))
	case sending && receiving: // only one of the two can wake this rank, so look often at first
		pipe.Sleep(min(w.waited/2, e.nap(w)))
	default:
		pipe.Sleep(e.nap(w))
	}
	return nil
}

// blame fails the world because err came between this rank and another.
func (e *Engine) blame(rank int, err error) error { return e.mesh.Lose(rank, err) }
