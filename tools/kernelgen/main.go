// Kernelgen writes the AVX2 and NEON kernels of internal/cpu/reduce. Run it from
// its own directory after changing it, and commit what it writes:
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

// asm collects the AVX2 instructions.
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
	files := map[string][]byte{}
	for name, write := range map[string]func(assembly, stubs *bytes.Buffer) error{"avx2_amd64": writeAVX2, "neon_arm64": writeNEON} {
		var assembly, stubs bytes.Buffer
		if err := write(&assembly, &stubs); err != nil {
			return nil, err
		}
		declarations, err := format.Source(stubs.Bytes())
		if err != nil {
			return nil, err
		}
		files[name+".s"], files[name+".go"] = assembly.Bytes(), declarations
	}
	return files, nil
}

func writeAVX2(assembly, stubs *bytes.Buffer) error {
	asm.ConstraintExpr("!purego")
	emitHasF16C()
	emitCopy()
	emitCopyStream()
	emitFence()
	emitConversions()
	emitSumFloat32Pair("sumFloat32Pair", asm.VMOVDQU)
	emitSumFloat32Pair("streamFloat32Pair", asm.VMOVNTDQ)
	all := kernels(func(r reduction) bool { return r.op != "Avg" || r.float() || r.bits() < 64 })
	for _, k := range all {
		k.emit()
	}

	config := printer.Config{Name: "tools/kernelgen", Pkg: "reduce"}
	file, err := asm.Result()
	if err != nil {
		return err
	}
	passes := pass.Concat(pass.Compile, output(assembly, printer.NewGoAsm(config)), output(stubs, printer.NewStubs(config)))
	if err := passes.Execute(file); err != nil {
		return err
	}
	writeDispatch(stubs, all)
	return nil
}

func output(w *bytes.Buffer, p printer.Printer) pass.Interface {
	return pass.Func(func(f *ir.File) error {
		text, err := p.Print(f)
		w.Write(text)
		return err
	})
}
