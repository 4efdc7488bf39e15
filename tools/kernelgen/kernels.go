package main

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// kernelSignature is that of every reduction. It reduces dst[from:to], a whole
// number of vectors, and returns where it stopped: before to only in an average
// of floats, ahead of a sum that is not finite.
const kernelSignature = "(dst *byte, srcs [][]byte, from, to, divisor int, stream bool) int"

// stopLabel is where a kernel jumps to return before its end.
const stopLabel = "stop"

// A reduction is one type and one operation, which have the names of
// internal/cpu/reduce's constants.
type reduction struct {
	typ, op string
}

func (r reduction) name() string   { return strings.ToLower(r.op) + r.typ }
func (r reduction) float() bool    { return strings.Contains(r.typ, "Float") }
func (r reduction) unsigned() bool { return strings.HasPrefix(r.typ, "Uint") }
func (r reduction) bitwise() bool  { return r.op == "And" || r.op == "Or" || r.op == "Xor" }

func (r reduction) bits() int {
	bits, _ := strconv.Atoi(r.typ[strings.LastIndex(r.typ, "t")+1:])
	return bits
}

// canonical returns the first reduction that does the same to the same bits.
func (r reduction) canonical() reduction {
	switch {
	case r.bitwise():
		r.typ = "Int8"
	case r.unsigned() && (r.op == "Sum" || r.op == "Prod"):
		r.typ = fmt.Sprint("Int", r.bits())
	}
	return r
}

// A kernel is the code for a reduction, and for all that are the same.
type kernel struct {
	reduction
	serves []reduction
}

// kernels returns those for the reductions that an instruction set supports.
func kernels(supported func(reduction) bool) []kernel {
	var all []kernel
	for _, typ := range []string{
		"Int8", "Uint8", "Int16", "Int32", "Uint32", "Int64", "Uint64", "Float32", "Float64", "Float16", "BFloat16",
	} {
		for _, op := range []string{"Sum", "Prod", "Min", "Max", "Avg", "And", "Or", "Xor"} {
			r := reduction{typ, op}
			if r.bitwise() && r.float() || !supported(r) {
				continue
			}
			if i := slices.IndexFunc(all, func(k kernel) bool { return k.reduction == r.canonical() }); i >= 0 {
				all[i].serves = append(all[i].serves, r)
			} else {
				all = append(all, kernel{r, []reduction{r}})
			}
		}
	}
	return all
}

// writeDispatch writes the function that picks a kernel. It is a switch and
// not a table of functions, because the arguments of an indirect call escape.
func writeDispatch(w *bytes.Buffer, all []kernel) {
	fmt.Fprint(w, `
// vectors reduces dst[from:to], which is a whole number of vectors, and returns
// where it stopped: at from if there is no kernel, and in an average of floats
// ahead of a sum that is not finite.
func vectors(t Type, op Op, dst *byte, srcs [][]byte, from, to, divisor int, stream bool) int {
	switch uint8(t)*uint8(numOps) + uint8(op) {
`)
	for _, k := range all {
		var cases []string
		for _, r := range k.serves {
			cases = append(cases, fmt.Sprintf("uint8(%s)*uint8(numOps) + uint8(%s)", r.typ, r.op))
		}
		fmt.Fprintf(w, "case %s:\nreturn %s(dst, srcs, from, to, divisor, stream)\n", strings.Join(cases, ",\n"), k.name())
	}
	fmt.Fprint(w, "}\nreturn from\n}\n")
}
