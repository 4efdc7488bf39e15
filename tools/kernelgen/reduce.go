package main

import (
	"fmt"
	"slices"

	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

const (
	vectorBytes  = 32
	sliceBytes   = 24 // the size of a slice header
	accumulators = 4  // per unrolled step: two cache lines, and enough to keep the cache busy (BenchmarkReduce)
)

// emit writes a kernel that reads each source once and writes dst once. A step
// loads all that it needs before it stores, so dst may be one of the sources.
func (r reduction) emit() {
	function(r.name(), "func"+kernelSignature)
	dst := asm.Load(asm.Param("dst"), asm.GP64())
	srcs := asm.Load(asm.Param("srcs").Base(), asm.GP64())
	srcsEnd := asm.Load(asm.Param("srcs").Len(), asm.GP64())
	offset := asm.Load(asm.Param("from"), asm.GP64())
	to := asm.Load(asm.Param("to"), asm.GP64())
	stream := asm.Load(asm.Param("stream"), asm.GP8())
	asm.IMUL3Q(operand.U8(sliceBytes), srcsEnd, srcsEnd)
	asm.ADDQ(srcs, srcsEnd)

	layout := layoutOf(r)
	arith := arithmeticOf(layout.accumulated, r.op)
	divide := func(string, []vector) {}
	if r.op == "Avg" {
		divide = divisionOf(r, layout.accumulated, asm.Load(asm.Param("divisor"), asm.GP64()))
	}
	loop(offset, to, accumulators/layout.width, func(label string, vectors int) {
		cursor := asm.GP64()
		asm.MOVQ(srcs, cursor)
		// nextSource returns this step's part of the source at the cursor.
		nextSource := func() (values []operand.Op) {
			src := asm.GP64()
			asm.MOVQ(operand.Mem{Base: cursor}, src)
			for _, m := range span(src, offset, vectors) {
				for _, v := range layout.load(m) {
					values = append(values, arith.flipped(v))
				}
			}
			return values
		}
		advance := func() {
			asm.ADDQ(operand.U8(sliceBytes), cursor)
			asm.CMPQ(cursor, srcsEnd)
		}

		var acc []vector
		for _, v := range nextSource() {
			acc = append(acc, inRegister(v))
		}
		advance()
		asm.JAE(operand.LabelRef(label + "_folded"))
		asm.Label(label + "_fold")
		for i, v := range nextSource() {
			arith.combine(acc[i], v)
		}
		advance()
		asm.JB(operand.LabelRef(label + "_fold"))
		asm.Label(label + "_folded")
		for i := range acc {
			arith.unflip(acc[i])
		}

		divide(label, acc)

		var results []vector
		for i := range vectors {
			results = append(results, layout.pack(acc[i*layout.width:][:layout.width]))
		}
		asm.TESTB(stream, stream)
		asm.JNE(operand.LabelRef(label + "_stream"))
		store(asm.VMOVDQU, results, dst, offset)
		asm.JMP(operand.LabelRef(label + "_stored"))
		asm.Label(label + "_stream")
		store(asm.VMOVNTDQ, results, dst, offset)
		asm.Label(label + "_stored")
	})
	if r.op == "Avg" && r.float() {
		asm.Label(stopLabel)
	}
	asm.Store(offset, asm.ReturnIndex(0))
	leave()
}

// emitSumFloat32Pair writes the commonest case with no branch in its loop.
func emitSumFloat32Pair(name string, move func(from, to operand.Op)) {
	function(name, "func(dst, a, b *byte, n int)")
	dst, a, b := asm.Load(asm.Param("dst"), asm.GP64()), asm.Load(asm.Param("a"), asm.GP64()), asm.Load(asm.Param("b"), asm.GP64())
	n := asm.Load(asm.Param("n"), asm.GP64())
	offset := zeroed()
	loop(offset, n, accumulators, func(_ string, vectors int) {
		var acc []vector
		for _, m := range span(a, offset, vectors) {
			acc = append(acc, inRegister(m))
		}
		for i, m := range span(b, offset, vectors) {
			asm.VADDPS(m, acc[i], acc[i])
		}
		store(move, acc, dst, offset)
	})
	leave()
}

// loop advances offset over the whole vectors that lie before end: by unroll
// vectors while it can, then by one. Each body has a label of its own to
// prefix those that it makes.
func loop(offset, end reg.Register, unroll int, body func(label string, vectors int)) {
	for _, vectors := range slices.Compact([]int{unroll, 1}) {
		label := fmt.Sprintf("by%d", vectors)
		last := asm.GP64()
		asm.LEAQ(operand.Mem{Base: end, Disp: -vectors * vectorBytes}, last)
		asm.CMPQ(offset, last)
		asm.JG(operand.LabelRef(label + "_done"))
		asm.Label(label)
		body(label, vectors)
		asm.ADDQ(operand.U32(vectors*vectorBytes), offset)
		asm.CMPQ(offset, last)
		asm.JLE(operand.LabelRef(label))
		asm.Label(label + "_done")
	}
}
