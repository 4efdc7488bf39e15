package communicator

import (
	"math/bits"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/cpu/reduce"
	"github.com/clusterenv/sdk/internal/cuda/driver"
	"github.com/clusterenv/sdk/internal/cuda/ptx"
)

// ncclCanAverage reports whether NCCL's own average stays in range. It lets a sum of
// integers wrap. It multiplies floats by 1/ranks before it adds them, and unless that
// factor is exact the sum of the largest values can round up to infinity.
func ncclCanAverage(t reduce.Type, ranks int) bool {
	float := t == reduce.Float16 || t == reduce.BFloat16 || t == reduce.Float32 || t == reduce.Float64
	return float && bits.OnesCount(uint(ranks)) == 1
}

// average has NCCL add partial sums in scratch memory, a piece at a time.
func (b *ncclBackend) average(call *Call) error {
	c := b.c
	chunks, own := call.mostChunks(c.size), 0
	if call.Kind == wire.ReduceScatter {
		own = c.rank
	}
	partialSize, sumAs := ptx.Partial(call.Type)
	growth := partialSize / call.Type.Size()
	piece := min(pieceSize(c.cfg.Window, chunks*growth), call.chunk)
	scratch, err := b.reserve(chunks * piece * growth)
	if err != nil {
		return err
	}
	for at := 0; at < call.chunk; at += piece {
		n := min(piece, call.chunk-at)
		wide := n * growth
		for i := range chunks {
			if err := b.kernels.PartialSum(scratch.Add(i*wide), []driver.Ptr{call.Src.Ptr.Add(i*call.chunk + at)}, n, call.Type, c.size); err != nil {
				return err
			}
		}
		sums := scratch.Add(own * wide)
		err := b.issue(&Call{Kind: call.Kind, Type: sumAs, Op: collective.Sum, Root: call.Root, Dst: Buffer{Ptr: sums}, Src: Buffer{Ptr: scratch}, chunk: wide})
		if err == nil && call.Dst.Size > 0 {
			err = b.kernels.Mean(call.Dst.Ptr.Add(at), sums, n, call.Type, c.size)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
