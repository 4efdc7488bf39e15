// Kernelgen writes the AVX2 kernels of internal/cpu/reduce. Run it from its own
// directory after changing it, and commit what it writes:
//
//	go run .
//
// Its test fails while the committed files differ from what it would write.
//
// In avo, as in Go's assembler, the destination is the last operand, and the
// sources come in the reverse of Intel's order.
package main

import (
	"bytes"
	"fmt"
	"go/format"
	"log"
	"os"
	"path/filepath"

	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/ir"
	"github.com/mmcloughlin/avo/pass"
	"github.com/mmcloughlin/avo/printer"
)

const outputDir = "../../internal/cpu/reduce"

// asm collects the instructions.
var asm = build.NewContext()

func main() {
	files, err := generate()
	if err != nil {
		log.Fatal(err)
	}
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(outputDir, name), text, 0o644); err != nil {
			log.Fatal(err)
		}
	}
}

// generate returns the generated files by name. It may be called only once,
// because asm keeps what it has been given.
func generate() (map[string][]byte, error) {
	asm.ConstraintExpr("!purego")
	emitHasF16C()
	emitCopy()
	emitCopyStream()
	emitConversions()
	emitSumFloat32Pair()
	reductions := allReductions()
	for _, r := range reductions {
		r.emit()
	}

	var assembly, stubs bytes.Buffer
	config := printer.Config{Name: "tools/kernelgen", Pkg: "reduce"}
	file, err := asm.Result()
	if err != nil {
		return nil, err
	}
	passes := pass.Concat(pass.Compile,
		output(&assembly, printer.NewGoAsm(config)), output(&stubs, printer.NewStubs(config)))
	if err := passes.Execute(file); err != nil {
		return nil, err
	}
	writeDispatch(&stubs, reductions)
	declarations, err := format.Source(stubs.Bytes())
	if err != nil {
		return nil, err
	}
	return map[string][]byte{"avx2_amd64.s": assembly.Bytes(), "avx2_amd64.go": declarations}, nil
}

func output(w *bytes.Buffer, p printer.Printer) pass.Interface {
	return pass.Func(func(f *ir.File) error {
		text, err := p.Print(f)
		w.Write(text)
		return err
	})
}

// writeDispatch writes the function that picks a reduction. It is a switch and
// not a table of functions, because the arguments of an indirect call escape.
func writeDispatch(w *bytes.Buffer, reductions []reduction) {
	fmt.Fprint(w, `
// vectors reduces dst[from:to], which is a whole number of vectors.
func (r *Reducer) vectors(dst *byte, srcs [][]byte, from, to, divisor int, stream bool) {
	switch uint8(r.typ)*uint8(numOps) + uint8(r.op) {
`)
	for _, r := range reductions {
		fmt.Fprintf(w, "case uint8(%s)*uint8(numOps) + uint8(%s):\n", r.typ, r.op)
		fmt.Fprintf(w, "%s(dst, srcs, from, to, divisor, stream)\n", r.name())
	}
	fmt.Fprint(w, "}\n}\n")
}
