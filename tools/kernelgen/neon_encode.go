package main

import (
	"bytes"
	"fmt"
	"math/bits"
)

// Go's assembler lacks most of NEON's arithmetic, so that is written as encoded
// words. Each has a comment in Arm's syntax, where the destination comes first.

// A neon collects arm64 assembly.
type neon struct{ *bytes.Buffer }

// A vreg is the number of a 128-bit register.
type vreg uint32

func (n neon) line(format string, args ...any) { fmt.Fprintf(n, "\t"+format+"\n", args...) }
func (n neon) label(name string)               { fmt.Fprintf(n, "\n%s:\n", name) }

func (n neon) word(encoding uint32, format string, args ...any) {
	n.line("WORD $0x%08x // %s", encoding, fmt.Sprintf(format, args...))
}

// Encodings of the instructions whose three operands have the same shape, with all registers and the size zero.
var (
	integerOpcodes = map[string]uint32{
		"add": 0x4e208400, "mul": 0x4e209c00, "cmgt": 0x4e203400, "cmhi": 0x6e203400, "umaxp": 0x6e20a400,
		"smax": 0x4e206400, "smin": 0x4e206c00, "umax": 0x6e206400, "umin": 0x6e206c00,
		// These take only bytes.
		"and": 0x4e201c00, "bic": 0x4e601c00, "orr": 0x4ea01c00, "eor": 0x6e201c00, "bit": 0x6ea01c00, "bif": 0x6ee01c00,
	}
	floatOpcodes = map[string]uint32{
		"fadd": 0x4e20d400, "fsub": 0x4ea0d400, "fmul": 0x6e20dc00, "fdiv": 0x6e20fc00,
		"fmax": 0x4e20f400, "fmin": 0x4ea0f400, "fcmeq": 0x4e20e400,
	}
)

// apply writes d = a op b, on elements of the given width in bits.
func (n neon) apply(op string, width int, d, a, b vreg) {
	size := uint32(bits.TrailingZeros(uint(width / 8)))
	encoding, isFloat := floatOpcodes[op]
	if isFloat {
		encoding |= (size - 2) << 22
	} else if encoding = integerOpcodes[op] | size<<22; integerOpcodes[op] == 0 {
		panic("no encoding for " + op)
	}
	shape := []string{"16b", "8h", "4s", "2d"}[size]
	n.word(encoding|uint32(b<<16|a<<5|d), "%s v%d.%s, v%d.%[3]s, v%[5]d.%[3]s", op, d, shape, a, b)
}

// halfOf returns how an instruction names the low (0) or high (1) four 16-bit elements of a register.
func halfOf(half int) (bit uint32, suffix, shape string) {
	if half == 0 {
		return 0, "", "4h"
	}
	return 1 << 30, "2", "8h"
}

// widen converts half of the 16-bit floats in src to float32.
func (n neon) widen(typ string, d, src vreg, half int) {
	bit, suffix, shape := halfOf(half)
	if typ == "Float16" {
		n.word(0x0e217800|bit|uint32(src<<5|d), "fcvtl%s v%d.4s, v%d.%s", suffix, d, src, shape)
	} else {
		n.word(0x2e613800|bit|uint32(src<<5|d), "shll%s v%d.4s, v%d.%s, #16", suffix, d, src, shape)
	}
}

// narrowFloat16 rounds src into half of d. Writing the low half clears the high one.
func (n neon) narrowFloat16(d, src vreg, half int) {
	bit, suffix, shape := halfOf(half)
	n.word(0x0e216800|bit|uint32(src<<5|d), "fcvtn%s v%d.%s, v%d.4s", suffix, d, shape, src)
}

// addHighHalves puts the top 16 bits of each 32-bit a+b into half of d. Writing the low half clears the high one.
func (n neon) addHighHalves(d, a, b vreg, half int) {
	bit, suffix, shape := halfOf(half)
	n.word(0x0e604000|bit|uint32(b<<16|a<<5|d), "addhn%s v%d.%s, v%d.4s, v%d.4s", suffix, d, shape, a, b)
}

// repeat32 puts bits in every 32-bit element of d.
func (n neon) repeat32(d vreg, bits uint32) {
	n.line("MOVW $%#x, R9", bits)
	n.line("VDUP R9, V%d.S4", d)
}

// registers lists count consecutive registers for VLD1 and VST1.
func registers(first vreg, count int) string {
	list := fmt.Sprintf("[V%d.B16", first)
	for i := 1; i < count; i++ {
		list += fmt.Sprintf(", V%d.B16", first+vreg(i))
	}
	return list + "]"
}
