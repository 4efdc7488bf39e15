package communicator

import (
	"context"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/internal/cuda/driver"
	"github.com/clusterenv/sdk/internal/cuda/ptx"
)

// A pass is the ring's work on one set of buffers: the caller's, or a piece of
// them in the window. Its steps do nothing once one has failed.
//
// Within an island the steps are those of a ring, a reduce-scatter and then an
// allgather, except that a member reads each chunk straight from its source. That
// moves the same bytes in one step for each half, and rounds 16-bit floats once.
type pass struct {
	*ring
	ctx  context.Context
	call *Call
	err  error

	dst, src   driver.Ptr
	size       int          // of the whole buffer, or of a chunk if it has one for each rank
	stride     int          // between the chunks of AllToAll's dst; all others are adjacent
	dsts, srcs []driver.Ptr // each member's, if the call lends them
}

func (p *pass) run() {
	switch p.call.Kind {
	case AllReduce:
		p.allReduce()
	case ReduceScatter:
		p.reduceScatter()
	case AllGather:
		p.allGather()
	case Broadcast:
		p.broadcast()
	case AllToAll:
		p.allToAll()
	}
}

// runStaged puts the window in the place of whatever the call lends.
func (p *pass) runStaged() {
	call, window, chunk := p.call, p.window.Ptr, p.size
	lendsDst, lendsSrc := lends(call.Kind)
	chunks := max(call.Dst.Size, call.Src.Size) / chunk
	piece := pieceSize(p.c.cfg.Window, chunks)
	isRoot := p.c.rank == call.Root
	p.dsts, p.srcs = p.windows, p.windows

	for at := 0; at < chunk && p.err == nil; at += piece {
		p.dst, p.src, p.size = call.Dst.Ptr.Add(at), call.Src.Ptr.Add(at), min(piece, chunk-at)
		if lendsSrc || call.Kind == Broadcast && isRoot {
			for i := range chunks {
				p.copy(window.Add(i*p.size), p.src.Add(i*chunk), p.size)
			}
			p.src = window
		}
		if lendsDst {
			p.dst = window
		}
		p.run()
		if lendsDst && (call.Kind != Broadcast || !isRoot) {
			for i := range chunks {
				p.copy(call.Dst.Ptr.Add(i*chunk+at), window.Add(i*p.size), p.size)
			}
		}
		p.sync()
	}
}

func (p *pass) allReduce() {
	p.meet()
	for rail := range p.carried {
		start, size := p.share(p.size, rail)
		if p.alone() {
			p.reduce(p.dst.Add(start), start, size)
			continue
		}
		p.relay(rail, size, p.growth(),
			func(out driver.Ptr, at, n int) { p.reduce(out, start+at, n) },
			func(t *collective.Comm, in, out []byte, n int) error {
				return p.reduceAcross(t, in[:n*p.growth()], out[:n*p.growth()])
			},
			func(in driver.Ptr, at, n int) { p.upload(p.dst.Add(start+at), in, n) })
	}
	p.meet()
	p.collectShares()
}

// collectShares completes dst from the members that carry its other shares.
func (p *pass) collectShares() {
	for rail := range p.others {
		start, size := p.share(p.size, rail)
		p.copy(p.dst.Add(start), p.dsts[p.carrier(rail)].Add(start), size)
	}
}

// In the calls that have a chunk for each rank, rail i serves every island's
// member i. Where an island has none, its place on the rail is padding.

func (p *pass) reduceScatter() {
	p.meet()
	if p.alone() {
		p.reduce(p.dst, p.c.rank*p.size, p.size)
		return
	}
	islands := len(p.islands)
	for rail := range p.carried {
		p.relay(rail, p.size, islands*p.growth(),
			func(out driver.Ptr, at, n int) {
				for island, rank := range p.at(rail) {
					p.reduce(out.Add(island*n*p.growth()), rank*p.size+at, n)
				}
			},
			func(t *collective.Comm, in, out []byte, n int) error {
				return p.reduceAcross(t, in[:n*p.growth()], out[:islands*n*p.growth()])
			},
			func(in driver.Ptr, at, n int) {
				if rail == p.index {
					p.upload(p.dst.Add(at), in, n)
				}
			})
	}
}

func (p *pass) allGather() {
	p.copy(p.dst.Add(p.c.rank*p.size), p.src, p.size)
	islands := len(p.islands)
	for rail := range p.carried {
		p.relay(rail, p.size, islands,
			func(out driver.Ptr, at, n int) {
				if rail == p.index {
					p.copy(out, p.src.Add(at), n)
				}
			},
			func(t *collective.Comm, in, out []byte, n int) error {
				return collective.AllGather(p.ctx, t, in[:islands*n], out[:n])
			},
			func(in driver.Ptr, at, n int) {
				for island, rank := range p.at(rail) {
					if island != p.island {
						p.upload(p.dst.Add(rank*p.size+at), in.Add(island*n), n)
					}
				}
			})
	}
	p.meet()
	for rail := range p.others {
		for _, rank := range p.at(rail) {
			p.copy(p.dst.Add(rank*p.size), p.dsts[p.carrier(rail)].Add(rank*p.size), p.size)
		}
	}
}

// broadcast sends the buffer along the root's rail. Within an island each member
// then takes a share from the carrier and the rest from the others, so that one
// GPU need not serve them all.
func (p *pass) broadcast() {
	rootIsland, rail := p.locate(p.call.Root)
	carrier, isRoot := p.carrier(rail), p.c.rank == p.call.Root
	if carrier == p.index {
		p.relay(rail, p.size, 1,
			func(out driver.Ptr, at, n int) {
				if isRoot {
					p.copy(out, p.dst.Add(at), n)
				}
			},
			func(t *collective.Comm, in, out []byte, n int) error {
				if isRoot {
					in = out
				}
				return collective.Broadcast(p.ctx, t, in[:n], rootIsland)
			},
			func(in driver.Ptr, at, n int) {
				if !isRoot {
					p.upload(p.dst.Add(at), in, n)
				}
			})
	}
	p.meet()
	for rail := range p.carried {
		start, size := p.share(p.size, rail)
		p.copy(p.dst.Add(start), p.dsts[carrier].Add(start), size)
	}
	p.meet()
	if carrier != p.index {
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
	// What goes to an island has a block for the sender of each index.
	blocks := len(p.islands) * p.rails
	for rail := range p.carried {
		p.relay(rail, p.size, blocks,
			func(out driver.Ptr, at, n int) {
				for island, rank := range p.at(rail) {
					for sender := 0; sender < len(members) && island != p.island; sender++ {
						p.copy(out.Add((island*p.rails+sender)*n), p.srcs[sender].Add(rank*p.size+at), n)
					}
				}
			},
			func(t *collective.Comm, in, out []byte, n int) error {
				return collective.AllToAll(p.ctx, t, in[:blocks*n], out[:blocks*n])
			},
			func(in driver.Ptr, at, n int) {
				for sender := 0; sender < p.rails && rail == p.index; sender++ {
					for island, rank := range p.at(sender) {
						if island != p.island {
							p.upload(p.dst.Add(rank*p.stride+at), in.Add((island*p.rails+sender)*n), n)
						}
					}
				}
			})
	}
}

// sync returns when the work so far is done on every member's stream.
func (p *pass) sync() {
	if p.err == nil {
		p.err = p.c.stage.drain(p.ctx, p.c.Stream)
	}
	if p.err == nil {
		p.err = p.local.barrier(p.ctx)
	}
}

// meet is sync, for steps that the stream alone orders if there is one member.
func (p *pass) meet() {
	if len(p.members()) > 1 {
		p.sync()
	}
}

func (p *pass) copy(dst, src driver.Ptr, n int) {
	if p.err == nil && n > 0 && dst != src {
		p.err = p.c.gpu.Copy(p.c.Stream, dst, src, n)
	}
}

// reduce combines n bytes, from an offset on, of every member's src.
func (p *pass) reduce(dst driver.Ptr, at, n int) {
	for member, src := range p.srcs {
		p.operands[member] = src.Add(at)
	}
	switch {
	case p.err != nil:
	case p.partial():
		p.err = p.kernels.PartialSum(dst, p.operands, n, p.call.Type, p.c.size)
	default:
		p.err = p.kernels.Reduce([]driver.Ptr{dst}, p.operands, n, p.call.Type, p.call.Op)
	}
}

// upload brings a result from pinned memory, and completes an average on the way.
func (p *pass) upload(dst, src driver.Ptr, n int) {
	switch {
	case p.err != nil:
	case p.partial():
		p.err = p.uploads.Mean(dst, src, n, p.call.Type, p.c.size)
	default:
		p.err = p.c.gpu.Copy(p.c.stage.upload, dst, src, n)
	}
}

// partial reports whether the call travels between hosts as partial sums.
func (p *pass) partial() bool { return p.call.reduces() && p.call.Op == collective.Avg && !p.alone() }

// growth returns how many bytes travel between hosts for each byte of a reduction.
func (p *pass) growth() int {
	if size, _ := ptx.Partial(p.call.Type); p.partial() {
		return size / p.call.Type.Size()
	}
	return 1
}

func (p *pass) reduceAcross(rail *collective.Comm, in, out []byte) error {
	t, op := p.call.Type, p.call.Op
	if p.partial() {
		_, t = ptx.Partial(t)
		op = collective.Sum
	}
	return hostReducers[t](p.ctx, rail, p.call.Kind, in, out, op)
}

// relay takes size bytes along a rail, if there are other islands. A slot holds
// the given number of blocks, each the length of a piece.
func (p *pass) relay(rail, size, blocks int,
	download func(out driver.Ptr, at, n int),
	exchange func(rail *collective.Comm, in, out []byte, n int) error,
	upload func(in driver.Ptr, at, n int),
) {
	if p.err != nil || p.alone() {
		return
	}
	t := p.teams[rail]
	p.err = p.c.stage.run(p.ctx, relay{
		size: size, piece: pieceSize(p.c.cfg.Segment, blocks),
		download: func(out driver.Ptr, at, n int) error { download(out, at, n); return p.err },
		exchange: func(in, out []byte, _, n int) error { return t.blame(exchange(t.Comm, in, out, n)) },
		upload:   func(in driver.Ptr, at, n int) error { upload(in, at, n); return p.err },
	})
}
