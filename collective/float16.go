package collective

import (
	"math"
	"strconv"
	"unsafe"

	"github.com/clusterenv/sdk/internal/cpu/reduce"
)

// A Float16 holds the bits of an IEEE 754 half-precision number, with 5 bits
// of exponent and 10 of fraction. Float16(x) takes x as bits; use [NewFloat16]
// to convert a value.
type Float16 uint16

// NewFloat16 returns the Float16 nearest to f, ties to even. A magnitude of
// 65520 or more becomes an infinity, and a NaN stays a NaN.
func NewFloat16(f float32) Float16 { return Float16(reduce.NarrowFloat16(f)) }

// Float32 returns the value of h, which is exact.
func (h Float16) Float32() float32 { return reduce.WidenFloat16(uint16(h)) }

// String returns h in as few decimal digits as tell it from its neighbours.
func (h Float16) String() string { return formatHalf(h, h.Float32(), NewFloat16) }

// A BFloat16 holds the bits of a bfloat16 number, the upper half of a float32,
// with 8 bits of exponent and 7 of fraction. BFloat16(x) takes x as bits; use
// [NewBFloat16] to convert a value.
type BFloat16 uint16

// NewBFloat16 returns the BFloat16 nearest to f, ties to even. A NaN stays a NaN.
func NewBFloat16(f float32) BFloat16 { return BFloat16(reduce.NarrowBFloat16(f)) }

// Float32 returns the value of h, which is exact.
func (h BFloat16) Float32() float32 { return reduce.WidenBFloat16(uint16(h)) }

// String returns h in as few decimal digits as tell it from its neighbours.
func (h BFloat16) String() string { return formatHalf(h, h.Float32(), NewBFloat16) }

// FromFloat32 rounds src into dst as [NewFloat16] or [NewBFloat16] does, with
// vector instructions where it can. Like copy, it returns the number of
// elements converted, which is the shorter of the two lengths.
func FromFloat32[T Float16 | BFloat16](dst []T, src []float32) int {
	n := min(len(dst), len(src))
	t, bits := halfBits(dst[:n])
	reduce.Narrow(t, bits, src)
	return n
}

// ToFloat32 converts src into dst, with vector instructions where it can.
// Like copy, it returns the number of elements converted, which is the shorter
// of the two lengths.
func ToFloat32[T Float16 | BFloat16](dst []float32, src []T) int {
	n := min(len(dst), len(src))
	t, bits := halfBits(src)
	reduce.Widen(t, dst[:n], bits)
	return n
}

func halfBits[T Float16 | BFloat16](s []T) (reduce.Type, []uint16) {
	bits := unsafe.Slice((*uint16)(unsafe.Pointer(unsafe.SliceData(s))), len(s))
	if _, ok := any(T(0)).(Float16); ok {
		return reduce.Float16, bits
	}
	return reduce.BFloat16, bits
}

// formatHalf rounds value, that of h, to the fewest digits that narrow turns
// back into h. A whole number below a million keeps all of its digits, so that
// the largest Float16 reads 65504 and not 65500.
func formatHalf[T comparable](h T, value float32, narrow func(float32) T) string {
	const enoughDigits = 5
	shown := float64(value)
	if shown != math.Trunc(shown) || math.Abs(shown) >= 1e6 {
		for digits := 1; digits <= enoughDigits; digits++ {
			rounded, err := strconv.ParseFloat(strconv.FormatFloat(shown, 'g', digits, 32), 32)
			if err == nil && narrow(float32(rounded)) == h {
				shown = rounded
				break
			}
		}
	}
	return strconv.FormatFloat(shown, 'g', -1, 32)
}
