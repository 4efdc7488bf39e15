package collective_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/clusterenv/sdk/collective"
)

var unevenKinds = []string{"AllGatherV", "GatherV", "ScatterV", "ReduceScatterV", "AllToAllV", "Scan", "ExScan"}

// An unevenCall is one call, as all ranks make it.
type unevenCall struct {
	Kind   string
	Counts [][]int // from each rank to each; calls that have one count for each rank use Counts[0]
	Root   int
	Ranks  []buffers
}

// drawUneven draws counts of up to longest that are mostly empty, very skewed, equal, or anything.
func drawUneven(r *rand.Rand, kind string, size, longest int) unevenCall {
	u := unevenCall{Kind: kind, Root: r.IntN(size)}
	heavy, equal := r.IntN(size), r.IntN(longest)
	count := []func(to int) int{
		func(int) int { return r.IntN(longest) * (r.IntN(4) / 3) },
		func(to int) int { return map[bool]int{true: longest, false: r.IntN(3)}[to == heavy] },
		func(int) int { return equal },
		func(int) int { return r.IntN(3) },
		func(int) int { return r.IntN(longest) },
	}[r.IntN(5)]
	for range size {
		row := make([]int, size)
		for to := range row {
			row[to] = count(to)
		}
		u.Counts = append(u.Counts, row)
		u.Ranks = append(u.Ranks, buffers{r.IntN(2) == 0, r.IntN(3) == 0, r.IntN(3) == 0})
	}
	return u
}

// elementsOf returns n elements of rank's src, from first on.
func elementsOf(rank, first, n int) []int32 {
	values := make([]int32, n)
	for i := range values {
		values[i] = int32(rank<<24 + first + i + 1)
	}
	return values
}

// sumOf returns the sum of elementsOf over the ranks before end.
func sumOf(end, first, n int) []int32 {
	sum := make([]int32, n)
	for rank := range end {
		for i, v := range elementsOf(rank, first, n) {
			sum[i] += v
		}
	}
	return sum
}

// expect returns the length of rank's src, what its dst must hold, and where the shorter lies in the longer in place.
func (u unevenCall) expect(rank int) (srcLen int, want []int32, offset int) {
	counts := u.Counts[0]
	offset = total(counts[:rank])
	switch u.Kind {
	case "AllGatherV", "GatherV":
		for from, n := range counts {
			want = append(want, elementsOf(from, 0, n)...)
		}
		if u.Kind == "GatherV" && rank != u.Root {
			want = nil
		}
		return counts[rank], want, offset
	case "ScatterV":
		return map[bool]int{true: total(counts)}[rank == u.Root], elementsOf(u.Root, offset, counts[rank]), offset
	case "ReduceScatterV":
		return total(counts), sumOf(len(counts), offset, counts[rank]), offset
	case "Scan":
		return counts[0], sumOf(rank+1, 0, counts[0]), 0
	case "ExScan":
		return counts[0], sumOf(rank, 0, counts[0]), 0
	}
	for from, row := range u.Counts {
		want = append(want, elementsOf(from, total(row[:rank]), row[rank])...)
	}
	return total(u.Counts[rank]), want, 0
}

func (u unevenCall) call(ctx context.Context, c *collective.Comm, dst, src []int32) error {
	counts := u.Counts[0]
	rootCounts := map[bool][]int{true: counts}[c.Rank() == u.Root]
	switch u.Kind {
	case "AllGatherV":
		return collective.AllGatherV(ctx, c, dst, src, counts)
	case "GatherV":
		return collective.GatherV(ctx, c, dst, src, rootCounts, u.Root)
	case "ScatterV":
		return collective.ScatterV(ctx, c, dst, src, rootCounts, u.Root)
	case "ReduceScatterV":
		return collective.ReduceScatterV(ctx, c, dst, src, counts, collective.Sum)
	case "Scan":
		return collective.Scan(ctx, c, dst, src, collective.Sum)
	case "ExScan":
		return collective.ExScan(ctx, c, dst, src, collective.Sum)
	}
	return collective.AllToAllV(ctx, c, dst, u.countsTo(c.Rank()), src, u.Counts[c.Rank()])
}

func (u unevenCall) countsTo(rank int) (counts []int) {
	for _, row := range u.Counts {
		counts = append(counts, row[rank])
	}
	return counts
}

// check makes one rank's call between guard elements, and checks all that it could have touched.
func (u unevenCall) check(ctx context.Context, c *collective.Comm) (err error) {
	const guard = 3
	rank, how := c.Rank(), u.Ranks[c.Rank()]
	srcLen, want, offset := u.expect(rank)
	backings := [2][]int32{make([]int32, len(want)+2*guard), make([]int32, srcLen+2*guard)}
	for i, alloc := range []bool{how.AllocDst, how.AllocSrc} {
		if alloc {
			if backings[i], err = collective.Alloc[int32](c, len(backings[i])); err != nil {
				return err
			}
			defer func() { err = errors.Join(err, collective.Free(backings[i])) }()
		}
	}
	dst, src := backings[0][guard:][:len(want)], backings[1][guard:][:srcLen]
	inPlace := how.InPlace && (u.Kind != "AllToAllV" || slices.Equal(u.Counts[rank], u.countsTo(rank))) && len(dst) > 0 && len(src) > 0
	if inPlace && len(dst) <= len(src) {
		dst = src[offset:][:len(dst)]
	} else if inPlace {
		src = dst[offset:][:len(src)]
	}
	copy(src, elementsOf(rank, 0, srcLen))
	if u.Kind == "ExScan" && rank == 0 {
		want = slices.Clone(dst)
	}

	if err := u.call(ctx, c, dst, src); err != nil {
		return err
	}
	for i := range want {
		if dst[i] != want[i] {
			return fmt.Errorf("dst[%d] is %#x, want %#x", i, dst[i], want[i])
		}
	}
	if !inPlace && !slices.Equal(src, elementsOf(rank, 0, srcLen)) {
		return errors.New("src has changed")
	}
	for _, backing := range backings {
		if !slices.Equal(slices.Concat(backing[:guard], backing[len(backing)-guard:]), make([]int32, 2*guard)) {
			return errors.New("it wrote outside its buffers")
		}
	}
	return nil
}

func checkUneven(t *testing.T, w world, rounds, longest int) {
	ctx, random := patient(t), rand.New(rand.NewPCG(uint64(len(w)), uint64(longest)))
	for range rounds {
		for _, kind := range unevenKinds {
			u := drawUneven(random, kind, len(w), longest)
			w.must(t, func(c *collective.Comm) error {
				if err := u.check(ctx, c); err != nil {
					return fmt.Errorf("%+v: %w", u, err)
				}
				return nil
			})
		}
	}
}

func TestUnevenConformance(t *testing.T) {
	rounds, layouts := 10, layouts
	if testing.Short() {
		rounds, layouts = 2, []string{"a", "aaa", "abc", "abbbc"}
	}
	for _, layout := range layouts {
		t.Run(layout, func(t *testing.T) { checkUneven(t, newWorld(t, layout, collective.WithTuning(tiny)), rounds, 400) })
	}
}

func TestUnevenConformanceAtFullSize(t *testing.T) {
	lengths := []int{3000, 40_000, 1_200_000}
	if testing.Short() {
		lengths = lengths[:2]
	}
	for _, layout := range []string{"aa", "aaa", "abc", "aabb"} {
		t.Run(layout, func(t *testing.T) {
			w := newWorld(t, layout)
			for i, longest := range lengths {
				checkUneven(t, w, len(lengths)-i, longest)
			}
		})
	}
}

// evenCall returns a call with n elements in every part.
func evenCall(kind string, size, n int) unevenCall {
	u := unevenCall{Kind: kind, Ranks: make([]buffers, size)}
	for range size {
		u.Counts = append(u.Counts, slices.Repeat([]int{n}, size))
	}
	return u
}

// No rank knows whether the others' buffers are short, and those that are short begin the call in another way.
func TestUnevenCallThatIsShortOnOneRank(t *testing.T) {
	const long = 50_000
	skewed := unevenCall{Kind: "AllToAllV", Ranks: make([]buffers, 3), Counts: [][]int{{1, long, 2}, {long, 0, 1}, {3, 0, 1}}}
	ctx, w := patient(t), newWorld(t, "aaa")
	for _, u := range []unevenCall{skewed, evenCall("AllToAllV", 3, long), skewed, skewed, evenCall("AllToAllV", 3, 1)} {
		w.must(t, func(c *collective.Comm) error { return u.check(ctx, c) })
	}
	mustMismatch(t, w, [2]func(*collective.Comm) error{
		func(c *collective.Comm) error { return evenCall("AllToAllV", 3, long).check(ctx, c) },
		func(c *collective.Comm) error { return evenCall("AllToAllV", 3, 1).check(ctx, c) },
	})
}

// Each rank's own arguments are valid. A rank whose call succeeds must have the right data.
func TestRanksThatDisagreeOnACount(t *testing.T) {
	for _, kind := range unevenKinds {
		for _, n := range []int{1, 100_000} {
			for name, change := range map[string]func(counts [][]int){
				"longer": func(counts [][]int) { counts[0][0], counts[0][2] = n+1, n+1 },
				"empty":  func(counts [][]int) { counts[0][0], counts[0][2] = 0, 0 },
				"moved":  func(counts [][]int) { counts[0][0], counts[0][2] = n+1, n-1 },
			} {
				if testing.Short() && (name != "moved" || n > 1) {
					continue
				}
				t.Run(fmt.Sprint(kind, "/", n, "/", name), func(t *testing.T) {
					onEveryTransport(t, func(t *testing.T, w world) {
						ctx, others, last := patient(t), evenCall(kind, 3, n), evenCall(kind, 3, n)
						change(last.Counts)
						mustMismatch(t, w, [2]func(*collective.Comm) error{
							func(c *collective.Comm) error { return others.check(ctx, c) },
							func(c *collective.Comm) error { return last.check(ctx, c) },
						})
					})
				})
			}
		}
	}
}

func TestInvalidCounts(t *testing.T) {
	newWorld(t, "ab").must(t, func(c *collective.Comm) error {
		ctx, dst, src := t.Context(), make([]int, 4), make([]int, 4)
		for name, err := range map[string]error{
			"too few":     collective.AllGatherV(ctx, c, dst, src[:2], []int{4}),
			"none":        collective.ReduceScatterV(ctx, c, dst[:2], src, nil, collective.Avg),
			"negative":    collective.AllToAllV(ctx, c, dst, []int{5, -1}, src, []int{2, 2}),
			"wrong total": collective.AllGatherV(ctx, c, dst[:3], src[:2], []int{2, 2}),
			"wrong part":  collective.ReduceScatterV(ctx, c, dst[:3], src, []int{2, 2}, collective.Sum),
			"overflow":    collective.AllToAllV(ctx, c, dst, []int{2 + 1<<61, 2}, src, []int{2 + 1<<61, 2}),
			"overlap":     collective.AllToAllV(ctx, c, dst[1:], []int{3 * (1 - c.Rank()), 3 * c.Rank()}, dst[:3], []int{3 * (1 - c.Rank()), 3 * c.Rank()}),
		} {
			if mustContain(t, err, fmt.Sprint("V on rank ", c.Rank())); err == nil {
				t.Error(name, "was accepted")
			}
		}
		return c.Barrier(ctx)
	})
}

func TestRankClosesBeforeAnUnevenCall(t *testing.T) {
	for _, kind := range unevenKinds {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			onEveryTransport(t, func(t *testing.T, w world) {
				ctx := patient(t)
				w[1].Close()
				for _, err := range (world{w[0], w[2]}).each(func(c *collective.Comm) error {
					return errors.Join(evenCall(kind, 3, 50_000).check(ctx, c), c.Barrier(ctx))
				}) {
					if mustBe[*collective.RankError](t, err).Rank != 1 {
						t.Errorf("blames another rank: %v", err)
					}
				}
			})
		})
	}
}

func TestStatsNameTheStraggler(t *testing.T) {
	const delay = 300 * time.Millisecond
	onEveryTransport(t, func(t *testing.T, w world) {
		t.Parallel()
		for range 100 { // so that the late call is not clocked on one host
			w.must(t, func(c *collective.Comm) error { return sum(t.Context(), c, 1) })
		}
		before, began := w[0].Stats(), make(chan struct{})
		w.must(t, func(c *collective.Comm) error {
			switch c.Rank() {
			case 0:
				close(began)
			case 1:
				<-began
				time.Sleep(delay)
			}
			return sum(t.Context(), c, 1)
		})
		after := w[0].Stats()
		spent, waited := after.Calls["AllReduce"].Time-before.Calls["AllReduce"].Time, after.Waited[1]-before.Waited[1]
		if spent < delay/3 || waited < delay/3 || after.Waited[0] != 0 {
			t.Errorf("rank 1 was %v late, but the call took %v, and the waits went from %v to %v", delay, spent, before.Waited, after.Waited)
		}
	})
}
