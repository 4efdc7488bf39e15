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

// levels returns how many exchanges halving takes among hosts.
func levels(hosts int) (count int) {
	for ; hosts > 1; hosts = ceilDiv(hosts, maxRadix) {
		count++
	}
	return count
}

// halving is one exchange of recursive halving, for any number of hosts and with
// maxRadix parts in place of two. That is a reduce-scatter which sends as little as
// the ring does. A host holds partial results for some hosts from itself on. It
// passes on all parts but the nearest, and receives as many for that one.
//
// Run backwards, with nothing reduced, it is recursive doubling: an allgather.
func (r rail) halving(level int, backwards, sending bool) {
	held := r.hosts
	for range level {
		held, r.in = ceilDiv(held, maxRadix), r.out
	}
	kept := ceilDiv(held, maxRadix)
	var reduced Range
	for turn, turns := 0, ceilDiv(held, kept)-1; turn < turns; turn++ {
		// Each rail begins with another partner, so that no host gets all rails' data at once.
		// The first rail, the only one whose in and out can differ, begins with a whole part.
		distance := (1 + (turn+r.member)%turns) * kept
		count := min(kept, held-distance)
		before, after := r.onRail(r.host-distance), r.onRail(r.host+distance)
		near, far := r.ahead(r.out, 0, count), r.ahead(r.out, distance, distance+count)
		for i := range near {
			switch {
			case backwards && sending:
				r.sendAhead(before, near[i])
			case backwards:
				r.recv(after, far[i], Range{})
			case sending:
				r.sendAhead(after, r.ahead(r.in, distance, distance+count)[i])
			case turn == 0:
				reduced = r.recvReduce(before, near[i], r.ahead(r.in, 0, count)[i], turns == 1 && kept == 1, reduced)
			default: // in a fixed order, for the same bits in every run
				reduced = r.recvReduce(before, near[i], near[i], turn == turns-1 && kept == 1, reduced)
			}
		}
	}
}

// tree passes segments from the root's host to all, or reduces them on the way to it.
func (r rail) tree() {
	root := r.layout.HostOf(r.Root)
	place := wrap(r.host-root, r.hosts)
	parent, children := r.relatives(place)
	// Rails that fill a link together take half segments. Less costs more in packets than it saves in waiting (BenchmarkWire).
	width := r.tuning.Segment / min(r.Rails, 2) &^ (wordSize - 1)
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
