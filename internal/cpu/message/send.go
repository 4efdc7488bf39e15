package message

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"time"
)

const (
	// contextCheck is how often a sender that waits for a socket looks at its context.
	contextCheck = 10 * time.Millisecond
	// burstBytes bounds a write, which the scheduler cannot preempt. Shorter ones are slower (exchange-tcp).
	burstBytes = 2 << 20
)

// A writer sends messages on the stream to one rank.
type writer struct {
	turn   turn    // held by the goroutine that uses the fields below
	socket *socket // the stream or, with a ring, its doorbell; nil until it is dialed
	ring   *ring
	buffer []byte

	space  chan struct{}         // the reader has made room in the ring
	broken atomic.Pointer[error] // why the stream has ended, or could not be opened
}

// Send sends data, which holds count elements, to a rank. If ctx ends first it
// returns ctx's error, and the message is never delivered.
func (e *Endpoint) Send(ctx context.Context, typ Type, data []byte, count, to, tag int) error {
	if err := e.checkRank("to", to); err != nil {
		return err
	}
	if tag < 0 {
		return fmt.Errorf("tag is %d; %w", tag, errNegativeTag)
	}
	if err := e.check(ctx); err != nil {
		return err
	}
	p := e.peer(to)
	w := &p.writer
	if !w.turn.lock(ctx.Done(), e.ended) {
		return e.check(ctx)
	}
	if to == e.Rank {
		defer w.turn.unlock()
		return e.sendToSelf(ctx, &entry{header: header{typ, tag, count, len(data)}, sender: &p.unread}, data)
	}
	// The stream is opened in the background, so that the end of ctx does not leave it half open.
	for w.socket == nil && w.broken.Load() == nil {
		if !e.start(func() { e.maintain(w, to) }) {
			w.turn.unlock()
			return e.Err()
		}
		if !w.turn.lock(ctx.Done(), e.ended) {
			return e.check(ctx)
		}
	}

	var sent int
	var err error
	if w.buffer = appendHeader(w.buffer[:0], typ, tag, count); len(data) <= MaxShort {
		w.buffer = append(append(w.buffer, data...), complete)
		sent, err = e.write(ctx, w, w.buffer)
	} else {
		sent, err = e.write(ctx, w, w.buffer, data, completeTrailer)
	}
	if err == nil {
		w.turn.unlock()
		return nil
	}
	broken := w.broken.Load()
	if broken != nil || sent == 0 || !e.start(func() { e.abandon(w, sent, headerBytes+len(data)+1) }) {
		w.turn.unlock()
	}
	if broken != nil {
		return e.lose(to, *broken)
	}
	return err
}

var completeTrailer = []byte{complete}

func (e *Endpoint) sendToSelf(ctx context.Context, m *entry, data []byte) error {
	if !e.inbox.announce(m) {
		select {
		case <-m.admitted:
		case <-ctx.Done():
		case <-e.ended:
		}
		if err := e.check(ctx); err != nil {
			e.inbox.withdraw(m)
			return err
		}
	}
	m.data = allocate(m.length)
	copy(m.data, data)
	e.inbox.deliver(m)
	return nil
}

// maintain opens w's stream in the turn that it is given, and looks after it until it ends.
func (e *Endpoint) maintain(w *writer, rank int) {
	w.space = make(chan struct{}, 1)
	err := e.dial(w, rank)
	if err != nil {
		w.fail(err)
		w.turn.unlock()
		return
	}
	w.turn.unlock()
	stop := context.AfterFunc(e.ctx, w.socket.close)
	defer stop()
	for err == nil {
		err = e.watch(w)
		signal(w.space)
	}
	w.fail(err)
	signal(w.space)
	w.socket.close()
	w.turn.lock(nil, nil)
	if w.ring != nil {
		w.ring.unmap()
	}
	w.turn.unlock()
	if errors.Is(err, errStalled) {
		_ = e.lose(rank, err)
	}
	e.broke(rank, err)
}

var errStalled = errors.New("the connection for messages carries nothing")

// watch returns at the doorbell, or with an error when the stream has ended or its path drops all packets.
func (e *Endpoint) watch(w *writer) error {
	if w.ring != nil {
		return w.socket.awaitDoorbell()
	}
	_ = w.socket.conn.SetReadDeadline(time.Now().Add(e.PeerTimeout / 2))
	if _, err := w.socket.conn.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		return err
	}
	if w.socket.stalled(e.PeerTimeout) {
		return errStalled
	}
	return nil
}

func (w *writer) fail(err error) { w.broken.CompareAndSwap(nil, &err) }

// write writes all the parts unless ctx, the world or the stream ends, and returns the bytes written.
func (e *Endpoint) write(ctx context.Context, w *writer, parts ...[]byte) (sent int, err error) {
	parts = skip(parts, 0)
	for spin, asked := e.spinner(), false; len(parts) > 0; {
		if broken := w.broken.Load(); broken != nil {
			return sent, *broken
		}
		if n := w.tryWrite(parts); n > 0 {
			parts, sent, spin, asked = skip(parts, n), sent+n, e.spinner(), false
			continue
		}
		if err := e.check(ctx); err != nil {
			return sent, err
		}
		switch {
		case spin.again():
		case w.ring == nil:
			w.socket.awaitSpace(contextCheck)
		case !asked: // and then try once more, in case the reader made room just before
			asked = true
			w.ring.wantSpace()
			w.socket.ringDoorbell()
		default:
			asked = false
			select {
			case <-w.space:
			case <-ctx.Done():
			case <-e.ended:
			}
		}
	}
	return sent, nil
}

// skip returns parts without their first n bytes. The first that it returns is not empty.
func skip(parts [][]byte, n int) [][]byte {
	for ; len(parts) > 0 && n >= len(parts[0]); parts = parts[1:] {
		n -= len(parts[0])
	}
	if len(parts) > 0 {
		parts[0] = parts[0][n:]
	}
	return parts
}

// burst appends to into as much of parts as goes in one system call.
func burst(parts, into [][]byte) [][]byte {
	for _, part := range parts {
		if len(part) > burstBytes {
			return append(into, part[:burstBytes])
		}
		into = append(into, part)
	}
	return into
}

func (w *writer) tryWrite(parts [][]byte) int {
	if w.ring == nil {
		n, err := w.socket.tryWrite(burst(parts, make([][]byte, 0, 3))...)
		if err != nil {
			w.fail(err)
		}
		return n
	}
	n, wake := w.ring.write(parts[0])
	if wake {
		w.socket.ringDoorbell()
	}
	return n
}

// abandon fills up a message of which only part was sent, in the turn that it is given.
func (e *Endpoint) abandon(w *writer, sent, total int) {
	defer w.turn.unlock()
	_, err := e.write(e.ctx, w, w.buffer[min(sent, headerBytes):headerBytes])
	zeros := make([]byte, segmentBytes)
	for rest := total - max(sent, headerBytes); rest > 0 && err == nil; rest -= len(zeros) {
		_, err = e.write(e.ctx, w, zeros[:min(rest, len(zeros))])
	}
}
