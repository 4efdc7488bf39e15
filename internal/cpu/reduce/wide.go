package reduce

import (
	"encoding/binary"
	"math"
	"math/bits"
)

// An average that is summed in several steps keeps its partial sums in buffers.
// Where SumFits is true of every operand, those can have the operands' own type.
// Otherwise the operands are expanded to a wide form, which is summed like any
// other buffer, and Mean turns the sum into the result.

// SumFits reports whether src's elements are so small that no sum of n such
// elements, in any order, wraps or overflows.
func SumFits(t Type, src []byte, n int) bool {
	width, growth := 8*t.Size(), bits.Len(uint(n-1))
	if growth >= width {
		return false
	}
	// Each test is of all the elements in a 64-bit word at once.
	each := func(v uint64) uint64 { return math.MaxUint64 / (math.MaxUint64 >> (64 - width)) * v }
	sign, top := uint64(1)<<(width-1), (uint64(1)<<growth-1)<<(width-growth)
	var tail [32]byte
	whole := len(src) &^ (len(tail) - 1)
	copy(tail[:], src[whole:])
	switch {
	case t.float():
		// Rounding can at most double a sum, and the largest exponent is for infinity.
		fraction := [numTypes]int{Float16: 10, BFloat16: 7, Float32: 23, Float64: 52}[t]
		magnitude, margin := each(sign-1), each(uint64(growth+3)<<fraction)
		return (orOfSums(src[:whole], magnitude, margin)|orOfSums(tail[:], magnitude, margin))&each(sign) == 0
	case t == Uint8 || t == Uint32 || t == Uint64:
		return (orOfSums(src[:whole], math.MaxUint64, 0)|orOfSums(tail[:], math.MaxUint64, 0))&each(top) == 0
	}
	return (orOfChanges(src[:whole])|orOfChanges(tail[:]))&each(top) == 0
}

// orOfSums joins word&mask + addend for all the words of b, whose length is a multiple of 32.
func orOfSums(b []byte, mask, addend uint64) (or uint64) {
	for w := elements[uint64](b); len(w) >= 4; w = w[4:] {
		or |= (w[0]&mask + addend) | (w[1]&mask + addend) | ((w[2]&mask + addend) | (w[3]&mask + addend))
	}
	return or
}

// orOfChanges returns the bits that differ from the next lower one in any word of b.
func orOfChanges(b []byte) (or uint64) {
	for ; len(b) >= 8; b = b[8:] {
		word := binary.LittleEndian.Uint64(b)
		or |= word ^ word<<1
	}
	return or
}

// Wide returns the wide form of t: each element becomes parts elements of type wide.
func Wide(t Type) (wide Type, parts int) {
	switch t {
	case Int8, Uint8:
		return Int32, 1
	case Int64, Uint64: // the high and the low 32 bits
		return Int64, 2
	case Float16:
		return Float32, 1
	case BFloat16, Float32:
		return Float64, 1
	case Float64: // a large value over headroom, or any other as it is
		return Float64, 2
	}
	return Int64, 1
}

// Expand writes the wide form of src, which has elements of type t, to the start of wide.
func Expand(t Type, wide, src []byte) {
	switch t {
	case Int8:
		convert(elements[int32](wide), elements[int8](src))
	case Uint8:
		convert(elements[int32](wide), src)
	case Int16:
		convert(elements[int64](wide), elements[int16](src))
	case Int32:
		convert(elements[int64](wide), elements[int32](src))
	case Uint32:
		convert(elements[int64](wide), elements[uint32](src))
	case Int64:
		expandLongs(elements[int64](wide), elements[int64](src))
	case Uint64:
		expandLongs(elements[int64](wide), elements[uint64](src))
	case Float16:
		Widen(t, elements[float32](wide[:2*len(src)]), elements[uint16](src))
	case BFloat16:
		out := elements[float64](wide)
		for i, h := range elements[uint16](src) {
			out[i] = float64(WidenBFloat16(h))
		}
	case Float32:
		convert(elements[float64](wide), elements[float32](src))
	case Float64:
		out := elements[float64](wide)
		for i, v := range elements[float64](src) {
			if out[2*i], out[2*i+1] = 0, v; math.Abs(v) > math.MaxFloat64/headroom {
				out[2*i], out[2*i+1] = v/headroom, 0
			}
		}
	}
}

// Mean fills dst, which has elements of type t, from the sum of n wide forms.
func Mean(t Type, dst, wide []byte, n int) {
	switch t {
	case Int8, Uint8:
		divide(dst, elements[int32](wide), int32(n))
	case Int16:
		divide(elements[int16](dst), elements[int64](wide), int64(n))
	case Int32, Uint32:
		divide(elements[uint32](dst), elements[int64](wide), int64(n))
	case Int64, Uint64:
		out, sums := elements[uint64](dst), elements[int64](wide)
		for i := range out {
			out[i] = longQuotient(sums[2*i], sums[2*i+1], n)
		}
	case Float16:
		const largest = 65504
		out, sums := elements[uint16](dst), elements[float32](wide)
		for i := range out {
			out[i] = NarrowFloat16(float32(clamp(float64(sums[i]/float32(n)), largest)))
		}
	case BFloat16:
		out, sums := elements[uint16](dst), elements[float64](wide)
		for i := range out {
			out[i] = NarrowBFloat16(float32(sums[i] / float64(n)))
		}
	case Float32:
		divide(elements[float32](dst), elements[float64](wide), float64(n))
	case Float64:
		out, sums := elements[float64](dst), elements[float64](wide)
		for i := range out {
			large, small := sums[2*i], sums[2*i+1]
			if out[i] = small / float64(n); large != 0 {
				out[i] = clamp((large+float64(small/headroom))/float64(n), math.MaxFloat64/headroom) * headroom
			}
		}
	}
}

func convert[Wide, T number](wide []Wide, src []T) {
	wide = wide[:len(src)]
	for i, v := range src {
		wide[i] = Wide(v)
	}
}

func expandLongs[T int64 | uint64](wide []int64, src []T) {
	for i, v := range src {
		wide[2*i], wide[2*i+1] = int64(v>>32), int64(uint32(v))
	}
}

func divide[T, Wide number](dst []T, sums []Wide, n Wide) {
	for i, sum := range sums[:len(dst)] {
		dst[i] = T(sum / n)
	}
}
