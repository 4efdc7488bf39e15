package main

import (
	"math"

	"github.com/mmcloughlin/avo/operand"
)

// An arithmetic applies one operation to vectors.
type arithmetic struct {
	combine func(acc vector, v operand.Op) // acc = acc op v; it may overwrite a v that is in a register
	flip    vector                         // if set, the bits to invert in every input and in the result
}

func (a arithmetic) flipped(v operand.Op) operand.Op {
	if a.flip == nil {
		return v
	}
	r := asm.YMM()
	asm.VPXOR(v, a.flip, r)
	return r
}

func (a arithmetic) unflip(acc vector) {
	if a.flip != nil {
		asm.VPXOR(a.flip, acc, acc)
	}
}

// An instruction sets dst = a op b.
type instruction func(b, a, dst operand.Op)

func variadic(f func(...operand.Op)) instruction { return func(b, a, dst operand.Op) { f(b, a, dst) } }

// direct holds the operations that are one instruction.
var direct = map[reduction]instruction{
	{"Int8", "Sum"}:     variadic(asm.VPADDB),
	{"Int8", "Min"}:     variadic(asm.VPMINSB),
	{"Int8", "Max"}:     variadic(asm.VPMAXSB),
	{"Int8", "And"}:     asm.VPAND,
	{"Int8", "Or"}:      asm.VPOR,
	{"Int8", "Xor"}:     asm.VPXOR,
	{"Uint8", "Min"}:    variadic(asm.VPMINUB),
	{"Uint8", "Max"}:    variadic(asm.VPMAXUB),
	{"Int16", "Sum"}:    variadic(asm.VPADDW),
	{"Int16", "Prod"}:   variadic(asm.VPMULLW),
	{"Int16", "Min"}:    variadic(asm.VPMINSW),
	{"Int16", "Max"}:    variadic(asm.VPMAXSW),
	{"Int32", "Sum"}:    variadic(asm.VPADDD),
	{"Int32", "Prod"}:   variadic(asm.VPMULLD),
	{"Int32", "Min"}:    variadic(asm.VPMINSD),
	{"Int32", "Max"}:    variadic(asm.VPMAXSD),
	{"Uint32", "Min"}:   variadic(asm.VPMINUD),
	{"Uint32", "Max"}:   variadic(asm.VPMAXUD),
	{"Int64", "Sum"}:    variadic(asm.VPADDQ),
	{"Float32", "Sum"}:  variadic(asm.VADDPS),
	{"Float32", "Prod"}: variadic(asm.VMULPS),
	{"Float64", "Sum"}:  variadic(asm.VADDPD),
	{"Float64", "Prod"}: variadic(asm.VMULPD),
}

// arithmeticOf loads the constants that op needs, and returns its arithmetic.
func arithmeticOf(typ, op string) arithmetic {
	if op == "Avg" {
		op = "Sum"
	}
	if instr, ok := direct[reduction{typ, op}]; ok {
		return arithmetic{combine: func(acc vector, v operand.Op) { instr(v, acc, acc) }}
	}
	switch (reduction{typ, op}) {
	case reduction{"Int8", "Prod"}:
		return arithmetic{combine: product8(repeat32(0x00ff00ff))}
	case reduction{"Int64", "Prod"}:
		return arithmetic{combine: product64}
	case reduction{"Int64", "Min"}:
		return arithmetic{combine: minInt64}
	case reduction{"Float32", "Min"}:
		return arithmetic{combine: minFloat(asm.VMINPS)}
	case reduction{"Float64", "Min"}:
		return arithmetic{combine: minFloat(asm.VMINPD)}

	// Each of the rest is a minimum, once a flip has put the values in its order.
	case reduction{"Int64", "Max"}:
		return arithmetic{combine: minInt64, flip: repeat64(math.MaxUint64)}
	case reduction{"Uint64", "Min"}:
		return arithmetic{combine: minInt64, flip: repeat64(1 << 63)}
	case reduction{"Uint64", "Max"}:
		return arithmetic{combine: minInt64, flip: repeat64(math.MaxInt64)}
	case reduction{"Float32", "Max"}:
		return arithmetic{combine: minFloat(asm.VMINPS), flip: repeat32(1 << 31)}
	case reduction{"Float64", "Max"}:
		return arithmetic{combine: minFloat(asm.VMINPD), flip: repeat64(1 << 63)}
	}
	panic("no arithmetic for " + op + " of " + typ)
}

// product8 multiplies the even and the odd bytes apart, as 16-bit words.
func product8(evenBytes vector) func(vector, operand.Op) {
	return func(acc vector, v operand.Op) {
		even, odd := asm.YMM(), asm.YMM()
		asm.VPMULLW(v, acc, even)
		asm.VPAND(evenBytes, even, even)
		asm.VPANDN(v, evenBytes, odd)
		asm.VPSRLW(operand.U8(8), acc, acc)
		asm.VPMULLW(odd, acc, acc)
		asm.VPOR(even, acc, acc)
	}
}

// product64 makes the low 64 bits of a product from three of 32 by 32 bits.
func product64(acc vector, v operand.Op) {
	b, cross, other := inRegister(v), asm.YMM(), asm.YMM()
	asm.VPSRLQ(operand.U8(32), acc, cross)
	asm.VPMULUDQ(b, cross, cross)
	asm.VPSRLQ(operand.U8(32), b, other)
	asm.VPMULUDQ(acc, other, other)
	asm.VPADDQ(other, cross, cross)
	asm.VPSLLQ(operand.U8(32), cross, cross)
	asm.VPMULUDQ(b, acc, acc)
	asm.VPADDQ(cross, acc, acc)
}

func minInt64(acc vector, v operand.Op) {
	b, greater := inRegister(v), asm.YMM()
	asm.VPCMPGTQ(b, acc, greater)
	asm.VBLENDVPD(greater, b, acc, acc)
}

// minFloat is Go's min. The instruction returns its second operand when they
// are equal or either is a NaN; joining the bits of both orders keeps a NaN a
// NaN, and prefers -0 to +0.
func minFloat(instr func(...operand.Op)) func(vector, operand.Op) {
	return func(acc vector, v operand.Op) {
		b, swapped := inRegister(v), asm.YMM()
		instr(acc, b, swapped)
		instr(b, acc, acc)
		asm.VORPS(swapped, acc, acc)
	}
}
