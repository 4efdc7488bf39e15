package message

import (
	"context"
	"io"
	"net"
	"sync"
	"sync/atomic"

	"github.com/clusterenv/sdk/internal/control/wire"
)

const (
	// readAhead lets one system call fetch the whole of a short message.
	readAhead = 2 << 10
	// readBytes bounds a read, during which the kernel holds back acknowledgements (exchange-tcp).
	readBytes = 256 << 10
)

// A reader turns the stream from one rank into messages.
type reader struct {
	e      *Endpoint
	rank   int
	sender *sender
	socket *socket // the stream or, with a ring, its doorbell
	ring   *ring

	finished atomic.Bool // nothing more will be delivered

	mu       sync.Mutex // held by whoever reads
	err      error      // why the stream has ended
	buffer   []byte     // for a socket
	ahead    []byte     // the part of buffer that has not been used
	header   [headerBytes]byte
	trailer  [1]byte
	message  *entry // once its header is whole
	received int    // of the header, or else of the data
}

// serve reads the stream that rank has opened, until it ends.
func (e *Endpoint) serve(rank int, conn net.Conn) {
	r := &reader{e: e, rank: rank, sender: &e.peer(rank).unread}
	err := e.accept(r, conn)
	if err == nil {
		stop := context.AfterFunc(e.ctx, r.socket.close)
		err = r.run()
		stop()
	}
	r.close()
	e.broke(rank, err)
}

// run reads what the receivers leave, and returns why the stream has ended.
func (r *reader) run() error {
	var hungUp error
	for {
		blocked, err := r.drain()
		switch {
		case err != nil:
			return err
		case blocked != nil:
			select {
			case <-blocked:
			case <-r.e.ctx.Done():
				return net.ErrClosed
			}
		case hungUp != nil: // and the ring has been emptied since
			return hungUp
		case r.ring != nil:
			hungUp = r.socket.awaitDoorbell()
		default:
			hungUp = r.socket.awaitData()
		}
	}
}

// drain reads until the stream has nothing more for now. If a message is waiting
// for room, it returns the channel that tells when there is some.
func (r *reader) drain() (blocked <-chan struct{}, err error) {
	for spin := r.e.spinner(); ; {
		moved := r.catchUp()
		r.mu.Lock()
		m, err := r.message, r.err
		waited := m != nil && m.data == nil
		r.mu.Unlock()
		switch {
		case err != nil || m == nil:
			return nil, err
		case waited:
			return m.admitted, nil
		case moved:
			spin = r.e.spinner()
		case !spin.again():
			return nil, nil
		}
	}
}

// catchUp reads all that has arrived. While a receiver sleeps, it has the sender
// ring the doorbell for whatever comes next.
func (r *reader) catchUp() (moved bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.read(nil) {
		moved = true
	}
	if r.ring != nil && r.err == nil && r.e.inbox.sleepers.Load() > 0 {
		r.ring.wantData()
		for r.read(nil) {
			moved = true
		}
	}
	return moved
}

// poll reads up to the end of one message, which may answer q, unless another goroutine is reading.
// It reports whether it read anything, and whether it stopped within a message.
func (r *reader) poll(q *request) (moved, partial bool) {
	if !r.mu.TryLock() {
		return false, false
	}
	defer r.mu.Unlock()
	moved = r.read(q)
	for more := moved; more && len(r.ahead) > 0; { // nothing would wake the goroutine for these bytes
		more = r.read(q)
	}
	return moved, r.message != nil
}

// read goes on to the end of one message at most, and reports whether it moved.
func (r *reader) read(polling *request) (moved bool) {
	for r.err == nil {
		m := r.message
		if m != nil && m.data == nil {
			if m.waitsForRoom() {
				break
			}
			m.data = allocate(m.length)
		}
		var n int
		switch {
		case m == nil:
			n = r.fetch(r.header[r.received:])
			if r.received += n; r.received == headerBytes {
				if r.begin(polling); r.message == nil {
					return true
				}
			}
		case r.received < m.length:
			n = r.fetch(m.data[r.received:])
			r.received += n
		case r.fetch(r.trailer[:]) == 1:
			r.end()
			return true
		}
		if n == 0 {
			break
		}
		moved = true
	}
	return moved
}

func (r *reader) begin(polling *request) {
	var h header
	if r.received = 0; !h.parse(&r.header) {
		r.fail(wire.ErrMalformed)
		return
	}
	if r.readDirectly(polling, &h) {
		return
	}
	m := &entry{header: h, sender: r.sender}
	r.message = m
	if !r.e.inbox.announce(m) {
		r.socket.interrupt() // the goroutine must wait for room, which nothing on the stream will tell of
	}
}

func (r *reader) end() {
	m := r.message
	r.message, r.received = nil, 0
	if r.trailer[0] == complete {
		r.e.inbox.deliver(m)
	} else {
		r.e.inbox.withdraw(m)
	}
}

func (r *reader) fail(err error) {
	r.err = err
	r.socket.interrupt()
}

// fetch copies to b what has arrived, without waiting.
func (r *reader) fetch(b []byte) (n int) {
	if r.ring != nil {
		n, wake := r.ring.read(b)
		if wake {
			r.socket.ringDoorbell()
		}
		return n
	}
	var err error
	switch {
	case len(r.ahead) > 0:
	case len(b) >= len(r.buffer):
		n, err = r.socket.tryRead(b[:min(len(b), readBytes)])
	default:
		n, err = r.socket.tryRead(r.buffer)
		r.ahead = r.buffer[:n]
	}
	if len(r.ahead) > 0 {
		n = copy(b, r.ahead)
		r.ahead = r.ahead[n:]
	}
	if err != nil {
		r.fail(err)
	}
	return n
}

func (r *reader) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.err = io.EOF
	if r.message != nil {
		r.e.inbox.withdraw(r.message)
		r.message = nil
	}
	if r.socket != nil {
		r.socket.close()
	}
	if r.ring != nil {
		r.ring.unmap()
	}
	r.finished.Store(true)
}
