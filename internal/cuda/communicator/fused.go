package communicator

import (
	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/cpu/reduce"
	"github.com/clusterenv/sdk/internal/cuda/ptx"
)

// launchFused enqueues a collective of one domain as a single kernel, or as one for each
// piece that fills half a window.
func (r *ring) launchFused(call *Call) error {
	ranks := r.c.size
	piece := pieceSize(r.half, ranks)
	if call.Kind != wire.ReduceScatter && call.Kind != wire.Scatter && call.Kind != wire.AllToAll {
		piece *= ranks // only one chunk is staged
	}
	signature := hash(call.signature())
	for at := 0; at < call.chunk; at += piece {
		k := r.fuse(call, min(piece, call.chunk-at))
		k.Signature, k.Dst, k.Src = signature, call.Dst.Ptr.Add(at), call.Src.Ptr.Add(at)
		if err := r.kernels.Collective(&k); err != nil {
			return err
		}
	}
	return nil
}

// fuse returns the phases for n bytes of each chunk.
func (r *ring) fuse(call *Call, n int) ptx.Collective {
	rank, ranks := r.c.rank, r.c.size
	k := ptx.Collective{Type: call.Type, Op: call.Op, Chunk: n, Total: n * ranks, Stride: call.chunk, Staged: call.srcChunks()}
	wantsResult := call.Dst.Size > 0
	if call.Kind == wire.Broadcast {
		if wantsResult = rank != call.Root; wantsResult {
			k.Staged = 0
		}
	}

	// In one pass a rank reads everything that its result depends on. Two passes divide
	// that among the ranks, at the price of a second barrier. Two ranks gain nothing by it.
	if call.mostChunks(ranks) == 1 && ranks > 2 && n*ranks > r.onePass {
		k.Chunk = roundUp((n+ranks-1)/ranks, align)
		k.Total, k.Stride, k.Staged, k.TwoPasses = n, k.Chunk, k.Staged*ranks, true
		k.Reduce = ptx.Read{Ranks: ranks, Chunk: rank}
		if call.Kind == wire.Broadcast {
			k.Type, k.Reduce = reduce.Uint32, ptx.Read{First: call.Root, Ranks: 1, Chunk: rank} // floats would lose the payload of a NaN
		}
		if wantsResult {
			k.Gather = ptx.Read{Ranks: ranks}
		}
		return k
	}

	read := ptx.Read{Ranks: ranks}
	if call.Kind == wire.Broadcast || call.Kind == wire.Scatter {
		read = ptx.Read{First: call.Root, Ranks: 1}
	}
	if call.Kind == wire.ReduceScatter || call.Kind == wire.Scatter || call.Kind == wire.AllToAll {
		read.Chunk = rank
	}
	switch {
	case !wantsResult:
	case call.Kind.Reduces():
		k.Reduce = read
	default:
		k.Gather = read
	}
	return k
}

// transfer enqueues a message within one domain.
func (r *ring) transfer(call *Call) error {
	var out, in *ptx.Message
	if call.sends() {
		out = &ptx.Message{Signature: hash(call.sent()), Buffer: call.Src.Ptr, Size: call.Src.Size, Peer: call.To}
	}
	if call.receives() {
		in = &ptx.Message{Signature: hash(call.received()), Buffer: call.Dst.Ptr, Size: call.Dst.Size, Peer: call.From}
	}
	return r.kernels.Transfer(out, in)
}
