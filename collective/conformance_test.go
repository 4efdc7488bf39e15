package collective_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/internal/cpu"
)

// tiny makes buffers of a few hundred bytes take every path.
var tiny = cpu.TinyTuning

var layouts = []string{
	"a", "aa", "aaa", "aaaaa", // shared memory
	"ab", "abc", "abcd", "abcde", "abcdefg", "abcdefgh", // TCP, around powers of two
	"aab", "aabb", "abab", "abbbc", "aaabbb", "abcabcab", "aabbccddee", // two levels: uneven, interleaved, in rails
	"aaaaaaa", // more ranks than share one memory
}

// TestConformance holds every call against a plain reference. Pass -rapid.seed=0
// to try other cases than the fixed ones.
func TestConformance(t *testing.T) {
	defaultFlag(t, "rapid.seed", "1")
	defaultFlag(t, "rapid.nofailfile", "true")
	if !testing.Short() {
		defaultFlag(t, "rapid.checks", "600")
	}
	for _, layout := range layouts {
		t.Run(layout, func(t *testing.T) {
			w := newWorld(t, layout, collective.WithTuning(tiny))
			rapid.Check(t, func(t *rapid.T) { drawCall(t, len(w), 400).run(t, w) })
		})
	}
}

// TestConformanceAtFullSize crosses each threshold of the real tuning.
func TestConformanceAtFullSize(t *testing.T) {
	counts := []int{1, 9, 513, 2049, 4100, 16385, 100_003, 2<<20 + 5}
	if testing.Short() {
		counts = counts[:7]
	}
	for _, layout := range []string{"aa", "aaa", "ab", "abcde", "aabb"} {
		t.Run(layout, func(t *testing.T) {
			w := newWorld(t, layout)
			random := rand.New(rand.NewPCG(1, 2))
			for _, count := range counts {
				for _, kind := range kinds {
					c := testCall{Kind: kind, Type: "float32", Count: count, Root: random.IntN(len(w))}
					if count > 1<<20 && kind != "AllReduce" && kind != "Broadcast" {
						c.Count /= len(w)
					}
					inPlace, alloc := random.IntN(2) == 0, random.IntN(2) == 0
					for range w {
						c.Ranks = append(c.Ranks, buffers{InPlace: inPlace, AllocDst: alloc, AllocSrc: alloc})
					}
					c.run(t, w)
				}
			}
		})
	}
}

func defaultFlag(t *testing.T, name, value string) {
	given := false
	flag.Visit(func(f *flag.Flag) { given = given || f.Name == name })
	if !given {
		if err := flag.Set(name, value); err != nil {
			t.Fatal(err)
		}
	}
}

var kinds = []string{
	"AllReduce", "Reduce", "ReduceScatter", "AllGather", "Gather", "Scatter", "Broadcast", "AllToAll", "SendRecv", "SendThenRecv",
}

// A testCall is one call, as all ranks make it.
type testCall struct {
	Kind, Type  string
	Op          collective.Op
	Count, Root int // Root is also the distance that messages travel
	Seed        uint64
	Ranks       []buffers
}

// buffers is how one rank holds its data, which need not be as the others do.
type buffers struct{ InPlace, AllocDst, AllocSrc bool }

func drawCall(t *rapid.T, size, maxCount int) testCall {
	c := testCall{
		Kind: rapid.SampledFrom(kinds).Draw(t, "kind"),
		Type: rapid.SampledFrom([]string{
			"float32", "float64", "float16", "bfloat16", "int8", "uint8", "int32", "uint32", "int64", "uint64",
		}).Draw(t, "type"),
		Op:    collective.Op(rapid.IntRange(0, 4).Draw(t, "op")),
		Count: rapid.OneOf(rapid.IntRange(0, size+1), rapid.IntRange(0, maxCount), rapid.IntRange(maxCount/4, maxCount)).Draw(t, "count"),
		Root:  rapid.IntRange(0, size-1).Draw(t, "root"),
		Seed:  rapid.Uint64().Draw(t, "seed"),
	}
	if c.Ranks = rapid.SliceOfN(rapid.Make[buffers](), size, size).Draw(t, "ranks"); rapid.Bool().Draw(t, "alike") {
		c.Ranks = slices.Repeat(c.Ranks[:1], size)
	}
	return c
}

func (c testCall) run(t fataler, w world) {
	t.Helper()
	switch c.Type {
	case "float32":
		runAs(t, w, c, native[float32](true))
	case "float64":
		runAs(t, w, c, native[float64](true))
	case "float16":
		runAs(t, w, c, halves(collective.NewFloat16, collective.Float16.Float32))
	case "bfloat16":
		runAs(t, w, c, halves(collective.NewBFloat16, collective.BFloat16.Float32))
	case "int8":
		runAs(t, w, c, native[int8](false))
	case "uint8":
		runAs(t, w, c, native[uint8](false))
	case "int32":
		runAs(t, w, c, native[int32](false))
	case "uint32":
		runAs(t, w, c, native[uint32](false))
	case "int64":
		runAs(t, w, c, native[int64](false))
	case "uint64":
		runAs(t, w, c, native[uint64](false))
	}
}

// An arithmetic makes inputs whose reduction does not depend on the order, and reduces them.
type arithmetic[T collective.Elem] struct {
	draw   func(*rand.Rand, collective.Op) T
	reduce func([]T, collective.Op) T
}

func native[T int8 | uint8 | int32 | uint32 | int64 | uint64 | float32 | float64](isFloat bool) arithmetic[T] {
	return arithmetic[T]{
		draw: func(r *rand.Rand, op collective.Op) T {
			switch {
			case !isFloat && op == collective.Avg:
				return T(r.IntN(12)) // TestReductionsAgainstExactArithmetic has the sums that do not fit
			case !isFloat:
				return T(r.Uint64()) // wrapping is associative
			case op == collective.Prod:
				return T([]float64{-2, -1, 0.5, 1, 2}[r.IntN(5)])
			}
			return T(r.IntN(49) - 24)
		},
		reduce: func(values []T, op collective.Op) T {
			result := values[0]
			for _, v := range values[1:] {
				switch op {
				case collective.Prod:
					result *= v
				case collective.Min:
					result = min(result, v)
				case collective.Max:
					result = max(result, v)
				default:
					result += v
				}
			}
			if op == collective.Avg {
				result /= T(len(values))
			}
			return result
		},
	}
}

func halves[T collective.Elem](narrow func(float32) T, widen func(T) float32) arithmetic[T] {
	wide := native[float32](true)
	return arithmetic[T]{
		draw: func(r *rand.Rand, op collective.Op) T { return narrow(wide.draw(r, op)) },
		reduce: func(values []T, op collective.Op) T {
			widened := make([]float32, len(values))
			for i, v := range values {
				widened[i] = widen(v)
			}
			return narrow(wide.reduce(widened, op))
		},
	}
}

// reference returns what each rank's dst must hold after the call.
func reference[T collective.Elem](c testCall, inputs [][]T, math arithmetic[T]) [][]T {
	size := len(inputs)
	part := func(s []T, rank int) []T { return s[rank*c.Count:][:c.Count] }
	var reduced []T
	if c.Kind == "AllReduce" || c.Kind == "Reduce" || c.Kind == "ReduceScatter" {
		column := make([]T, size)
		for i := range inputs[0] {
			for rank := range column {
				column[rank] = inputs[rank][i]
			}
			reduced = append(reduced, math.reduce(column, c.Op))
		}
	}
	want := make([][]T, size)
	for rank := range want {
		switch c.Kind {
		case "AllReduce", "Reduce":
			want[rank] = reduced
		case "ReduceScatter":
			want[rank] = part(reduced, rank)
		case "AllGather", "Gather":
			want[rank] = slices.Concat(inputs...)
		case "Scatter":
			want[rank] = part(inputs[c.Root], rank)
		case "Broadcast":
			want[rank] = inputs[c.Root]
		case "AllToAll":
			for _, input := range inputs {
				want[rank] = append(want[rank], part(input, rank)...)
			}
		default:
			want[rank] = inputs[(rank-c.Root+size)%size]
		}
	}
	return want
}

func runAs[T collective.Elem](t fataler, w world, c testCall, math arithmetic[T]) {
	t.Helper()
	random := rand.New(rand.NewPCG(c.Seed, 0))
	inputs := make([][]T, len(w))
	for rank := range inputs {
		inputs[rank] = make([]T, c.Count)
		if c.Kind == "ReduceScatter" || c.Kind == "Scatter" || c.Kind == "AllToAll" {
			inputs[rank] = make([]T, c.Count*len(w))
		}
		for i := range inputs[rank] {
			inputs[rank][i] = math.draw(random, c.Op)
		}
	}
	want := reference(c, inputs, math)
	w.must(t, func(comm *collective.Comm) error {
		if err := checkCall(comm, c, inputs[comm.Rank()], want[comm.Rank()]); err != nil {
			return fmt.Errorf("%+v: %w", c, err)
		}
		return nil
	})
}

// checkCall makes one rank's call between guard elements, and checks all that it could have touched.
func checkCall[T collective.Elem](comm *collective.Comm, c testCall, input, want []T) (err error) {
	const guard, untouched = 3, 99
	rank, how := comm.Rank(), c.Ranks[comm.Rank()]
	var backings [][]T
	buffer := func(n int, alloc bool) []T {
		backing := make([]T, n+2*guard)
		if alloc {
			if backing, err = collective.Alloc[T](comm, len(backing)); err != nil {
				panic(err)
			}
		}
		for i := range backing {
			backing[i] = untouched
		}
		backings = append(backings, backing)
		return backing[guard:][:n]
	}
	dst, src := buffer(len(want), how.AllocDst), buffer(len(input), how.AllocSrc)
	for i, alloc := range []bool{how.AllocDst, how.AllocSrc} {
		if alloc {
			defer func() { err = errors.Join(err, collective.Free(backings[i])) }()
		}
	}
	inPlace := how.InPlace && c.Kind != "SendRecv" && c.Kind != "SendThenRecv" || c.Kind == "Broadcast"
	switch {
	case inPlace && len(dst) < len(src):
		dst = src[rank*len(dst):][:len(dst)]
	case inPlace && len(src) < len(dst):
		src = dst[rank*len(src):][:len(src)]
	case inPlace:
		dst = src
	}
	copy(src, input)
	if (c.Kind == "Reduce" || c.Kind == "Gather") && rank != c.Root {
		want = slices.Clone(dst)
	}

	if err := makeCall(comm, c, dst, src); err != nil {
		return err
	}
	for i := range want {
		if dst[i] != want[i] {
			return fmt.Errorf("dst[%d] is %v, want %v", i, dst[i], want[i])
		}
	}
	if !inPlace && !slices.Equal(src, input) {
		return errors.New("src has changed")
	}
	for _, backing := range backings {
		if slices.ContainsFunc(slices.Concat(backing[:guard], backing[len(backing)-guard:]), func(v T) bool { return v != untouched }) {
			return errors.New("it wrote outside its buffers")
		}
	}
	return nil
}

func makeCall[T collective.Elem](comm *collective.Comm, c testCall, dst, src []T) error {
	ctx, rank, size := context.Background(), comm.Rank(), comm.Size()
	from, to := (rank-c.Root+size)%size, (rank+c.Root)%size
	switch c.Kind {
	case "AllReduce":
		return collective.AllReduce(ctx, comm, dst, src, c.Op)
	case "Reduce":
		return collective.Reduce(ctx, comm, dst, src, c.Op, c.Root)
	case "ReduceScatter":
		return collective.ReduceScatter(ctx, comm, dst, src, c.Op)
	case "AllGather":
		return collective.AllGather(ctx, comm, dst, src)
	case "Gather":
		return collective.Gather(ctx, comm, dst, src, c.Root)
	case "Scatter":
		return collective.Scatter(ctx, comm, dst, src, c.Root)
	case "Broadcast":
		return collective.Broadcast(ctx, comm, dst, c.Root)
	case "AllToAll":
		return collective.AllToAll(ctx, comm, dst, src)
	}
	switch {
	case c.Kind == "SendRecv" || to == rank:
		return collective.SendRecv(ctx, comm, dst, from, src, to)
	case to > rank: // every cycle has a rank that wraps around, and receives first
		return errors.Join(collective.Send(ctx, comm, src, to), collective.Recv(ctx, comm, dst, from))
	}
	return errors.Join(collective.Recv(ctx, comm, dst, from), collective.Send(ctx, comm, src, to))
}
