package collective

import (
	"context"

	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/cpu"
)

// AllGatherV is [AllGather] with parts of different lengths: that of rank i has
// counts[i] elements, and the parts lie back to back in dst. Ranks that disagree
// on a count get a [*MismatchError].
func AllGatherV[T any](ctx context.Context, c *Comm, dst, src []T, counts []int) error {
	return c.do(ctx, fill(&cpu.Args{Kind: wire.AllGatherV, DstCounts: counts}, dst, src))
}

// GatherV is [AllGatherV] with the result on root alone. Elsewhere dst and counts are ignored.
func GatherV[T any](ctx context.Context, c *Comm, dst, src []T, counts []int, root int) error {
	return c.do(ctx, fill(&cpu.Args{Kind: wire.GatherV, DstCounts: counts, Root: root}, dst, src))
}

// ScatterV is [Scatter] with parts of different lengths: rank i gets counts[i]
// elements. Elsewhere than on root, src and counts are ignored.
func ScatterV[T any](ctx context.Context, c *Comm, dst, src []T, counts []int, root int) error {
	return c.do(ctx, fill(&cpu.Args{Kind: wire.ScatterV, SrcCounts: counts, Root: root}, dst, src))
}

// ReduceScatterV is [ReduceScatter] with parts of different lengths: rank i gets counts[i] elements.
func ReduceScatterV[T Number](ctx context.Context, c *Comm, dst, src []T, counts []int, op Op) error {
	return c.do(ctx, fill(&cpu.Args{Kind: wire.ReduceScatterV, SrcCounts: counts, Op: int(op)}, dst, src))
}

// AllToAllV is [AllToAll] with parts of different lengths: the caller sends
// srcCounts[i] elements to rank i, and receives dstCounts[i] from it. The buffers
// may be the same slice only if the counts are equal. An AllToAll of srcCounts
// gives each rank its dstCounts.
func AllToAllV[T any](ctx context.Context, c *Comm, dst []T, dstCounts []int, src []T, srcCounts []int) error {
	return c.do(ctx, fill(&cpu.Args{Kind: wire.AllToAllV, DstCounts: dstCounts, SrcCounts: srcCounts}, dst, src))
}
