// Package transport is what the executor needs of a connection between two
// ranks. Packages shm and tcp provide it. Another transport has only to pass the
// tests here, and no algorithm would know of it.
package transport

import (
	"time"

	"golang.org/x/sys/unix"
)

// A Conn is a stream of bytes in each direction. No method waits, so one
// goroutine can send, receive and reduce together. It is not safe for concurrent use.
type Conn interface {
	// Write takes what fits of bufs, in order, and returns how many bytes that is.
	// There are 1 to MaxBuffers of them, and none is empty.
	Write(bufs [][]byte) (int, error)
	// Read fills bufs, which are as for Write, with what has arrived.
	Read(bufs [][]byte) (int, error)
	// Watch makes p's next Sleep end when Write, or else Read, can progress.
	Watch(p *Poller, writing bool)
	// Stalled reports whether the network has failed to reach the other end for longer than limit.
	Stalled(limit time.Duration) bool
	// Close ends the connection. What has been written is still delivered.
	Close()
}

// MaxBuffers is the most buffers of one Write or Read.
const MaxBuffers = 16

// An Event is something to wait for that has no descriptor of its own.
type Event interface {
	// Sleep waits for the event alone, but not much longer than limit.
	Sleep(limit time.Duration)
	// Arm reports whether the event has happened. If not, fd becomes readable when it does, unless fd is negative.
	Arm() (fd int, happened bool)
	// Disarm follows every Arm.
	Disarm()
}

// A Poller sleeps until any of several things happens. The zero value is ready to use.
type Poller struct {
	fds    []unix.PollFd
	events []Event
}

// WatchFD makes the next Sleep end when fd is writable, or else readable.
func (p *Poller) WatchFD(fd int, writing bool) {
	watched := unix.PollFd{Fd: int32(fd), Events: unix.POLLIN}
	if writing {
		watched.Events = unix.POLLOUT
	}
	if p.fds == nil { // room for most waits, whichever comes first
		p.fds = make([]unix.PollFd, 0, 16)
	}
	p.fds = append(p.fds, watched)
}

// WatchEvent makes the next Sleep end when e happens.
func (p *Poller) WatchEvent(e Event) { p.events = append(p.events, e) }

// Sleep waits for something that is watched, but not much longer than limit, and
// then watches nothing. It may return early.
func (p *Poller) Sleep(limit time.Duration) {
	if len(p.events) == 1 && len(p.fds) == 0 {
		p.events[0].Sleep(limit)
	} else {
		for _, e := range p.events {
			fd, happened := e.Arm()
			if p.WatchFD(fd, false); happened {
				limit = 0
			}
		}
		poll(p.fds, limit)
		for _, e := range p.events {
			e.Disarm()
		}
	}
	p.fds, p.events = p.fds[:0], p.events[:0]
}
