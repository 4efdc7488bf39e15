package bench

import (
	"context"
	"math"
	"sort"
)

const (
	// period is that of the inputs. They are small whole numbers, so that their
	// sum is exact in any order up to 67,000 ranks.
	period = 251
	// stagingLen is the number of elements written or read at a time.
	stagingLen = 1 << 18
)

func input(rank, i int) float32 { return float32((i*7 + rank*13) % period) }

// A problem is one rank's view of an operation whose larger buffer has room
// for n elements. Where it is split among the ranks, the remainder is unused.
type problem struct {
	op             Op
	rank, ranks, n int
}

func (p problem) chunk() int { return p.n / p.ranks }

// partLength returns the elements that two ranks send each other in an AllToAllV.
// Each rank's parts are in the ratio 1 : 2 : ... : ranks, in an order of its own.
func (p problem) partLength(a, b int) int {
	return p.n * (1 + (a+b)%p.ranks) / (p.ranks * (p.ranks + 1) / 2)
}

// partStarts returns where each part of rank's buffers begins in an AllToAllV, and where the last ends.
func (p problem) partStarts(rank int) []int {
	starts := make([]int, p.ranks+1)
	for other := range p.ranks {
		starts[other+1] = starts[other] + p.partLength(rank, other)
	}
	return starts
}

// partner returns the other end of this rank's PingPong. The last of an odd number of ranks has itself.
func (p problem) partner() int { return min(p.rank^1, p.ranks-1) }

func (p problem) lengths() (dst, src int) {
	whole := p.chunk() * p.ranks
	switch p.op {
	case AllGather:
		return whole, p.chunk()
	case ReduceScatter:
		return p.chunk(), whole
	case AllToAll:
		return whole, whole
	case AllToAllV:
		total := p.partStarts(p.rank)[p.ranks]
		return total, total
	case Barrier:
		return 0, 0
	}
	return p.n, p.n
}

func (p problem) outOfPlace(in, out Buffer) (dst, src Buffer) {
	dstLen, srcLen := p.lengths()
	if p.op == Broadcast {
		return p.inPlace(out)
	}
	return out.Slice(0, dstLen), in.Slice(0, srcLen)
}

// inPlace makes the smaller buffer this rank's chunk of the larger.
func (p problem) inPlace(both Buffer) (dst, src Buffer) {
	dstLen, srcLen := p.lengths()
	view := func(n int) Buffer {
		if n == max(dstLen, srcLen) {
			return both.Slice(0, n)
		}
		return both.Slice(p.rank*n, (p.rank+1)*n)
	}
	return view(dstLen), view(srcLen)
}

// prepare writes the input to src, after filling dst with what no result equals.
func (p problem) prepare(ctx context.Context, dst, src Buffer) error {
	dstLen, srcLen := p.lengths()
	if err := fill(ctx, dst, dstLen, func(int) float32 { return float32(math.NaN()) }); err != nil {
		return err
	}
	return fill(ctx, src, srcLen, func(i int) float32 { return input(p.rank, i) })
}

func fill(ctx context.Context, b Buffer, n int, value func(i int) float32) error {
	staging := make([]float32, min(n, stagingLen))
	for lo := 0; lo < n; lo += stagingLen {
		part := staging[:min(n-lo, stagingLen)]
		for i := range part {
			part[i] = value(lo + i)
		}
		if err := b.Slice(lo, lo+len(part)).Write(ctx, part); err != nil {
			return err
		}
	}
	return nil
}

// expected returns the function that gives each element of the result.
func (p problem) expected() func(i int) float32 {
	var total [period]float32
	for i := range total {
		for rank := range p.ranks {
			total[i] += input(rank, i)
		}
	}
	chunk := p.chunk()
	switch p.op {
	case AllReduce:
		return func(i int) float32 { return total[i%period] }
	case ReduceScatter:
		return func(i int) float32 { return total[(p.rank*chunk+i)%period] }
	case AllGather:
		return func(i int) float32 { return input(i/chunk, i%chunk) }
	case AllToAll:
		return func(i int) float32 { return input(i/chunk, p.rank*chunk+i%chunk) }
	case AllToAllV:
		// A sender's part for this rank begins where the sender's own parts before it end.
		// As lengths depend only on the sum of two ranks, rank 0's starts give all others.
		own, first := p.partStarts(p.rank), p.partStarts(0)
		return func(i int) float32 {
			from := sort.SearchInts(own, i+1) - 1
			end := from + p.rank
			start := end/p.ranks*first[p.ranks] + first[end%p.ranks] - first[from]
			return input(from, start+i-own[from])
		}
	case PingPong:
		return func(i int) float32 { return input(p.partner(), i) }
	case Broadcast:
		return func(i int) float32 { return input(0, i) }
	}
	return func(i int) float32 { return input(p.rank, i) }
}

func (p problem) countWrong(ctx context.Context, dst Buffer) (wrong int64, err error) {
	n, _ := p.lengths()
	want, staging := p.expected(), make([]float32, min(n, stagingLen))
	for lo := 0; lo < n; lo += stagingLen {
		part := staging[:min(n-lo, stagingLen)]
		if err := dst.Slice(lo, lo+len(part)).Read(ctx, part); err != nil {
			return 0, err
		}
		for i, got := range part {
			if got != want(lo+i) {
				wrong++
			}
		}
	}
	return wrong, nil
}
