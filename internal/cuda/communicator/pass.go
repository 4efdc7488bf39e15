package communicator

import (
	"context"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/cuda/driver"
	"github.com/clusterenv/sdk/internal/cuda/ptx"
)

// A pass is a collective done step by step, on the caller's buffers or on a piece of them
// in the window. It is how the ring spans several domains. Its steps do nothing once one
// has failed.
type pass struct {
	*ring
	ctx  context.Context
	call *Call
	err  error

	dst, src   driver.Ptr
	size       int          // of a chunk
	stride     int          // between the chunks of AllToAll's dst; all others are adjacent
	dsts, srcs []driver.Ptr // each member's

	rootDomain, rootIndex int
}

// runPass runs a collective. Unless it is staged, the ring's dsts and srcs must be set.
func (r *ring) runPass(ctx context.Context, call *Call, staged bool) error {
	p := &pass{ring: r, ctx: ctx, call: call, dst: call.Dst.Ptr, src: call.Src.Ptr, size: call.chunk, stride: call.chunk, dsts: r.dsts, srcs: r.srcs}
	p.rootDomain, p.rootIndex = r.locate(call.Root)
	if staged {
		p.runStaged()
	} else {
		p.run()
		p.sync()
	}
	return p.err
}

// runStaged puts the window in the place of whatever the other members read.
func (p *pass) runStaged() {
	call, window, chunk := p.call, p.data[p.index], p.size
	stagesSrc := call.Kind != wire.AllGather && call.Kind != wire.Gather && (call.Kind != wire.Broadcast || p.isRoot())
	stagesDst := call.Kind != wire.ReduceScatter && call.Kind != wire.Scatter && call.Kind != wire.AllToAll
	piece := pieceSize(2*p.half, call.mostChunks(p.c.size))
	p.dsts, p.srcs = p.data, p.data

	for at := 0; at < chunk && p.err == nil; at += piece {
		p.dst, p.src, p.size = call.Dst.Ptr.Add(at), call.Src.Ptr.Add(at), min(piece, chunk-at)
		if stagesSrc {
			for i := range call.srcChunks() {
				p.copy(window.Add(i*p.size), p.src.Add(i*chunk), p.size)
			}
			p.src = window
		}
		if stagesDst {
			p.dst = window
		}
		p.run()
		if stagesDst && (call.Kind != wire.Broadcast || !p.isRoot()) {
			for i := range call.dstChunks() {
				p.copy(call.Dst.Ptr.Add(i*chunk+at), window.Add(i*p.size), p.size)
			}
		}
		p.sync()
	}
}

func (p *pass) isRoot() bool { return p.c.rank == p.call.Root }

func (p *pass) sync() {
	if p.err == nil {
		p.err = p.ring.sync(p.ctx, p.call)
	}
}

// meet is sync, for steps that the stream alone orders if there is one member.
func (p *pass) meet() {
	if len(p.windows) > 1 {
		p.sync()
	}
}

func (p *pass) copy(dst, src driver.Ptr, n int) {
	if p.err == nil {
		p.err = p.ring.copy(dst, src, n)
	}
}

// reduce combines n bytes, from an offset on, of every member's src.
func (p *pass) reduce(dst driver.Ptr, at, n int) {
	p.operands = offset(p.operands, p.srcs, at)
	switch {
	case p.err != nil:
	case p.partial():
		p.err = p.kernels.PartialSum(dst, p.operands, n, p.call.Type, p.c.size)
	default:
		p.err = p.kernels.Reduce([]driver.Ptr{dst}, p.operands, n, p.call.Type, p.call.Op)
	}
}

// finish brings n bytes of a reduction from pinned memory, and completes an average on the way.
func (p *pass) finish(dst, src driver.Ptr, n int) {
	if !p.partial() {
		p.copy(dst, src, n)
	} else if p.err == nil {
		p.err = p.kernels.Mean(dst, src, n, p.call.Type, p.c.size)
	}
}

// partial reports whether the call travels between domains as partial sums.
func (p *pass) partial() bool { return p.call.averages() && !p.alone() }

// growth returns how many bytes travel between domains for each byte of a buffer.
func (p *pass) growth() int {
	if size, _ := ptx.Partial(p.call.Type); p.partial() {
		return size / p.call.Type.Size()
	}
	return 1
}

// across takes size bytes along a rail, if there are other domains, with the host's call of
// the same kind. For each piece, download fills outBlocks of its length, and upload finds
// inBlocks.
func (p *pass) across(rail, size, inBlocks, outBlocks int, download, upload func(slot driver.Ptr, at, n int)) {
	if p.err != nil || p.alone() {
		return
	}
	comm, growth := p.railComms[rail], p.growth()
	host := hostCall{kind: p.call.Kind, typ: p.call.Type, op: p.call.Op, root: p.rootDomain}
	if p.partial() {
		_, host.typ = ptx.Partial(host.typ)
		host.op = collective.Sum
	}
	p.err = p.network.run(p.ctx, pipeline{
		size: size, piece: pieceSize(p.c.cfg.Segment, max(inBlocks, outBlocks)*growth),
		download: func(out driver.Ptr, at, n int) error { download(out, at, n); return p.err },
		upload:   func(in driver.Ptr, at, n int) error { upload(in, at, n); return p.err },
		exchange: func(ctx context.Context, in, out []byte, _, n int) error {
			return host.run(ctx, comm, in[:inBlocks*n*growth], out[:outBlocks*n*growth])
		},
	})
}
