package cpu

import (
	"math/bits"

	"github.com/clusterenv/sdk/internal/cpu/reduce"
)

// frameHeader is the room for a signature that keeps the data after it aligned.
const frameHeader = 32

// A cube arranges the hosts at the corners of a hypercube, for the logarithmic
// algorithms. Where their number is not a power of two, the first corners hold
// two neighbours each: an even host that takes part, and an odd one that it stands in for.
type cube struct{ corners, doubled int }

func cubeOf(hosts int) cube {
	corners := 1 << (bits.Len(uint(hosts)) - 1)
	return cube{corners, hosts - corners}
}

// host returns the first host at corner. Past the last corner that is the number of hosts.
func (c cube) host(corner int) int { return corner + min(corner, c.doubled) }

// corner returns host's corner, and whether host shares it.
func (c cube) corner(host int) (corner int, shared bool) {
	if host < 2*c.doubled {
		return host / 2, true
	}
	return host - c.doubled, false
}

// frame returns the outgoing (0) or incoming (1) frame, with room for n bytes of data.
func (e *Engine) frame(which, n int) []byte {
	if frameHeader+n > len(e.frames[which]) {
		e.frames[which] = make([]byte, frameHeader+n)
	}
	return e.frames[which][:frameHeader+n]
}

// contribution returns where this rank writes its n bytes for agree.
func (e *Engine) contribution(n int) []byte {
	if e.group.Size == 1 {
		return e.frame(0, n)[frameHeader:]
	}
	return e.group.Out().Data(n)
}

// agree compares the call's signature on all ranks, and returns the reduction
// of their contributions of n bytes. It is valid until the next step.
func (e *Engine) agree(n int) ([]byte, error) {
	g := e.group
	if g.Size == 1 {
		return e.agreeAmongHosts(n)
	}
	if err := e.step(); err != nil {
		return nil, err
	}
	if g.Self == 0 {
		for member := range e.operands {
			e.operands[member] = g.In(member).Data(n)
		}
		e.reduceOperands(e.frame(0, n)[frameHeader:], 1, false)
		result, err := e.agreeAmongHosts(n)
		if err != nil {
			return nil, err
		}
		reduce.Copy(g.Out().Data(n), result)
	}
	if err := e.step(); err != nil {
		return nil, err
	}
	return g.In(0).Data(n), nil
}

// agreeAmongHosts reduces the outgoing frames of the hosts' first ranks, by recursive doubling.
func (e *Engine) agreeAmongHosts(n int) ([]byte, error) {
	own, theirs := e.frame(0, n), e.frame(1, n)
	e.call.Put(own)
	swap := func(host int, send, receive bool) error {
		rank := e.hosts[host][0]
		return e.relayBetween(rank, rank, append(e.legs, leg{buf: own, out: send}, leg{buf: theirs, in: receive, begins: &e.call}))
	}
	fold := func(host, divisor int) {
		operands := [][]byte{own[frameHeader:], theirs[frameHeader:]}
		if host < e.host { // the same order on both, for the same bits
			operands[0], operands[1] = operands[1], operands[0]
		}
		e.reducer.Reduce(own[frameHeader:], operands, divisor)
	}

	c := cubeOf(len(e.hosts))
	corner, shared := c.corner(e.host)
	if e.host != c.host(corner) {
		return theirs[frameHeader:], swap(e.host-1, true, true)
	}
	if shared {
		if err := swap(e.host+1, false, true); err != nil {
			return nil, err
		}
		fold(e.host+1, 1)
	}
	for bit := 1; bit < c.corners; bit *= 2 {
		partner := c.host(corner ^ bit)
		if err := swap(partner, true, true); err != nil {
			return nil, err
		}
		fold(partner, e.divisorIf(2*bit == c.corners))
	}
	if shared {
		return own[frameHeader:], swap(e.host+1, true, false)
	}
	return own[frameHeader:], nil
}

// divisorIf returns the divisor for a reduction, which applies only to the last.
func (e *Engine) divisorIf(last bool) int {
	if last {
		return e.divisor
	}
	return 1
}
