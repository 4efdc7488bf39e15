package reduce

import (
	"math"
	"math/bits"
	"unsafe"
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
	if t.Float() { // rounding can at most double a sum
		return belowInfinity(t, src, growth+2)
	}
	top := repeat(t, (1<<growth-1)<<(width-growth))
	whole, tail := splitWords(src)
	if t == Uint8 || t == Uint32 || t == Uint64 {
		return (orOfSums(whole, top, 0) | orOfSums(tail[:], top, 0)) == 0
	}
	return (orOfChanges(whole)|orOfChanges(tail[:]))&top == 0
}

// Finite reports whether src, which holds floats, has no infinity and no NaN.
func Finite(t Type, src []byte) bool { return belowInfinity(t, src, 0) }

// belowInfinity reports whether every element stays finite when its exponent grows by the given number.
func belowInfinity(t Type, src []byte, growth int) bool {
	fraction := [numTypes]int{Float16: 10, BFloat16: 7, Float32: 23, Float64: 52}[t]
	sign := repeat(t, 1<<(8*t.Size()-1))
	margin := repeat(t, uint64(growth+1)<<fraction) // carries into the sign from the exponent of infinity
	whole, tail := splitWords(src)
	return (orOfSums(whole, ^sign, margin)|orOfSums(tail[:], ^sign, margin))&sign == 0
}

// repeat returns a word of elements that all have the bits v. The tests here take a word at a time.
func repeat(t Type, v uint64) uint64 {
	for width := 8 * t.Size(); width < 64; width *= 2 {
		v |= v << width
	}
	return v
}

// splitWords returns the words of b in fours, and the rest padded with zeros.
func splitWords(b []byte) (whole []uint64, tail [4]uint64) {
	n := len(b) &^ 31
	copy(unsafe.Slice((*byte)(unsafe.Pointer(&tail)), 32), b[n:])
	return elements[uint64](b[:n]), tail
}

// orOfSums joins word&mask + addend for all the words.
func orOfSums(words []uint64, mask, addend uint64) (or uint64) {
	for i := 0; i < len(words)-3; i += 4 {
		w := words[i : i+4 : i+4]
		or |= (w[0]&mask + addend) | (w[1]&mask + addend) | ((w[2]&mask + addend) | (w[3]&mask + addend))
	}
	return or
}

// orOfChanges returns the bits that differ from the next lower one in any of the words.
func orOfChanges(words []uint64) (or uint64) {
	for _, w := range words {
		or |= w ^ w<<1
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
