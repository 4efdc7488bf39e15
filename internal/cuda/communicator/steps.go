package communicator

import (
	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/cuda/driver"
)

// run takes the steps of the call. Within a domain they are those of a ring, a
// reduce-scatter and then an allgather, except that a member reads each chunk straight from
// its source. That moves the same bytes in one step for each half, and rounds 16-bit floats once.
func (p *pass) run() {
	switch p.call.Kind {
	case wire.AllReduce:
		p.allReduce(true, true)
	case wire.Reduce:
		p.allReduce(p.domain == p.rootDomain, p.isRoot())
	case wire.AllGather:
		p.allGather(true, true)
	case wire.Gather:
		p.allGather(p.domain == p.rootDomain, p.isRoot())
	case wire.ReduceScatter:
		p.reduceScatter()
	case wire.Scatter:
		p.scatter()
	case wire.Broadcast:
		p.broadcast()
	case wire.AllToAll:
		p.allToAll()
	}
}

// allReduce leaves the result's shares in this domain if here is true, and all of them on
// this rank if mine is.
func (p *pass) allReduce(here, mine bool) {
	p.meet()
	for rail := range p.owned {
		start, size := p.share(p.size, rail)
		if p.alone() {
			p.reduce(p.dst.Add(start), start, size)
		}
		p.across(rail, size, 1, 1,
			func(out driver.Ptr, at, n int) { p.reduce(out, start+at, n) },
			func(in driver.Ptr, at, n int) {
				if here {
					p.finish(p.dst.Add(start+at), in, n)
				}
			})
	}
	p.meet()
	if mine {
		p.collectShares()
	}
}

// collectShares completes dst from the members that own its other shares.
func (p *pass) collectShares() {
	for rail := range p.others {
		start, size := p.share(p.size, rail)
		p.copy(p.dst.Add(start), p.dsts[p.owner(rail)].Add(start), size)
	}
}

// In the calls that have a chunk for each rank, rail i serves every domain's member i.
// Where a domain has none, its place on the rail is padding.

func (p *pass) reduceScatter() {
	p.meet()
	if p.alone() {
		p.reduce(p.dst, p.c.rank*p.size, p.size)
	}
	for rail := range p.owned {
		p.across(rail, p.size, 1, len(p.domains),
			func(out driver.Ptr, at, n int) {
				for domain, rank := range p.at(rail) {
					p.reduce(out.Add(domain*n*p.growth()), rank*p.size+at, n)
				}
			},
			func(in driver.Ptr, at, n int) {
				if rail == p.index {
					p.finish(p.dst.Add(at), in, n)
				}
			})
	}
}

func (p *pass) scatter() {
	p.meet()
	here := p.domain == p.rootDomain
	if here {
		p.copy(p.dst, p.srcs[p.rootIndex].Add(p.c.rank*p.size), p.size)
	}
	for rail := range p.owned {
		p.across(rail, p.size, 1, len(p.domains),
			func(out driver.Ptr, at, n int) {
				for domain, rank := range p.at(rail) {
					if here && domain != p.domain {
						p.copy(out.Add(domain*n), p.srcs[p.rootIndex].Add(rank*p.size+at), n)
					}
				}
			},
			func(in driver.Ptr, at, n int) {
				if !here && rail == p.index {
					p.copy(p.dst.Add(at), in, n)
				}
			})
	}
}

// allGather has the arguments of allReduce.
func (p *pass) allGather(here, mine bool) {
	p.copy(p.dst.Add(p.c.rank*p.size), p.src, p.size)
	for rail := range p.owned {
		p.across(rail, p.size, len(p.domains), 1,
			func(out driver.Ptr, at, n int) {
				if rail == p.index {
					p.copy(out, p.src.Add(at), n)
				}
			},
			func(in driver.Ptr, at, n int) {
				for domain, rank := range p.at(rail) {
					if here && domain != p.domain {
						p.copy(p.dst.Add(rank*p.size+at), in.Add(domain*n), n)
					}
				}
			})
	}
	p.meet()
	for rail := range p.others {
		for _, rank := range p.at(rail) {
			if mine {
				p.copy(p.dst.Add(rank*p.size), p.dsts[p.owner(rail)].Add(rank*p.size), p.size)
			}
		}
	}
}

// broadcast sends the buffer along the root's rail. Within a domain each member then takes
// a share from the rail's owner and the rest from the others, so that one GPU need not
// serve them all.
func (p *pass) broadcast() {
	rail := p.rootIndex
	owner := p.owner(rail)
	if owner == p.index {
		p.across(rail, p.size, 1, 1,
			func(out driver.Ptr, at, n int) {
				if p.isRoot() {
					p.copy(out, p.dst.Add(at), n)
				}
			},
			func(in driver.Ptr, at, n int) {
				if !p.isRoot() {
					p.copy(p.dst.Add(at), in, n)
				}
			})
	}
	p.meet()
	for rail := range p.owned {
		start, size := p.share(p.size, rail)
		p.copy(p.dst.Add(start), p.dsts[owner].Add(start), size)
	}
	p.meet()
	if owner != p.index {
		p.collectShares()
	}
}

func (p *pass) allToAll() {
	p.meet()
	members := p.members()
	for step := range members {
		member := (p.index + step) % len(members)
		p.copy(p.dst.Add(members[member]*p.stride), p.srcs[member].Add(p.c.rank*p.size), p.size)
	}
	// What goes to a domain has a block for the sender of each index.
	blocks := len(p.domains) * p.rails
	for rail := range p.owned {
		p.across(rail, p.size, blocks, blocks,
			func(out driver.Ptr, at, n int) {
				for domain, rank := range p.at(rail) {
					for sender := 0; sender < len(members) && domain != p.domain; sender++ {
						p.copy(out.Add((domain*p.rails+sender)*n), p.srcs[sender].Add(rank*p.size+at), n)
					}
				}
			},
			func(in driver.Ptr, at, n int) {
				for sender := 0; sender < p.rails && rail == p.index; sender++ {
					for domain, rank := range p.at(sender) {
						if domain != p.domain {
							p.copy(p.dst.Add(rank*p.stride+at), in.Add((domain*p.rails+sender)*n), n)
						}
					}
				}
			})
	}
}
