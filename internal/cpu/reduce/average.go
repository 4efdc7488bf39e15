package reduce

import (
	"math"
	"math/bits"
	"unsafe"
)

// headroom is the factor by which float64 values shrink so that no sum of them overflows.
const headroom = 0x1p64

// average sets dst[from:] to the sum of the sources over divisor, with no wrap or overflow.
func average(t Type, dst []byte, srcs [][]byte, from, divisor int) {
	switch t {
	case Int8:
		averageIntegers[int8](dst, srcs, from, divisor)
	case Uint8:
		averageIntegers[uint8](dst, srcs, from, divisor)
	case Int16:
		averageIntegers[int16](dst, srcs, from, divisor)
	case Int32:
		averageIntegers[int32](dst, srcs, from, divisor)
	case Uint32:
		averageIntegers[uint32](dst, srcs, from, divisor)
	case Int64:
		averageLongs[int64](dst, srcs, from, divisor)
	case Uint64:
		averageLongs[uint64](dst, srcs, from, divisor)
	case Float32:
		averageFloats[float32](t, dst, srcs, from, divisor)
	case Float64:
		averageFloats[float64](t, dst, srcs, from, divisor)
	default:
		reduceHalves(t, Sum, dst, srcs, from, divisor)
	}
}

// averageIntegers is for types of up to 32 bits, whose sums fit an int64.
func averageIntegers[T integer](dst []byte, srcs [][]byte, from, divisor int) {
	step := blockLen * int(unsafe.Sizeof(T(0)))
	for lo := from; lo < len(dst); lo += step {
		hi := min(lo+step, len(dst))
		var sums [blockLen]int64
		for _, src := range srcs {
			for i, v := range elements[T](src[lo:hi]) {
				sums[i] += int64(v)
			}
		}
		out := elements[T](dst[lo:hi])
		for i := range out {
			out[i] = T(sums[i] / int64(divisor))
		}
	}
}

// averageLongs sums the high and the low 32 bits apart.
func averageLongs[T int64 | uint64](dst []byte, srcs [][]byte, from, divisor int) {
	for lo := from; lo < len(dst); lo += 8 * blockLen {
		hi := min(lo+8*blockLen, len(dst))
		var high, low [blockLen]int64
		for _, src := range srcs {
			for i, v := range elements[T](src[lo:hi]) {
				high[i] += int64(v >> 32)
				low[i] += int64(uint32(v))
			}
		}
		out := elements[T](dst[lo:hi])
		for i := range out {
			out[i] = T(longQuotient(high[i], low[i], divisor))
		}
	}
}

// longQuotient returns the low 64 bits of (high<<32 + low) / divisor, truncated. Low is not negative.
func longQuotient(high, low int64, divisor int) uint64 {
	lo, carry := bits.Add64(uint64(high)<<32, uint64(low), 0)
	hi := uint64(high>>32) + carry
	negative := int64(hi) < 0
	if negative {
		lo, carry = bits.Sub64(0, lo, 0)
		hi = -hi - carry
	}
	if hi >= uint64(divisor) {
		hi %= uint64(divisor)
	}
	quotient, _ := bits.Div64(hi, lo, uint64(divisor))
	if negative {
		return -quotient
	}
	return quotient
}

func averageFloats[T float32 | float64](t Type, dst []byte, srcs [][]byte, from, divisor int) {
	var block [blockLen]T
	for lo := from; lo < len(dst); lo += int(unsafe.Sizeof(block)) {
		hi := min(lo+int(unsafe.Sizeof(block)), len(dst))
		sums := fold(Sum, block[:], srcs, lo, hi)
		divideFloats(t, sums, srcs, lo, divisor)
		copy(elements[T](dst[lo:hi]), sums)
	}
}

// divideFloats divides sums, those of the sources' elements from offset on. It
// goes back to the sources for a sum that is not finite.
func divideFloats[T float32 | float64](t Type, sums []T, srcs [][]byte, offset, divisor int) {
	for i, sum := range sums {
		if finite(float64(sum)) {
			sums[i] = sum / T(divisor)
		} else {
			sums[i] = T(averageLarge(t, srcs, offset+i*t.Size(), divisor))
		}
	}
}

// averageLarge averages the element at offset with more range than its type has.
func averageLarge(t Type, srcs [][]byte, offset, divisor int) float64 {
	var sum float64
	for _, src := range srcs {
		switch b := src[offset:][:t.Size()]; t {
		case Float16:
			sum += float64(WidenFloat16(elements[uint16](b)[0]))
		case BFloat16:
			sum += float64(WidenBFloat16(elements[uint16](b)[0]))
		case Float32:
			sum += float64(elements[float32](b)[0])
		default:
			sum += float64(elements[float64](b)[0] / headroom) // the conversion forbids a fused multiply-add
		}
	}
	if t == Float64 {
		return clamp(sum/float64(divisor), math.MaxFloat64/headroom) * headroom
	}
	return sum / float64(divisor)
}

func finite(v float64) bool { return math.Abs(v) <= math.MaxFloat64 }

// clamp brings back a finite mean that rounding has taken past the largest value of its type.
func clamp(mean, largest float64) float64 {
	if finite(mean) {
		return max(-largest, min(mean, largest))
	}
	return mean
}
