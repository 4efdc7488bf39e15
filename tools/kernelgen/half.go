package main

import (
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// Immediate operands.
const (
	roundToEven = 0    // of VCVTPS2PH
	unordered   = 3    // of VCMPPS
	oddWords    = 0xaa // of VPBLENDW
	swapMiddle  = 0xd8 // of VPERMQ
)

// A layout moves elements between one vector in memory and the width
// accumulators that hold them.
type layout struct {
	accumulated string // the type in the accumulators
	width       int
	load        func(operand.Mem) []operand.Op
	pack        func([]vector) vector
}

// layoutOf loads the constants that the layout of r needs, and returns it.
func layoutOf(r reduction) layout {
	switch {
	case r.typ == "Float16":
		return layout{"Float32", 2, loadFloat16, packFloat16}
	case r.typ == "BFloat16":
		return bfloat16Layout()
	case r.op == "Avg" && r.bits() < 32:
		return int32Layout(r)
	case r.op == "Avg" && !r.float():
		return float64Layout(r)
	}
	return layout{
		accumulated: r.typ,
		width:       1,
		load:        func(m operand.Mem) []operand.Op { return []operand.Op{m} },
		pack:        func(acc []vector) vector { return acc[0] },
	}
}

func loadFloat16(m operand.Mem) []operand.Op {
	low, high := asm.YMM(), asm.YMM()
	asm.VCVTPH2PS(m, low)
	asm.VCVTPH2PS(m.Offset(vectorBytes/2), high)
	return []operand.Op{low, high}
}

func packFloat16(acc []vector) vector {
	for _, a := range acc {
		asm.VCVTPS2PH(operand.U8(roundToEven), a, a.AsX())
	}
	asm.VINSERTI128(operand.U8(1), acc[1].AsX(), acc[0], acc[0])
	return acc[0]
}

// bfloat16Layout keeps even and odd elements apart, which needs no shuffle.
// Rounding ignores NaNs: one that is computed from bfloat16 values has a low
// half of zero, so nothing carries out of it.
func bfloat16Layout() layout {
	highHalves, round := repeat32(0xffff0000), bfloat16Rounding()
	return layout{
		accumulated: "Float32",
		width:       2,
		load: func(m operand.Mem) []operand.Op {
			even, odd := asm.YMM(), inRegister(m)
			asm.VPSLLD(operand.U8(16), odd, even)
			asm.VPAND(highHalves, odd, odd)
			return []operand.Op{even, odd}
		},
		pack: func(acc []vector) vector {
			even, odd := round(acc[0]), round(acc[1])
			asm.VPSRLD(operand.U8(16), even, even)
			asm.VPBLENDW(operand.U8(oddWords), odd, even, even)
			return even
		},
	}
}

// bfloat16Rounding returns what rounds each element to its high half, ties to even.
func bfloat16Rounding() func(vector) vector {
	one, belowHalf := repeat32(1), repeat32(0x7fff)
	return func(v vector) vector {
		r := asm.YMM()
		asm.VPSRLD(operand.U8(16), v, r)
		asm.VPAND(one, r, r)
		asm.VPADDD(belowHalf, r, r)
		asm.VPADDD(v, r, r)
		return r
	}
}

func emitConversions() {
	emitWiden("Float16", loadFloat16)
	emitWiden("BFloat16", func(m operand.Mem) []operand.Op {
		var values []operand.Op
		for i := range 2 {
			v := asm.YMM()
			asm.VPMOVZXWD(m.Offset(i*vectorBytes/2), v)
			asm.VPSLLD(operand.U8(16), v, v)
			values = append(values, v)
		}
		return values
	})
	emitNarrow("Float16", func() func([]vector) vector { return packFloat16 })
	emitNarrow("BFloat16", func() func([]vector) vector {
		quietBit, round := repeat32(1<<22), bfloat16Rounding()
		return func(values []vector) vector {
			for _, v := range values {
				rounded, isNaN := round(v), asm.YMM()
				asm.VCMPPS(operand.U8(unordered), v, v, isNaN)
				asm.VPOR(quietBit, v, v)
				asm.VBLENDVPS(isNaN, v, rounded, v)
				asm.VPSRLD(operand.U8(16), v, v)
			}
			asm.VPACKUSDW(values[1], values[0], values[0])
			asm.VPERMQ(operand.U8(swapMiddle), values[0], values[0])
			return values[0]
		}
	})
}

// The conversions take n, the bytes of 16-bit values, a whole number of vectors.

func emitWiden(typ string, load func(operand.Mem) []operand.Op) {
	function("widen"+typ+"Vectors", "func(dst *float32, src *uint16, n int)")
	dst, src, n := asm.Load(asm.Param("dst"), asm.GP64()), asm.Load(asm.Param("src"), asm.GP64()), asm.Load(asm.Param("n"), asm.GP64())
	offset := zeroed()
	loop(offset, n, accumulators/2, func(_ string, vectors int) {
		for i, m := range span(src, offset, vectors) {
			for j, v := range load(m) {
				asm.VMOVDQU(v, operand.Mem{Base: dst, Index: offset, Scale: 2, Disp: (2*i + j) * vectorBytes})
			}
		}
	})
	leave()
}

func emitNarrow(typ string, prepare func() (pack func([]vector) vector)) {
	function("narrow"+typ+"Vectors", "func(dst *uint16, src *float32, n int)")
	dst, src, n := asm.Load(asm.Param("dst"), asm.GP64()), asm.Load(asm.Param("src"), asm.GP64()), asm.Load(asm.Param("n"), asm.GP64())
	offset, pack := zeroed(), prepare()
	loop(offset, n, accumulators/2, func(_ string, vectors int) {
		for i, m := range span(dst, offset, vectors) {
			wide := operand.Mem{Base: src, Index: offset, Scale: 2, Disp: 2 * i * vectorBytes}
			asm.VMOVDQU(pack([]vector{inRegister(wide), inRegister(wide.Offset(vectorBytes))}), m)
		}
	})
	leave()
}

// emitHasF16C writes the one feature test that x/sys/cpu lacks.
func emitHasF16C() {
	const featureLeaf, f16cBit = 1, 29
	function("hasF16C", "func() bool")
	asm.MOVL(operand.U32(featureLeaf), reg.EAX)
	asm.XORL(reg.ECX, reg.ECX)
	asm.CPUID()
	asm.BTL(operand.U8(f16cBit), reg.ECX)
	asm.SETCS(reg.AL)
	asm.Store(reg.AL, asm.ReturnIndex(0))
	asm.RET()
}
