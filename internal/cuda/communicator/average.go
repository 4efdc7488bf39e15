package communicator

import (
	"math/bits"

	"github.com/clusterenv/sdk/collective"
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

// average has NCCL add partial sums in the window, a piece at a time.
func (b *ncclBackend) average(call *Call, issue func(*Call) error) error {
	c := b.c
	window, err := b.openWindow()
	if err != nil {
		return err
	}
	chunk, chunks, own := call.chunk(c.size), 1, 0
	if call.Kind == ReduceScatter {
		chunks, own = c.size, c.rank
	}
	partialSize, sumAs := ptx.Partial(call.Type)
	growth := partialSize / call.Type.Size()
	piece := pieceSize(c.cfg.Window, chunks*growth)
	for at := 0; at < chunk; at += piece {
		n := min(piece, chunk-at)
		wide := n * growth
		for i := range chunks {
			if err := b.kernels.PartialSum(window.Add(i*wide), []driver.Ptr{call.Src.Ptr.Add(i*chunk + at)}, n, call.Type, c.size); err != nil {
				return err
			}
		}
		sum := Call{
			Kind: call.Kind, Type: sumAs, Op: collective.Sum,
			Dst: Buffer{Ptr: window.Add(own * wide), Size: wide}, Src: Buffer{Ptr: window, Size: chunks * wide},
		}
		if err := issue(&sum); err != nil {
			return err
		}
		if err := b.kernels.Mean(call.Dst.Ptr.Add(at), sum.Dst.Ptr, n, call.Type, c.size); err != nil {
			return err
		}
	}
	return nil
}
