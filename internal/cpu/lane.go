package cpu

import "github.com/clusterenv/sdk/internal/control/wire"

// A lane is this rank's part in a round: it and its like on the other hosts
// each hold src and want some of dst, which may be the same memory.
type lane struct {
	*Engine
	dst, src []byte
}

// carry moves a lane's data between the hosts. Each block has width bytes.
func (e *Engine) carry(a *Args, dst, src []byte, width int) error {
	hosts := len(e.hosts)
	e.bounds = e.bounds[:0]
	for host, ranks := range e.hosts {
		start := int(e.position[ranks[0]]) * width
		if width == len(dst) { // one block, which is divided evenly
			start, _ = share(width, hosts, host)
		}
		e.bounds = append(e.bounds, start)
	}
	e.bounds = append(e.bounds, len(dst))

	l := lane{e, dst, src}
	if a.Kind.Rooted() {
		return l.chain(a.Kind, int(e.hostOf[a.Root]))
	}
	reduce, gather := a.Kind.Reduces(), a.Kind != wire.ReduceScatter
	if hosts > 3 && len(dst) < hosts*e.tuning.RingChunk {
		return l.hypercube(reduce, gather)
	}
	return l.ring(reduce, gather)
}

// chunks returns the part of buf that belongs to the hosts from first up to last.
func (l lane) chunks(buf []byte, first, last int) []byte { return buf[l.bounds[first]:l.bounds[last]] }

// chunk returns the part of buf that belongs to host, counted around the ring.
func (l lane) chunk(buf []byte, host int) []byte {
	host = l.wrap(host)
	return l.chunks(buf, host, host+1)
}

func (l lane) wrap(host int) int { return (host + len(l.hosts)) % len(l.hosts) }

func (l lane) relay(toHost, fromHost int, legs []leg) error {
	return l.relayBetween(l.hosts[l.wrap(toHost)][l.group.Self], l.hosts[l.wrap(fromHost)][l.group.Self], legs)
}

// ring passes each chunk around the hosts: to be reduced on the way to its
// owner, and from there to be gathered by all. It is one pipelined relay.
func (l lane) ring(reduce, gather bool) error {
	hosts, legs := len(l.hosts), l.legs
	if reduce {
		legs = append(legs, leg{buf: l.chunk(l.src, l.host-1), out: true})
		for back := 2; back <= hosts; back++ {
			legs = append(legs, leg{
				buf: l.chunk(l.dst, l.host-back), own: l.chunk(l.src, l.host-back), divisor: l.divisorIf(back == hosts),
				in: true, out: gather || back < hosts,
			})
		}
	} else {
		legs = append(legs, leg{buf: l.chunk(l.dst, l.host), out: true})
	}
	for back := 1; gather && back < hosts; back++ {
		legs = append(legs, leg{buf: l.chunk(l.dst, l.host-back), in: true, out: back < hosts-1})
	}
	return l.relay(l.host+1, l.host-1, legs)
}

// hypercube does the ring's work in logarithmically many steps: it reduces by
// recursive halving, and gathers by recursive doubling.
func (l lane) hypercube(reduce, gather bool) error {
	c := cubeOf(len(l.hosts))
	corner, shared := c.corner(l.host)
	// What a host that is stood in for gives at the start, and gets at the end.
	odd := l.host | 1
	gives, gets := l.src, l.dst
	if shared && !reduce {
		gives = l.chunk(l.dst, odd)
	}
	if shared && !gather {
		gets = l.chunk(l.dst, odd)
	}
	if l.host != c.host(corner) {
		return l.relay(l.host-1, l.host-1, append(l.legs, leg{buf: gives, out: true}, leg{buf: gets, in: true}))
	}

	var err error
	swap := func(host int, out []byte, in leg) {
		if in.in = in.buf != nil; err == nil {
			err = l.relay(host, host, append(l.legs, leg{buf: out, out: out != nil}, in))
		}
	}
	// span returns the chunks of the corners that differ from corner only below bit.
	span := func(buf []byte, corner, bit int) []byte {
		first := corner &^ (bit - 1)
		return l.chunks(buf, c.host(first), c.host(first+bit))
	}
	src := l.src
	if shared && reduce {
		swap(odd, nil, leg{buf: l.dst, own: src, divisor: 1})
		src = l.dst
	} else if shared {
		swap(odd, nil, leg{buf: gives})
	}
	for bit := c.corners / 2; reduce && bit > 0; bit /= 2 {
		kept := leg{buf: span(l.dst, corner, bit), own: span(src, corner, bit), divisor: l.divisorIf(bit == 1)}
		swap(c.host(corner^bit), span(src, corner^bit, bit), kept)
		src = l.dst
	}
	for bit := 1; gather && bit < c.corners; bit *= 2 {
		swap(c.host(corner^bit), span(l.dst, corner, bit), leg{buf: span(l.dst, corner^bit, bit)})
	}
	if shared {
		swap(odd, gets, leg{})
	}
	return err
}

// chain runs a rooted collective along the ring, starting or ending at the root's host.
func (l lane) chain(kind wire.CallKind, root int) error {
	hosts, legs := len(l.hosts), l.legs
	past := l.wrap(l.host - root) // how far along the ring this host is
	switch kind {
	case wire.Broadcast:
		buf := l.dst
		if past == 0 {
			buf = l.src
		}
		legs = append(legs, leg{buf: buf, in: past > 0, out: past < hosts-1})
	case wire.Reduce:
		if past == 1 {
			legs = append(legs, leg{buf: l.src, out: true})
		} else {
			legs = append(legs, leg{buf: l.dst, own: l.src, divisor: l.divisorIf(past == 0), in: true, out: past > 0})
		}
	case wire.Scatter: // the farthest host's chunk first
		for i := hosts - 1; i >= max(past, 1); i-- {
			legs = append(legs, leg{buf: l.chunk(l.dst, root+i), in: past > 0, out: i > past})
		}
	default: // Gather: this host's chunk, then those from behind it
		nearest := past
		if past == 0 {
			nearest = hosts - 1
		}
		for i := nearest; i > 0; i-- {
			legs = append(legs, leg{buf: l.chunk(l.dst, root+i), in: i != past, out: past > 0})
		}
	}
	return l.relay(l.host+1, l.host-1, legs)
}
