package shm

import (
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/clusterenv/sdk/internal/cpu/reduce"
	"github.com/clusterenv/sdk/internal/transport"
)

// pipePieces lets the reader drain one part of a pipe while the writer fills another.
const pipePieces = 4

// longPiece is the least that may be written past the cache (BenchmarkSend).
const longPiece = 16 << 10

// A pipe is one end of a ring buffer from one member to another.
type pipe struct {
	event
	ring          []byte
	written, read *atomic.Uint64
	writer        bool
	oneWay        reduce.OneWay
}

// A Conn is a pipe in each direction between two members. It is valid until their Group is closed.
type Conn struct{ out, in pipe }

// Conn returns this member's end of one of its connections to another.
func (g *Group) Conn(channel, member int) *Conn {
	c := new(Conn)
	c.out.attach(g, channel, g.Self, member)
	c.in.attach(g, channel, member, g.Self)
	return c
}

func (p *pipe) attach(g *Group, channel, from, to int) {
	memory := g.memory[g.layout.pipeAt(channel, from, to):]
	*p = pipe{
		event:   event{group: g, member: from + to - g.Self, happened: func() bool { return len(p.span()) > 0 }},
		written: (*atomic.Uint64)(unsafe.Pointer(&memory[0])),
		read:    (*atomic.Uint64)(unsafe.Pointer(&memory[separation])),
		ring:    memory[2*separation:][:g.layout.Pipe],
		writer:  from == g.Self,
	}
}

// span returns the part of the ring that this end may use next.
func (p *pipe) span() []byte {
	size, read, written := uint64(len(p.ring)), p.read.Load(), p.written.Load()
	start, length := read, written-read
	if p.writer {
		start, length = written, size-length
	}
	start &= size - 1
	return p.ring[start : start+min(length, size-start, size/pipePieces)]
}

func (p *pipe) move(bufs [][]byte, position *atomic.Uint64) (moved int) {
	span := p.span()
	if len(span) == 0 {
		return 0
	}
	for _, b := range bufs {
		n := min(len(b), len(span)-moved)
		switch part := span[moved:][:n]; {
		case !p.writer:
			reduce.Copy(b[:n], part)
		case n >= longPiece:
			p.oneWay.Copy(part, b[:n])
		default:
			reduce.Copy(part, b[:n])
		}
		moved += n
	}
	position.Add(uint64(moved))
	p.group.ring()
	return moved
}

// Write implements [transport.Conn]. The error is always nil.
func (c *Conn) Write(bufs [][]byte) (int, error) { return c.out.move(bufs, c.out.written), nil }

// Read implements [transport.Conn]. The error is always nil.
func (c *Conn) Read(bufs [][]byte) (int, error) { return c.in.move(bufs, c.in.read), nil }

// Watch implements [transport.Conn].
func (c *Conn) Watch(p *transport.Poller, writing bool) {
	if writing {
		p.WatchEvent(&c.out.event)
	} else {
		p.WatchEvent(&c.in.event)
	}
}

// Stalled implements [transport.Conn]. It is never true.
func (*Conn) Stalled(time.Duration) bool { return false }

// Close implements [transport.Conn]. The memory is the Group's to release.
func (*Conn) Close() {}
