// Package cpus tells how much processor a process may use, which decides
// how many threads it should start and whether it can afford to spin.
package cpus

import (
	"math"
	"math/bits"
	"runtime"
)

// Usable returns how many threads this process can keep busy: the CPUs that it
// may run on, or its quota, rounded up, if that is less.
func Usable() int {
	n := Count(Allowed())
	if quota, _ := Quota(); quota > 0 {
		n = min(n, int(math.Ceil(quota)))
	}
	return n
}

func with(bitmap []byte, cpu int) []byte {
	for len(bitmap) <= cpu/8 {
		bitmap = append(bitmap, 0)
	}
	bitmap[cpu/8] |= 1 << (cpu % 8)
	return bitmap
}

func all() (bitmap []byte) {
	for cpu := range runtime.NumCPU() {
		bitmap = with(bitmap, cpu)
	}
	return bitmap
}

// Union adds the CPUs of other to bitmap.
func Union(bitmap, other []byte) []byte {
	for i, b := range other {
		if i == len(bitmap) {
			bitmap = append(bitmap, 0)
		}
		bitmap[i] |= b
	}
	return bitmap
}

// Count returns the number of CPUs in bitmap.
func Count(bitmap []byte) (n int) {
	for _, b := range bitmap {
		n += bits.OnesCount8(b)
	}
	return n
}
