package collective_test

import (
	"errors"
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/clusterenv/sdk/collective"
)

// An oracle draws extreme values of one type, and judges their reduction by exact arithmetic.
type oracle[T collective.Number] struct {
	ops     []collective.Op
	draw    func(r *rand.Rand, op collective.Op) T
	correct func(got T, op collective.Op, inputs []T) bool
}

var arithmeticOps = []collective.Op{collective.Sum, collective.Prod, collective.Min, collective.Max, collective.Avg}

type integer interface {
	~int | ~int8 | ~int16 | ~int32 | ~int64 | ~uint | ~uint8 | ~uint32 | ~uint64
}

func exactInteger[T integer](op collective.Op, inputs []T) T {
	exact := func(v T) *big.Int {
		if v < 0 {
			return big.NewInt(int64(v))
		}
		return new(big.Int).SetUint64(uint64(v))
	}
	switch op {
	case collective.Min:
		return slices.Min(inputs)
	case collective.Max:
		return slices.Max(inputs)
	}
	result := exact(inputs[0])
	combine := [...]func(z, x, y *big.Int) *big.Int{
		collective.Sum: (*big.Int).Add, collective.Avg: (*big.Int).Add, collective.Prod: (*big.Int).Mul,
		collective.And: (*big.Int).And, collective.Or: (*big.Int).Or, collective.Xor: (*big.Int).Xor,
	}[op]
	for _, v := range inputs[1:] {
		combine(result, result, exact(v))
	}
	if op == collective.Avg {
		result.Quo(result, big.NewInt(int64(len(inputs))))
	}
	return T(result.And(result, new(big.Int).SetUint64(math.MaxUint64)).Uint64())
}

func integerOracle[T integer](bits int) oracle[T] {
	return oracle[T]{
		ops: append(slices.Clone(arithmeticOps), collective.And, collective.Or, collective.Xor),
		draw: func(r *rand.Rand, _ collective.Op) T {
			near := []uint64{0, 1 << (bits - 1), 1 << r.IntN(bits), r.Uint64()}[r.IntN(4)]
			return T(near + r.Uint64N(5) - 2)
		},
		correct: func(got T, op collective.Op, inputs []T) bool { return got == exactInteger(op, inputs) },
	}
}

// floatOracle is for a type with the given bits of fraction, whose values are below 2**limit.
func floatOracle[T collective.Number](fraction, limit int, narrow func(float64) T, widen func(T) float64) oracle[T] {
	epsilon := math.Ldexp(1, -fraction)
	largest, smallest := math.Ldexp(2-epsilon, limit-1), math.Ldexp(epsilon, 2-limit)
	exact := func(v float64) *big.Float { return big.NewFloat(v).SetPrec(2200) }
	return oracle[T]{
		ops: arithmeticOps,
		draw: func(r *rand.Rand, op collective.Op) T {
			v := []float64{0, smallest, 3 * smallest, 1, r.Float64(), largest, largest, largest * r.Float64()}[r.IntN(8)]
			if r.IntN(60) == 0 {
				v = []float64{math.Inf(1), math.NaN()}[r.IntN(2)]
			}
			switch op { // whether these two overflow on the way depends on the order, so they keep within range
			case collective.Sum:
				v = min(v, v/16+1)
			case collective.Prod:
				v = []float64{v * 0, 0.5 + r.Float64()}[min(r.IntN(20), 1)]
			}
			return narrow(v * float64(1-2*r.IntN(2)))
		},
		correct: func(result T, op collective.Op, inputs []T) bool {
			got, n := widen(result), float64(len(inputs))
			values := make([]float64, len(inputs))
			for i, v := range inputs {
				values[i] = widen(v)
			}
			same := func(want float64) bool {
				return math.Float64bits(got) == math.Float64bits(want) || math.IsNaN(got) && math.IsNaN(want)
			}
			switch op {
			case collective.Min:
				return same(slices.Min(values))
			case collective.Max:
				return same(slices.Max(values))
			}
			sum, product, special, tolerance := exact(0), 1.0, 0.0, 0.0
			for _, v := range values {
				if product *= v; math.IsNaN(v * 0) {
					special += v
				} else {
					sum.Add(sum, exact(v))
					tolerance += math.Abs(v) * epsilon
				}
			}
			switch {
			case op == collective.Prod:
				return same(product) || product != 0 && math.Abs(got-product) <= math.Abs(product)*n*epsilon
			case special != 0:
				return same(special)
			case op == collective.Avg:
				sum.Quo(sum, exact(n))
			default:
				tolerance *= n
			}
			want, _ := sum.Float64()
			return math.Abs(got-want) <= tolerance || got == widen(narrow(want)) || math.Abs(got-want) <= smallest/2
		},
	}
}

func halfOracle[T collective.Number](fraction, limit int, narrow func(float32) T, widen func(T) float32) oracle[T] {
	return floatOracle(fraction, limit, func(v float64) T { return narrow(float32(v)) }, func(v T) float64 { return float64(widen(v)) })
}

func nativeOracle[T ~float32 | ~float64](fraction, limit int) oracle[T] {
	return floatOracle(fraction, limit, func(v float64) T { return T(v) }, func(v T) float64 { return float64(v) })
}

// period is that of the inputs, so that a long buffer takes little exact arithmetic.
const period = 61

// check makes one call of length n, in place or not, and judges every element of every rank.
func (o oracle[T]) check(t *testing.T, w world, random *rand.Rand, kind string, op collective.Op, n int) {
	t.Helper()
	var columns [period][]T
	for i := range columns {
		for range w {
			columns[i] = append(columns[i], o.draw(random, op))
		}
	}
	inPlace, root := random.IntN(2) == 0, random.IntN(len(w))
	counts := slices.Repeat([]int{n / len(w)}, len(w))
	if kind == "ReduceScatterV" {
		counts[root], counts[(root+1)%len(w)] = 0, 2*counts[root]
	}
	w.must(t, func(c *collective.Comm) error {
		rank, ctx := c.Rank(), t.Context()
		src := make([]T, n)
		for i := range src {
			src[i] = columns[i%period][rank]
		}
		first, length, operands := 0, n, len(w)
		if kind == "ReduceScatter" || kind == "ReduceScatterV" {
			first, length, src = total(counts[:rank]), counts[rank], src[:total(counts)]
		}
		dst := src[first:][:length]
		if !inPlace {
			dst = make([]T, length)
		}
		var err error
		switch kind {
		case "AllReduce":
			err = collective.AllReduce(ctx, c, dst, src, op)
		case "Reduce":
			if rank != root {
				dst = nil
			}
			err = collective.Reduce(ctx, c, dst, src, op, root)
		case "ReduceScatter":
			err = collective.ReduceScatter(ctx, c, dst, src, op)
		case "ReduceScatterV":
			err = collective.ReduceScatterV(ctx, c, dst, src, counts, op)
		case "Scan":
			operands, err = rank+1, collective.Scan(ctx, c, dst, src, op)
		case "ExScan":
			if rank == 0 && !inPlace {
				dst = nil
			}
			operands, err = rank, collective.ExScan(ctx, c, dst, src, op)
		}
		for i := 0; i < len(dst) && operands > 0 && err == nil; i++ {
			if inputs := columns[(first+i)%period][:operands]; (i < period || dst[i] != dst[i-period]) && !o.correct(dst[i], op, inputs) {
				err = fmt.Errorf("%s of %d %T, in place %v: element %d, the %v of %v, is %v", kind, n, dst[i], inPlace, i, op, inputs, dst[i])
			}
		}
		return err
	})
}

func total(counts []int) (sum int) {
	for _, n := range counts {
		sum += n
	}
	return sum
}

var reductionKinds = []string{"AllReduce", "Reduce", "ReduceScatter", "ReduceScatterV", "Scan", "ExScan"}

func (o oracle[T]) checkAll(t *testing.T, w world, random *rand.Rand) {
	t.Helper()
	for _, op := range o.ops {
		for _, kind := range reductionKinds {
			if op != collective.Avg && kind != "AllReduce" && random.IntN(4) > 0 {
				continue
			}
			for _, n := range []int{period, 4200} {
				o.check(t, w, random, kind, op, n)
			}
		}
	}
}

type (
	celsius float32
	userID  uint32
)

func TestReductionsAgainstExactArithmetic(t *testing.T) {
	layouts := []string{"aab", "aaa", "aa", "ab", "abcde", "aabbcc"}
	if testing.Short() {
		layouts = layouts[:1]
	}
	for seed, layout := range layouts {
		t.Run(layout, func(t *testing.T) {
			w, random := newWorld(t, layout), rand.New(rand.NewPCG(uint64(seed), 11))
			for _, o := range []interface {
				checkAll(*testing.T, world, *rand.Rand)
			}{
				integerOracle[int8](8), integerOracle[uint8](8), integerOracle[int16](16), integerOracle[int32](32), integerOracle[userID](32),
				integerOracle[int64](64), integerOracle[uint64](64), integerOracle[int](64), integerOracle[uint](64),
				nativeOracle[celsius](23, 128), nativeOracle[float64](52, 1024),
				halfOracle(10, 16, collective.NewFloat16, collective.Float16.Float32),
				halfOracle(7, 128, collective.NewBFloat16, collective.BFloat16.Float32),
			} {
				o.checkAll(t, w, random)
			}
		})
	}
}

// These take several rounds of widening.
func TestLongAverages(t *testing.T) {
	w, random := newWorld(t, "aab"), rand.New(rand.NewPCG(1, 12))
	for _, kind := range reductionKinds {
		integerOracle[int8](8).check(t, w, random, kind, collective.Avg, 600_011)
	}
}

func averageOf[T collective.Number](t *testing.T, w world, want T, values ...T) {
	t.Helper()
	lengths := []int{1, 20_003, 270_001}
	if testing.Short() {
		lengths = lengths[:2]
	}
	for _, n := range lengths {
		w.must(t, func(c *collective.Comm) error {
			buf := make([]T, n) // one element is enough to need the wide form
			buf[n-1] = values[c.Rank()]
			if err := collective.AllReduce(t.Context(), c, buf, buf, collective.Avg); err != nil || buf[n-1] != want {
				return errors.Join(fmt.Errorf("the mean of %T %v, at length %d, is %v; want %v", want, values, n, buf[n-1], want), err)
			}
			return nil
		})
	}
}

func TestAverageAtTheLimits(t *testing.T) {
	const tiny32, tiny64 = math.SmallestNonzeroFloat32, math.SmallestNonzeroFloat64
	half, brain := collective.NewFloat16, collective.NewBFloat16
	onEveryTransport(t, func(t *testing.T, w world) {
		averageOf[uint8](t, w, 200, 200, 200, 200)
		averageOf[uint8](t, w, 88, 5, 255, 5) // only one rank's values are large
		averageOf[int8](t, w, -110, -100, -120, -111)
		averageOf[int64](t, w, math.MinInt64, math.MinInt64, math.MinInt64, math.MinInt64)
		averageOf[uint64](t, w, math.MaxUint64-1, math.MaxUint64, math.MaxUint64-1, math.MaxUint64)
		averageOf(t, w, half(65504), half(65504), half(65504), half(65504))
		averageOf(t, w, brain(0x1p127), brain(0x1.8p127), brain(0x1p127), brain(0x1p126))
		averageOf[float32](t, w, math.MaxFloat32, math.MaxFloat32, math.MaxFloat32, math.MaxFloat32)
		averageOf(t, w, 0x1p1023, 0x1.8p1023, 0x1p1023, 0x1p1022)

		averageOf[collective.Float16](t, w, 2, 1, 2, 3) // these are bits
		averageOf[float32](t, w, tiny32, tiny32, tiny32, tiny32)
		averageOf(t, w, 2*tiny64, tiny64, 2*tiny64, 3*tiny64)
	})
}

func TestAverageIsComparedAsTheCallThatWasMade(t *testing.T) {
	for _, n := range []int{2, 200_000} {
		for _, err := range newWorld(t, "ab").each(func(c *collective.Comm) error {
			buf := make([]float32, n+c.Rank())
			return collective.AllReduce(t.Context(), c, buf, buf, collective.Avg)
		}) {
			mustContain(t, mustBe[*collective.MismatchError](t, err), fmt.Sprintf("AllReduce(%d float32, Avg)", n), fmt.Sprint(n+1, " float32"))
		}
	}
}
