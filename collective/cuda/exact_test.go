package cuda_test

import (
	"math"
	"math/big"
	"math/rand/v2"
	"slices"
	"testing"
	"unsafe"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/collective/cuda"
	"github.com/clusterenv/sdk/internal/cpu/reduce"
)

// Every type and operation, on extreme and random values, against exact arithmetic.
func TestExactArithmetic(t *testing.T) {
	each(t, []job{
		{backend: cuda.Ring, hosts: "000", goroutines: true},
		{backend: cuda.Ring, hosts: "000", gpus: 1},
		{backend: cuda.Ring, hosts: "00112"},
		{backend: cuda.NCCL, hosts: "0"},
		{backend: cuda.NCCL, hosts: "00"},
		{backend: cuda.NCCL, hosts: "000"},
	}, func(r *rank) {
		c := r.join(cuda.WithPieces(1024, 2048))
		everyType(r, c, func(s anySuite) { s.extremes(11) })
		r.must(c.Close())
	})
}

// A format describes a float type.
type format struct{ largest, smallestNormal, epsilon float64 }

var formats = map[reduce.Type]format{
	reduce.Float16:  {65504, 0x1p-14, 0x1p-10},
	reduce.BFloat16: {0x1.fep127, 0x1p-126, 0x1p-7},
	reduce.Float32:  {math.MaxFloat32, 0x1p-126, 0x1p-23},
	reduce.Float64:  {math.MaxFloat64, 0x1p-1022, 0x1p-52},
}

func fromBits[T any](bits uint64) T { return *(*T)(unsafe.Pointer(&bits)) }

func (s *suite[T]) float(v T) float64 {
	if s.typ == reduce.Float64 {
		return float64(v)
	}
	return float64(s.to(v))
}

func (s *suite[T]) exact(v T) *big.Rat {
	switch {
	case s.to != nil:
		return new(big.Rat).SetFloat64(s.float(v))
	case v < 0:
		return new(big.Rat).SetInt64(int64(v))
	}
	return new(big.Rat).SetUint64(uint64(v))
}

// extremeInputs returns every rank's finite values. At first all ranks have the same
// special value; after that each has a special or a random one.
func (s *suite[T]) extremeInputs(seed uint64, n int) [][]T {
	sign := uint64(1) << (8*s.typ.Size() - 1)
	special := []T{0, fromBits[T](1), fromBits[T](sign), fromBits[T](sign + 1)}
	if f, ok := formats[s.typ]; !ok {
		special = append(special, fromBits[T](sign-1), fromBits[T](math.MaxUint64), fromBits[T](200))
	} else if s.typ == reduce.Float64 {
		special = append(special, T(f.largest), T(-f.largest), T(f.smallestNormal), 1)
	} else {
		special = append(special, s.from(float32(f.largest)), s.from(float32(-f.largest)), s.from(float32(f.smallestNormal)), s.from(1))
	}
	random := rand.New(rand.NewPCG(seed, uint64(s.typ)))
	all := make([][]T, s.size)
	for rank := range all {
		all[rank] = slices.Clone(special)
		for len(all[rank]) < n {
			v := fromBits[T](random.Uint64())
			if random.IntN(2) == 0 || s.to != nil && !(math.Abs(s.float(v)) <= formats[s.typ].largest) {
				v = special[random.IntN(len(special))]
			}
			all[rank] = append(all[rank], v)
		}
	}
	return all
}

func (s *suite[T]) extremes(seed uint64) {
	const chunk = 33
	ctx, n := s.Context(), chunk*s.size
	all := s.extremeInputs(seed, n)
	src, dst := s.a.Slice(0, n), s.b.Slice(0, n)
	s.must(cuda.CopyIn(ctx, s.comm, src, all[s.id]))
	verify := func(name string, op collective.Op, result cuda.Buffer[T], first int) {
		got := make([]T, result.Len())
		s.must(cuda.CopyOut(ctx, s.comm, got, result))
		for i := range got {
			var operands []T
			for _, values := range all {
				operands = append(operands, values[first+i])
			}
			if !s.right(got[i], operands, op) {
				s.Fatalf("%s, %v of %v, seed %d: element %d is %v, from %v", name, op, s.typ, seed, first+i, got[i], operands)
			}
		}
	}
	for _, op := range ops {
		s.must(cuda.AllReduce(ctx, s.comm, dst, src, op))
		verify("AllReduce", op, dst, 0)
		s.must(cuda.ReduceScatter(ctx, s.comm, dst.Slice(0, chunk), src, op))
		verify("ReduceScatter", op, dst.Slice(0, chunk), s.id*chunk)
	}
}

// right reports whether got is the exact result: wrapped or truncated for integers, and
// for floats rounded no worse than once for each operand.
func (s *suite[T]) right(got T, operands []T, op collective.Op) bool {
	want, magnitude, ranks := s.exact(operands[0]), new(big.Rat), big.NewRat(int64(len(operands)), 1)
	for i, operand := range operands {
		v := s.exact(operand)
		magnitude.Add(magnitude, new(big.Rat).Abs(v))
		switch {
		case i == 0:
		case op == collective.Prod:
			want.Mul(want, v)
		case op == collective.Sum || op == collective.Avg:
			want.Add(want, v)
		case op == collective.Min == (v.Cmp(want) < 0):
			want = v
		}
	}
	if op == collective.Avg {
		want.Quo(want, ranks)
		magnitude.Quo(magnitude, ranks)
	}
	f, isFloat := formats[s.typ]
	if !isFloat {
		whole := new(big.Int).Quo(want.Num(), want.Denom())
		return got == fromBits[T](whole.And(whole, new(big.Int).SetUint64(math.MaxUint64)).Uint64())
	}

	n := float64(len(operands))
	scale, _ := magnitude.Float64()
	switch op {
	case collective.Min, collective.Max:
		exact, _ := want.Float64()
		return s.float(got) == exact
	case collective.Sum:
		if scale*(1+n*f.epsilon) > f.largest {
			return true // it may overflow in some order
		}
	case collective.Prod:
		above, below := 1.0, 1.0
		for _, operand := range operands {
			above, below = above*max(1, math.Abs(s.float(operand))), below*min(1, math.Abs(s.float(operand)))
		}
		if above > f.largest/2 || below < 2*f.smallestNormal {
			return true // it may leave the range in some order
		}
		scale, _ = new(big.Rat).Abs(want).Float64()
	}
	result := s.exact(got)
	if result == nil {
		return false // it is not finite
	}
	off, _ := result.Abs(result.Sub(result, want)).Float64()
	return off <= n*f.epsilon*max(scale, f.smallestNormal)
}
