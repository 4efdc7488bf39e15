package main

import (
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// emitCopy writes a copy of n bytes, at least one vector. The first and last
// vectors are moved apart, so that those between can be stored aligned.
func emitCopy() {
	function("copyVectors", "func(dst, src *byte, n int)")
	dst, src, n := asm.Load(asm.Param("dst"), asm.GP64()), asm.Load(asm.Param("src"), asm.GP64()), asm.Load(asm.Param("n"), asm.GP64())
	asm.VMOVDQU(inRegister(operand.Mem{Base: src}), operand.Mem{Base: dst})
	offset := asm.GP64()
	asm.MOVQ(dst, offset)
	asm.NEGQ(offset)
	asm.ANDQ(operand.U8(vectorBytes-1), offset)
	copyLoop(asm.VMOVDQA, dst, src, offset, n)
	last := inRegister(operand.Mem{Base: src, Index: n, Scale: 1, Disp: -vectorBytes})
	asm.VMOVDQU(last, operand.Mem{Base: dst, Index: n, Scale: 1, Disp: -vectorBytes})
	leave()
}

// emitCopyStream writes a copy of whole vectors to an aligned dst.
func emitCopyStream() {
	function("streamVectors", "func(dst, src *byte, n int)")
	dst, src, n := asm.Load(asm.Param("dst"), asm.GP64()), asm.Load(asm.Param("src"), asm.GP64()), asm.Load(asm.Param("n"), asm.GP64())
	copyLoop(asm.VMOVNTDQ, dst, src, zeroed(), n)
	leave()
}

func copyLoop(move func(from, to operand.Op), dst, src, offset, end reg.Register) {
	loop(offset, end, accumulators, func(_ string, vectors int) {
		var values []vector
		for _, m := range span(src, offset, vectors) {
			values = append(values, inRegister(m))
		}
		store(move, values, dst, offset)
	})
}

// emitFence writes the function that must follow streaming stores before another core is told of them.
func emitFence() {
	function("fence", "func()")
	asm.SFENCE()
	asm.RET()
}
