package reduce

import "math"

// Fields and landmarks of a float32, as bits.
const (
	signBit  = 1 << 31
	infinity = 0xff << 23

	float16Rebias    = (127 - 15) << 23 // the difference of the exponent biases
	float16MinNormal = (127 - 14) << 23 // 2**-14
	float16Overflow  = 0x477ff000       // 65520, halfway from the largest float16 to 2**16
)

// NarrowFloat16 returns the IEEE 754 binary16 nearest to f, ties to even.
// A NaN keeps its sign and the top of its payload, and is made quiet.
func NarrowFloat16(f float32) uint16 {
	bits := math.Float32bits(f)
	sign, abs := uint16(bits&signBit>>16), bits&^signBit
	switch {
	case abs > infinity:
		return sign | 0x7e00 | uint16(abs>>13&0x3ff)
	case abs >= float16Overflow:
		return sign | 0x7c00
	case abs < float16MinNormal:
		// The last place of a float32 in [0.5, 1) is worth 2**-24, as that of
		// a subnormal float16 is, so the addition does the rounding.
		return sign | uint16(math.Float32bits(math.Float32frombits(abs)+0.5))
	}
	return sign | uint16(roundShift(abs-float16Rebias, 13))
}

// WidenFloat16 returns the value of the binary16 h, which is exact.
func WidenFloat16(h uint16) float32 {
	sign, abs := uint32(h&0x8000)<<16, uint32(h&0x7fff)
	switch {
	case abs >= 0x7c00:
		return math.Float32frombits(sign | infinity | abs<<13)
	case abs < 0x400:
		return math.Float32frombits(sign | math.Float32bits(float32(abs)*0x1p-24))
	}
	return math.Float32frombits(sign | (abs<<13 + float16Rebias))
}

// NarrowBFloat16 returns the bfloat16 nearest to f, ties to even.
// A NaN keeps its sign and the top of its payload, and is made quiet.
func NarrowBFloat16(f float32) uint16 {
	bits := math.Float32bits(f)
	if bits&^signBit > infinity {
		return uint16(bits>>16) | 0x40
	}
	return uint16(roundShift(bits, 16))
}

// WidenBFloat16 returns the value of the bfloat16 h, which is exact.
func WidenBFloat16(h uint16) float32 { return math.Float32frombits(uint32(h) << 16) }

// roundShift returns bits / 2**n, rounded to nearest, ties to even.
func roundShift(bits uint32, n uint) uint32 {
	return (bits + 1<<(n-1) - 1 + bits>>n&1) >> n
}

func narrow(t Type, dst []uint16, src []float32) {
	src = src[:len(dst)]
	if t == Float16 {
		for i, f := range src {
			dst[i] = NarrowFloat16(f)
		}
		return
	}
	for i, f := range src {
		dst[i] = NarrowBFloat16(f)
	}
}

func widen(t Type, dst []float32, src []uint16) {
	src = src[:len(dst)]
	if t == Float16 {
		for i, h := range src {
			dst[i] = WidenFloat16(h)
		}
		return
	}
	for i, h := range src {
		dst[i] = WidenBFloat16(h)
	}
}
