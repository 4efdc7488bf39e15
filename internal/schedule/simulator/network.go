package simulator

import "github.com/clusterenv/sdk/internal/schedule"

type streamKey struct {
	from, to  int
	temporary bool
}

// A stream is one direction of a connection.
type stream struct {
	sender, receiver *rank
	local            bool // it is within a host
	transmitting     bool
	unsent           int
	arrived          int
	unread           int    // unsent, under way or arrived
	words            []word // in a proof, those bytes
}

// room returns how many bytes can be written to s now, or else read.
func (s *stream) room(writing bool, buffer int) int {
	if writing {
		return buffer - s.unread
	}
	return s.arrived
}

func (c *cluster) stream(from, to int, link schedule.Link) *stream {
	local, sender := c.layout.HostOf(from) == c.layout.HostOf(to), c.ranks[from]
	if c.oneHost && c.layout.HostOf(to) > 0 { // turn the cluster until the receiver is on the first host
		size, shift := c.layout.Size(), int(c.layout.Members(c.layout.HostOf(to))[0])
		from, to = (from-shift+size)%size, to-shift
	}
	key := streamKey{from, to, link != schedule.Kept}
	if c.streams[key] == nil {
		c.streams[key] = &stream{receiver: c.ranks[to], local: local}
	}
	if sender != nil {
		c.streams[key].sender = sender
	}
	return c.streams[key]
}

// transmit puts the next packet of s on its sender's link. A stream has one
// packet queued there at a time, so streams take turns, as TCP's do in Linux.
func (c *cluster) transmit(s *stream) {
	if s.local {
		s.arrived, s.unsent = s.arrived+s.unsent, 0
		s.receiver.wake()
	}
	if s.transmitting || s.unsent == 0 {
		return
	}
	n, from, to := min(s.unsent, c.Packet), s.sender.host, s.receiver.host
	duration := float64(n) / c.Bandwidth
	s.transmitting, s.unsent, c.Sent = true, s.unsent-n, c.Sent+n
	from.egressEnd = max(from.egressEnd, c.now) + duration
	c.at(from.egressEnd, func() {
		// The first bytes have been crossing the receiver's link meanwhile, if that was free.
		to.ingressEnd = max(to.ingressEnd+duration, c.now)
		c.at(to.ingressEnd+c.Latency, func() {
			s.arrived += n
			s.receiver.wake()
		})
		s.transmitting = false
		c.transmit(s)
	})
}
