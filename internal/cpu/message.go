package cpu

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/cpu/reduce"
	"github.com/clusterenv/sdk/internal/transport/tcp"
)

// eagerSize is how much of a message is copied behind its signature, to travel in one write.
const eagerSize = 2 << 10

// A partner is a rank that this one exchanges messages with. Messages have
// streams of their own, so one that waits to be received holds up no collective.
type partner struct {
	to, from       stream
	sent, received uint64 // messages begun
}

func (p *partner) close() {
	for _, s := range []stream{p.to, p.from} {
		if link, ok := s.(*tcp.Link); ok {
			link.Close()
		}
	}
}

// A Message is the arguments of Send, Recv or SendRecv.
type Message struct {
	Kind     wire.CallKind
	Type     reduce.Type
	ElemSize int // of an opaque Type
	Dst, Src []byte
	From, To int
}

func (m *Message) check(rank, size int) error {
	sends, receives := m.Kind != wire.Recv, m.Kind != wire.Send
	switch {
	case sends && (m.To < 0 || m.To >= size):
		return fmt.Errorf("to is %d; want 0 to %d", m.To, size-1)
	case receives && (m.From < 0 || m.From >= size):
		return fmt.Errorf("from is %d; want 0 to %d", m.From, size-1)
	case (sends && m.To == rank) != (receives && m.From == rank):
		return errors.New("a rank can be its own peer only as both peers of SendRecv")
	case sends && m.To == rank && len(m.Dst) != len(m.Src):
		return errors.New("dst and src differ in length, and the rank is its own peer")
	case m.To != rank && overlap(m.Dst, m.Src):
		return errors.New("dst and src overlap; receive into another buffer")
	}
	return nil
}

// Exchange sends a message, receives one, or does both together.
func (e *Engine) Exchange(ctx context.Context, m *Message) error {
	if err := m.check(e.rank, e.size); err != nil {
		return fmt.Errorf("%v on rank %d: %w", m.Kind, e.rank, err)
	}
	if err := e.acquire(ctx); err != nil {
		return err
	}
	e.call = wire.Call{Kind: m.Kind, Type: wire.Type(m.Type), Count: uint64(elements(len(m.Dst), m.Type)), Root: int32(m.From)}
	if m.Kind == wire.Send {
		e.call.Count, e.call.Root = uint64(elements(len(m.Src), m.Type)), int32(m.To)
	}
	if ctx.Err() != nil {
		return e.release(e.interrupted())
	}
	if int(e.call.Root) == e.rank {
		copy(m.Dst, m.Src)
		return e.release(nil)
	}
	return e.release(e.exchange(m))
}

func (e *Engine) exchange(m *Message) (err error) {
	signature := func(seq uint64, to int, buf []byte) wire.Call {
		return wire.Call{Kind: wire.Send, Seq: seq, Type: wire.Type(m.Type), Count: uint64(elements(len(buf), m.Type)), Root: int32(to)}
	}
	var receiver, sender *partner
	e.reportMu.Lock()
	if m.Kind != wire.Recv {
		receiver = e.partnerLocked(m.To)
		receiver.sent++
	}
	if m.Kind != wire.Send {
		sender = e.partnerLocked(m.From)
		sender.received++
	}
	e.reportMu.Unlock()

	var to, from end
	var head []byte
	legs := e.legs
	if receiver != nil {
		if to, err = e.open(&receiver.to, m.To, true); err != nil {
			return err
		}
		call, eager := signature(receiver.sent, m.To, m.Src), min(len(m.Src), eagerSize)
		frame := e.frame(0, eager)
		call.Put(frame)
		copy(frame[frameHeader:], m.Src)
		legs = append(legs, leg{buf: frame, out: true}, leg{buf: m.Src[eager:], out: true})
	}
	if sender != nil {
		if from, err = e.open(&sender.from, m.From, false); err != nil {
			return err
		}
		eager := min(len(m.Dst), eagerSize)
		frame := e.frame(1, eager)
		e.expected, head = signature(sender.received, e.rank, m.Dst), frame[frameHeader:]
		legs = append(legs, leg{buf: frame, in: true, begins: &e.expected}, leg{buf: m.Dst[eager:], in: true})
	}
	e.legs = legs[:0]
	if err := e.relay(to, from, legs); err != nil {
		return err
	}
	copy(m.Dst, head)
	return nil
}

func (e *Engine) partnerLocked(rank int) *partner {
	if e.partners[rank] == nil {
		e.partners[rank] = new(partner)
	}
	return e.partners[rank]
}

// open returns *s, the stream for messages to or from rank, and makes it at first
// need. A connection that rank has yet to dial is left for the relay to pick up:
// rank may wait for this one's message first.
func (e *Engine) open(s *stream, rank int, sending bool) (end, error) {
	if *s != nil {
		return end{*s, rank}, nil
	}
	if e.mesh.Watch(e.ctx, rank) != nil {
		return end{}, e.interrupted()
	}
	switch member := slices.Index(e.local, rank); {
	case member >= 0 && sending:
		*s = e.group.Pipe(e.group.Self, member)
	case member >= 0:
		*s = e.group.Pipe(member, e.group.Self)
	case sending:
		link, err := e.dial(rank, wire.ForMessages)
		if err != nil {
			return end{}, err
		}
		*s = link
	}
	return end{*s, rank}, nil
}

// pickUp sets from's stream if that rank has dialed by now.
func (e *Engine) pickUp(from *end) error {
	conn := e.mesh.TryAccept(from.rank, wire.ForMessages)
	if conn == nil {
		return nil
	}
	link, err := e.adopt(conn, from.rank)
	if err == nil {
		from.stream, e.partners[from.rank].from = link, link
	}
	return err
}
