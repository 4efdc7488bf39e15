package cpu

import (
	"context"
	"errors"
	"fmt"

	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/cpu/reduce"
	"github.com/clusterenv/sdk/internal/schedule"
)

// A Message is the arguments of Send, Recv or SendRecv.
type Message struct {
	Kind     wire.CallKind
	Type     reduce.Type
	ElemSize int // only where Type is opaque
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

func (m *Message) signature(kind wire.CallKind, seq uint64, peer int, buf []byte) wire.Call {
	call := wire.Call{Kind: kind, Seq: seq, Root: int32(peer)}
	call.Type, call.Count = measure(m.Type, m.ElemSize, len(buf))
	return call
}

// Exchange sends a message, receives one, or does both together.
func (e *Engine) Exchange(ctx context.Context, m *Message) error {
	if err := m.check(e.rank, e.size); err != nil {
		return e.errInvalid(m.Kind, err)
	}
	if err := e.acquire(ctx); err != nil {
		return err
	}
	call := &e.monitor.call
	if *call = m.signature(m.Kind, 0, m.From, m.Dst); m.Kind == wire.Send {
		*call = m.signature(m.Kind, 0, m.To, m.Src)
	}
	if ctx.Err() != nil {
		return e.release(e.monitor.interrupted())
	}
	if int(call.Root) == e.rank {
		copy(m.Dst, m.Src)
		return e.release(nil)
	}
	return e.release(e.exec.runMessage(m))
}

// runMessage runs a round in which each message follows its signature. The sender
// dials a connection for each direction, so that it need not wait for the receiver.
func (x *executor) runMessage(m *Message) error {
	const headers = 2 * schedule.FrameHeader
	if len(x.scratch) < headers {
		x.scratch = make([]byte, headers)
	}
	r := &x.message.Round
	r.Steps = r.Steps[:0]
	add := func(step schedule.Step) {
		if step.Len() > 0 {
			r.Steps = append(r.Steps, step)
		}
	}
	header := schedule.Span{Buffer: schedule.Scratch, Len: schedule.FrameHeader}
	if m.Kind != wire.Recv {
		seq, err := x.monitor.beginMessage(m.To, true)
		if err != nil {
			return err
		}
		outgoing := m.signature(wire.Send, seq, m.To, m.Src)
		outgoing.Put(x.scratch)
		add(schedule.Step{Op: schedule.Send, Peer: int32(m.To), Link: schedule.Dialed, Src: header})
		add(schedule.Step{Op: schedule.Send, Peer: int32(m.To), Link: schedule.Dialed, Src: schedule.Span{Buffer: schedule.Src, Len: len(m.Src)}})
	}
	if m.Kind != wire.Send {
		seq, err := x.monitor.beginMessage(m.From, false)
		if err != nil {
			return err
		}
		x.message.expected, header.Off = m.signature(wire.Send, seq, x.monitor.world.Rank(), m.Dst), header.Len
		add(schedule.Step{Op: schedule.RecvFrame, Peer: int32(m.From), Link: schedule.Accepted, Dst: header})
		add(schedule.Step{Op: schedule.Recv, Peer: int32(m.From), Link: schedule.Accepted, Dst: schedule.Span{Buffer: schedule.Dst, Len: len(m.Dst)}})
	}
	x.dst, x.src, x.expected = m.Dst, m.Src, &x.message.expected
	err := x.run(r)
	x.dst, x.src = nil, nil
	return err
}
