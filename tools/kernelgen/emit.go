package main

import (
	"github.com/mmcloughlin/avo/attr"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// A vector is a 256-bit register, which avo allocates.
type vector = reg.VecVirtual

// function starts a function that keeps none of its pointers.
func function(name, signature string) {
	asm.Function(name)
	asm.Attributes(attr.NOSPLIT)
	asm.SignatureExpr(signature)
	asm.Pragma("noescape")
}

// leave returns with the upper halves of the registers clear, as Go's SSE code needs them.
func leave() {
	asm.VZEROUPPER()
	asm.RET()
}

func zeroed() reg.Register {
	r := asm.GP64()
	asm.XORL(r.As32(), r.As32())
	return r
}

// span returns the addresses of consecutive vectors from base+offset.
func span(base, offset reg.Register, vectors int) []operand.Mem {
	all := make([]operand.Mem, vectors)
	for i := range all {
		all[i] = operand.Mem{Base: base, Index: offset, Scale: 1, Disp: i * vectorBytes}
	}
	return all
}

func store(move func(from, to operand.Op), values []vector, base, offset reg.Register) {
	for i, m := range span(base, offset, len(values)) {
		move(values[i], m)
	}
}

// inRegister loads v if it is in memory.
func inRegister(v operand.Op) vector {
	if r, ok := v.(vector); ok {
		return r
	}
	r := asm.YMM()
	asm.VMOVDQU(v, r)
	return r
}

// repeat64 returns a vector with bits in every 64-bit element.
func repeat64(bits uint64) vector {
	scalar, v := asm.GP64(), asm.YMM()
	asm.MOVQ(operand.U64(bits), scalar)
	asm.VMOVQ(scalar, v.AsX())
	asm.VPBROADCASTQ(v.AsX(), v)
	return v
}

// repeat32 returns a vector with bits in every 32-bit element.
func repeat32(bits uint32) vector { return repeat64(uint64(bits)<<32 | uint64(bits)) }
