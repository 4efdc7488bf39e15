package schedule

import "math/bits"

// A rail is a rank's part in taking a slice between the hosts. In holds what its
// host contributes, and out takes what arrives. They may be the same.
type rail struct {
	*Plan
	in, out Span
}

// chunks returns the part of s that belongs to the hosts from first up to last.
func (r rail) chunks(s Span, first, last int) Span {
	if r.sliceByBlocks() {
		return s.cut(r.bounds[first], r.bounds[last])
	}
	lo, _ := share(s.Len, r.hosts, first, wordSize)
	hi, _ := share(s.Len, r.hosts, last, wordSize)
	return s.cut(lo, hi)
}

// chunk returns the part of s that belongs to host, counted around the ring.
func (r rail) chunk(s Span, host int) Span {
	host = wrap(host, r.hosts)
	return r.chunks(s, host, host+1)
}

// ring passes each chunk around the hosts a segment at a time: to be reduced on
// the way to its owner, or from there to all. Only neighbours talk.
func (r rail) ring(reduces bool) {
	next, previous, width := r.onRail(r.host+1), r.onRail(r.host-1), r.tuning.Segment
	first, source := r.host, r.out
	if reduces {
		first, source = r.host-1, r.in
	}
	r.send(next, r.chunk(source, first), Range{})
	for hop := 1; hop < r.hosts; hop++ {
		last, in, out := hop == r.hosts-1, r.chunk(r.in, first-hop), r.chunk(r.out, first-hop)
		if last {
			width = max(out.Len, 1)
		}
		for at := 0; at < out.Len; at += width {
			var arrived Range
			if segment := out.cut(at, at+width); reduces {
				arrived = r.recvReduce(previous, segment, in.cut(at, at+width), last, Range{})
			} else {
				arrived = r.recv(previous, segment, Range{})
			}
			if !last {
				r.send(next, out.cut(at, at+width), arrived)
			}
		}
	}
}

// ahead returns the chunks of s of the hosts from lo up to hi places after this
// one. They are in two parts, the second empty unless they pass the last host.
func (r rail) ahead(s Span, lo, hi int) [2]Span {
	first := wrap(r.host+lo, r.hosts)
	last := first + hi - lo
	return [2]Span{r.chunks(s, first, min(last, r.hosts)), r.chunks(s, 0, max(last-r.hosts, 0))}
}

// halving is a reduce-scatter in log2(hosts) exchanges that sends as little as
// the ring does, for any number of hosts. A host holds partial results for some
// hosts from itself on. It passes on the far half, and receives as many for the near half.
func (r rail) halving() {
	var after Range
	for held, in := r.hosts, r.in; held > 1; held, in = ceilDiv(held, 2), r.out {
		first, kept := r.mark(), ceilDiv(held, 2)
		for _, part := range r.ahead(in, kept, held) {
			r.send(r.onRail(r.host+kept), part, after)
		}
		own := r.ahead(in, 0, held-kept)
		for i, part := range r.ahead(r.out, 0, held-kept) {
			r.recvReduce(r.onRail(r.host-kept), part, own[i], kept == 1, after)
		}
		if in != r.out && held%2 == 1 { // the middle chunk is neither sent nor added to
			r.copy(r.chunk(r.out, r.host+kept-1), r.chunk(in, r.host+kept-1), after)
		}
		after = r.sinceOr(first, after)
	}
}

// doubling is the allgather that runs halving backwards, until each host has held chunks.
func (r rail) doubling(held int) (done Range) {
	if held == 1 {
		return Range{}
	}
	kept := ceilDiv(held, 2)
	after := r.doubling(kept)
	first := r.mark()
	for _, part := range r.ahead(r.out, 0, held-kept) {
		r.send(r.onRail(r.host-kept), part, after)
	}
	for _, part := range r.ahead(r.out, kept, held) {
		r.recv(r.onRail(r.host+kept), part, after)
	}
	return r.sinceOr(first, after)
}

// sinceOr returns the steps from mark on, or earlier if there are none.
func (r *Round) sinceOr(mark int32, earlier Range) Range {
	if mark == r.mark() {
		return earlier
	}
	return r.since(mark)
}

// direct sends each chunk straight to its owner, or from its owner to all, in one exchange.
func (r rail) direct(reduces bool) {
	var reduced Range
	for i, own := 1, r.in; i < r.hosts; i, own = i+1, r.out {
		to, from := r.onRail(r.host+i), r.onRail(r.host-i)
		if reduces {
			r.send(to, r.chunk(r.in, r.host+i), Range{})
			reduced = r.recvReduce(from, r.chunk(r.out, r.host), r.chunk(own, r.host), i == r.hosts-1, reduced)
		} else {
			r.send(to, r.chunk(r.out, r.host), Range{})
			r.recv(from, r.chunk(r.out, r.host-i), Range{})
		}
	}
}

// tree passes segments from the root's host to all, or reduces them on the way to it.
func (r rail) tree() {
	root := r.layout.HostOf(r.Root)
	place := wrap(r.host-root, r.hosts)
	parent, children := r.relatives(place)
	// The rails fill a link together, so each takes its part of a segment.
	width := max(r.tuning.Segment/r.Rails&^(wordSize-1), wordSize)
	for at := 0; at < r.in.Len; at += width {
		var ready Range
		held, out := r.in.cut(at, at+width), r.out.cut(at, at+width)
		if r.Kind.FromRoot() && place > 0 {
			held, ready = out, r.recv(r.onRail(root+parent), out, Range{})
		}
		for _, child := range children {
			switch {
			case child == 0:
			case r.Kind.FromRoot():
				r.send(r.onRail(root+child), held, ready)
			default: // the root has one child
				held, ready = out, r.recvReduce(r.onRail(root+child), out, held, place == 0, ready)
			}
		}
		if !r.Kind.FromRoot() && place > 0 {
			r.send(r.onRail(root+parent), held, ready)
		}
	}
}

// relatives returns the neighbours in the tree of the host that is place hosts
// after the root. A missing child is 0. A Chain follows the ring. In a binary
// Tree all distances are powers of two, so trees with different roots use the same connections.
func (r rail) relatives(place int) (parent int, children [2]int) {
	if r.Algorithm == Chain {
		return place - 1, [2]int{(place + 1) % r.hosts}
	}
	if place == 0 {
		return 0, [2]int{1 << (bits.Len(uint(r.hosts-1)) - 1)}
	}
	bit := place & -place
	if parent = place ^ bit | bit<<1; parent >= r.hosts {
		parent = place ^ bit
	}
	if bit > 1 {
		children[0] = place - bit/2
	}
	for bit /= 2; bit > 0 && children[1] == 0; bit /= 2 {
		if place+bit < r.hosts {
			children[1] = place + bit
		}
	}
	return parent, children
}
