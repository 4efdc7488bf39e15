package reduce

import (
	"bytes"
	"math"
	"math/big"
	"math/rand/v2"
	"slices"
	"testing"
)

// sumInSteps adds the sources one at a time, as hosts in a ring do, and divides at the last.
func sumInSteps(t Type, srcs [][]byte, divisor int) []byte {
	sum := bytes.Clone(srcs[0])
	for _, src := range srcs[1 : len(srcs)-1] {
		For(t, Sum).Reduce(sum, [][]byte{sum, src}, 1)
	}
	For(t, Sum).Reduce(sum, [][]byte{sum, srcs[len(srcs)-1]}, divisor)
	return sum
}

func wideMean(t Type, srcs [][]byte) []byte {
	wide, parts := Wide(t)
	expanded := make([][]byte, len(srcs))
	for s, src := range srcs {
		expanded[s] = make([]byte, len(src)/t.Size()*parts*wide.Size())
		Expand(t, expanded[s], src)
	}
	mean := make([]byte, len(srcs[0]))
	Mean(t, mean, sumInSteps(wide, expanded, 1), len(srcs))
	return mean
}

// checkMean holds got against exact arithmetic. A float may be off by one last
// place for each source, at the size of the mean of the magnitudes.
func checkMean(t *testing.T, typ Type, got []byte, srcs [][]byte) {
	t.Helper()
	if !isFloat(typ) {
		if problem := difference(typ, got, reference(typ, Sum, srcs, len(srcs))); problem != "" {
			t.Fatalf("%v, %d sources: %s", typ, len(srcs), problem)
		}
		return
	}
	exact := func(v float64) *big.Float { return big.NewFloat(v).SetPrec(2200) }
	for i := range len(got) / typ.Size() {
		sum, special, scale := exact(0), 0.0, 0.0
		for _, src := range srcs {
			if v := floatValue(typ, element(typ, src, i)); math.IsNaN(v - v) {
				special += v
			} else {
				sum.Add(sum, exact(v))
				scale += math.Ldexp(math.Abs(v), -fractionBits(typ))
			}
		}
		want, _ := sum.Quo(sum, exact(float64(len(srcs)))).Float64()
		mean := floatValue(typ, element(typ, got, i))
		if special != 0 && mean != special && math.IsNaN(mean) != math.IsNaN(special) ||
			special == 0 && !(math.Abs(mean-want) <= scale+max(floatValue(typ, 1)/2, math.SmallestNonzeroFloat64)) && mean != floatValue(typ, floatBits(typ, want)) {
			t.Fatalf("%v, %d sources: element %d is %v; want %v", typ, len(srcs), i, mean, want+special)
		}
	}
}

func TestMeansAgainstExactArithmetic(t *testing.T) {
	for typ := range Opaque {
		rng := rand.New(rand.NewPCG(2, uint64(typ)))
		edges := edgeValues(typ)
		for _, count := range []int{2, 3, 7, 16} {
			srcs := randomSources(rng, typ, count, 600)
			for _, src := range srcs {
				for i := range 200 {
					setElement(typ, src, i, edges[rng.IntN(len(edges))])
				}
			}
			oneStep := make([]byte, len(srcs[0]))
			For(typ, Avg).Reduce(oneStep, srcs, count)
			checkMean(t, typ, oneStep, srcs)
			checkMean(t, typ, wideMean(typ, srcs), srcs)
		}
	}
}

func TestMeanOfEqualExtremesIsThatValue(t *testing.T) {
	for typ := range Opaque {
		extremes := edgeValues(typ)
		if isFloat(typ) {
			sign := uint64(1) << (8*typ.Size() - 1)
			largest := sign - 1<<fractionBits(typ) - 1
			extremes = []uint64{0, sign, 1, sign | 1, 3, largest, sign | largest}
		}
		src := make([]byte, 64*typ.Size())
		for i := range 64 {
			setElement(typ, src, i, extremes[i%len(extremes)])
		}
		for _, count := range []int{2, 3, 4} {
			srcs, oneStep := slices.Repeat([][]byte{src}, count), make([]byte, len(src))
			For(typ, Avg).Reduce(oneStep, srcs, count)
			if problem := difference(typ, oneStep, src) + difference(typ, wideMean(typ, srcs), src); problem != "" {
				t.Errorf("%v, %d sources: %s", typ, count, problem)
			}
		}
		srcs := slices.Repeat([][]byte{src[:len(extremes)*typ.Size()]}, 3000)
		checkMean(t, typ, wideMean(typ, srcs), srcs)
	}
}

func TestSumFits(t *testing.T) {
	for typ := range Opaque {
		width := 8 * typ.Size()
		values := edgeValues(typ)
		for shift := range width { // every leading bit, of both signs
			ones := uint64(math.MaxUint64) >> (64 - width) >> shift
			values = append(values, ones, ^ones, ones>>1|1<<(width-1))
			if isFloat(typ) {
				values = append(values, 1<<(width-1)-1-uint64(shift)<<fractionBits(typ))
			}
		}
		for _, n := range []int{2, 3, 8, 9, 100, 300} {
			accepted := 0
			for i, bits := range values {
				src := make([]byte, 41*typ.Size())
				setElement(typ, src, i%41, bits)
				if SumFits(typ, src, n) {
					accepted++
					srcs := slices.Repeat([][]byte{src[i%41*typ.Size():][:typ.Size()]}, n)
					checkMean(t, typ, sumInSteps(typ, srcs, n), srcs)
				}
			}
			if n < 100 && accepted < len(values)/8 {
				t.Errorf("%v: only %d of %d values fit a sum of %d", typ, accepted, len(values), n)
			}
		}
	}
}

func TestFinite(t *testing.T) {
	for _, typ := range []Type{Float16, BFloat16, Float32, Float64} {
		for i, bits := range edgeValues(typ) {
			src := make([]byte, 38*typ.Size())
			setElement(typ, src, i, bits)
			if v := floatValue(typ, bits); Finite(typ, src) == math.IsNaN(v*0) {
				t.Errorf("%v: wrong for %v", typ, v)
			}
		}
	}
}

func BenchmarkSumFits(b *testing.B) {
	for _, typ := range []Type{Float32, Int32} {
		b.Run(typ.String(), func(b *testing.B) {
			src := make([]byte, 1<<20)
			b.SetBytes(int64(len(src)))
			for b.Loop() {
				SumFits(typ, src, 8)
			}
		})
	}
}
