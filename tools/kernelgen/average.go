package main

import (
	"math"

	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// Immediate operands.
const (
	towardZero     = 0x0b // of VROUNDPD
	oddDoublewords = 0xaa // of VPBLENDD
)

// int32Layout gives each 8- or 16-bit integer 32 bits, so that their sums do not wrap.
func int32Layout(r reduction) layout {
	bits, extend := r.bits(), asm.VPSRAD
	if r.unsigned() {
		extend = asm.VPSRLD
	}
	return layout{
		accumulated: "Int32",
		width:       32 / bits,
		load: func(m operand.Mem) (values []operand.Op) {
			packed := inRegister(m)
			for above := 32 - bits; above >= 0; above -= bits {
				v := asm.YMM()
				asm.VPSLLD(operand.U8(above), packed, v)
				extend(operand.U8(32-bits), v, v)
				values = append(values, v)
			}
			return values
		},
		pack: func(acc []vector) vector {
			for i, a := range acc { // each enters at the top, and pushes the others down
				asm.VPSLLD(operand.U8(32-bits), a, a)
				if i > 0 {
					asm.VPSRLD(operand.U8(bits), acc[0], acc[0])
					asm.VPOR(a, acc[0], acc[0])
				}
			}
			return acc[0]
		},
	}
}

// float64Layout holds 32-bit integers as float64, where their sums are exact.
// It converts by way of 2**52, whose last place is worth 1.
func float64Layout(r reduction) layout {
	var bias uint32
	if !r.unsigned() {
		bias = 1 << 31
	}
	exponent, flip := repeat64(math.Float64bits(1<<52)), repeat32(bias)
	offset, middle := repeat64(math.Float64bits(1<<52+float64(bias))), repeat64(math.Float64bits(3<<51))
	return layout{
		accumulated: "Float64",
		width:       2,
		load: func(m operand.Mem) []operand.Op {
			even, odd := asm.YMM(), asm.YMM()
			asm.VPXOR(m, flip, even)
			asm.VPSRLQ(operand.U8(32), even, odd)
			for _, v := range []vector{even, odd} {
				asm.VPBLENDD(operand.U8(oddDoublewords), exponent, v, v)
				asm.VSUBPD(offset, v, v)
			}
			return []operand.Op{even, odd}
		},
		pack: func(acc []vector) vector {
			for _, a := range acc {
				asm.VROUNDPD(operand.U8(towardZero), a, a)
				asm.VADDPD(middle, a, a)
			}
			asm.VPSLLQ(operand.U8(32), acc[1], acc[1])
			asm.VPBLENDD(operand.U8(oddDoublewords), acc[1], acc[0], acc[0])
			return acc[0]
		},
	}
}

// floatInstructions are those of one precision.
type floatInstructions struct {
	fromInteger                   instruction
	broadcast, add, sub, mul, div func(...operand.Op)
}

// divisionOf loads the divisor into a vector, and returns what divides the
// accumulators by it. The label prefixes those that it makes.
func divisionOf(r reduction, accumulated string, divisor reg.Register) func(label string, acc []vector) {
	f := floatInstructions{asm.VCVTSI2SDQ, asm.VBROADCASTSD, asm.VADDPD, asm.VSUBPD, asm.VMULPD, asm.VDIVPD}
	one := math.Float64bits(1)
	if accumulated == "Float32" {
		f = floatInstructions{asm.VCVTSI2SSQ, asm.VBROADCASTSS, asm.VADDPS, asm.VSUBPS, asm.VMULPS, asm.VDIVPS}
		one = uint64(math.Float32bits(1)) * (1<<32 + 1)
	}
	d := asm.YMM()
	asm.VXORPS(d.AsX(), d.AsX(), d.AsX())
	f.fromInteger(divisor, d.AsX(), d.AsX())
	f.broadcast(d.AsX(), d)
	if accumulated == "Int32" {
		return func(_ string, acc []vector) { divideInt32(acc, d) }
	}

	// The reciprocal of a power of two is exact, and multiplying by it is faster.
	reciprocal, otherBits := asm.YMM(), asm.GP64()
	f.div(d, repeat64(one), reciprocal)
	asm.LEAQ(operand.Mem{Base: divisor, Disp: -1}, otherBits)
	asm.ANDQ(divisor, otherBits)
	return func(label string, acc []vector) {
		if r.float() {
			stopUnlessFinite(f, acc)
		}
		asm.TESTQ(otherBits, otherBits)
		asm.JE(operand.LabelRef(label + "_multiply"))
		for _, a := range acc {
			f.div(d, a, a)
		}
		asm.JMP(operand.LabelRef(label + "_divided"))
		asm.Label(label + "_multiply")
		for _, a := range acc {
			f.mul(reciprocal, a, a)
		}
		asm.Label(label + "_divided")
	}
}

// stopUnlessFinite tests the sum of the accumulators: x-x is zero only for a
// finite x. Should that sum overflow by itself, the kernel merely stops early.
func stopUnlessFinite(f floatInstructions, acc []vector) {
	total := acc[0]
	for _, a := range acc[1:] {
		next := asm.YMM()
		f.add(a, total, next)
		total = next
	}
	zero := asm.YMM()
	f.sub(total, total, zero)
	asm.VPTEST(zero, zero)
	asm.JNE(operand.LabelRef(stopLabel))
}

// divideInt32 divides each half of a vector as float64, which makes the truncated quotient exact.
func divideInt32(acc []vector, d vector) {
	for _, a := range acc {
		high := asm.YMM()
		asm.VEXTRACTI128(operand.U8(1), a, high.AsX())
		for _, half := range []vector{a, high} {
			asm.VCVTDQ2PD(half.AsX(), half)
			asm.VDIVPD(d, half, half)
			asm.VCVTTPD2DQY(half, half.AsX())
		}
		asm.VINSERTI128(operand.U8(1), high.AsX(), a, a)
	}
}
