package shm

import (
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/clusterenv/sdk/internal/cpu/reduce"
)

// pipePieces lets the reader drain one part of a pipe while the writer fills another.
const pipePieces = 4

// longPiece is the least that is written past the cache. That is twice as fast
// between cores that share no cache, and up to a third slower between others (BenchmarkSend).
const longPiece = 16 << 10

// A Pipe is one end of a stream of bytes from one member to another.
type Pipe struct {
	ring          []byte
	written, read *atomic.Uint64
	own, other    *bell
	writer        bool
}

// Pipe returns this member's end of the pipe between two members.
func (g *Group) Pipe(from, to int) *Pipe {
	memory := g.memory[g.layout.pipeAt(from, to):]
	return &Pipe{
		written: (*atomic.Uint64)(unsafe.Pointer(&memory[0])),
		read:    (*atomic.Uint64)(unsafe.Pointer(&memory[separation])),
		ring:    memory[2*separation:][:g.layout.Pipe],
		own:     g.bells[g.Self], other: g.bells[from+to-g.Self], writer: from == g.Self,
	}
}

// span returns the part of the ring that this end may use next.
func (p *Pipe) span() []byte {
	size, read, written := uint64(len(p.ring)), p.read.Load(), p.written.Load()
	start, length := read, written-read
	if p.writer {
		start, length = written, size-length
	}
	start &= size - 1
	return p.ring[start : start+min(length, size-start, size/pipePieces)]
}

// TryWrite writes what fits of b without waiting. The error is always nil.
func (p *Pipe) TryWrite(b []byte) (int, error) { return p.move(p.span(), b, p.written), nil }

// TryRead reads what has arrived without waiting. The error is always nil.
func (p *Pipe) TryRead(b []byte) (int, error) { return p.move(b, p.span(), p.read), nil }

func (p *Pipe) move(dst, src []byte, position *atomic.Uint64) int {
	n := min(len(dst), len(src))
	if n == 0 {
		return 0
	}
	if p.writer && n >= longPiece {
		reduce.CopyStream(dst[:n], src[:n])
	} else {
		reduce.Copy(dst[:n], src[:n])
	}
	position.Add(uint64(n))
	p.own.ring()
	return n
}

// Sleep waits until this end may be able to move, but no longer than limit.
func (p *Pipe) Sleep(limit time.Duration) {
	p.other.sleep(limit, func() bool { return len(p.span()) > 0 })
}
