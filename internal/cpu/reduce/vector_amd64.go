//go:build !purego

package reduce

import (
	"unsafe"

	"golang.org/x/sys/cpu"
)

const (
	vectorBytes = 32

	// Up to smallCopyBytes the builtin copy is a few moves with no loop.
	smallCopyBytes = 256
)

var useVectors = cpu.X86.HasAVX2 && hasF16C()

// reduce takes short cuts for the sum of float32, where a few nanoseconds count (BenchmarkShort).
func (r *Reducer) reduce(dst []byte, srcs [][]byte, divisor int) {
	n := len(dst)
	plainSum := r.addsFloat32(divisor)
	switch {
	case plainSum && len(srcs) == 2 && n <= pieceBytes && useVectors:
		a, b := srcs[0][:n], srcs[1][:n]
		if n >= vectorBytes {
			sumFloat32Pair(&dst[0], &a[0], &b[0], n)
		}
		for i := n &^ (vectorBytes - 1); i < n; i += 4 {
			*float32At(dst, i) = *float32At(a, i) + *float32At(b, i)
		}
	case plainSum && n < vectorBytes:
		for i := 0; i < n; i += 4 {
			sum := *float32At(srcs[0], i)
			for _, src := range srcs[1:] {
				sum += *float32At(src, i)
			}
			*float32At(dst, i) = sum
		}
	default:
		r.reduceFrom(dst, srcs, 0, divisor, false)
	}
}

func float32At(b []byte, offset int) *float32 { return (*float32)(unsafe.Pointer(&b[offset])) }

func (r *Reducer) reduceStream(dst []byte, srcs [][]byte, divisor int) {
	// Streaming stores must be aligned, and to treat a start apart could give the ranks different NaNs.
	if toNextLine(dst) != 0 {
		r.reduce(dst, srcs, divisor)
		return
	}
	r.reduceFrom(dst, srcs, 0, divisor, true)
	fence()
}

// toNextLine returns the bytes from the start of b to the boundary of a cache line.
func toNextLine(b []byte) int {
	return int(-uintptr(unsafe.Pointer(unsafe.SliceData(b))) % lineBytes)
}

func copyCached(dst, src []byte) {
	n := min(len(dst), len(src))
	for n > pieceBytes {
		copyCached(dst[:pieceBytes], src)
		dst, src, n = dst[pieceBytes:], src[pieceBytes:], n-pieceBytes
	}
	if n <= smallCopyBytes || !useVectors {
		copy(dst, src)
		return
	}
	copyVectors(&dst[0], &src[0], n)
}

func copyStream(dst, src []byte) {
	n := min(len(dst), len(src))
	if n <= smallCopyBytes || !useVectors {
		copy(dst, src)
		return
	}
	done := copy(dst[:toNextLine(dst)], src)
	for n-done >= lineBytes {
		done += streamPiece(dst[done:n], src[done:n])
	}
	copy(dst[done:], src[done:])
	fence()
}

// streamPiece copies up to a piece of whole lines and returns its length.
//
//go:noinline
func streamPiece(dst, src []byte) int {
	n := min(len(dst)&^(lineBytes-1), pieceBytes)
	streamVectors(&dst[0], &src[0], n)
	return n
}

// interleave is RunInLockstep, unless it returns false.
func interleave(loops []Loop, stride int) bool {
	longest := 0
	for i := range loops {
		if loops[i].Stream && toNextLine(loops[i].Dst) != 0 {
			return false
		}
		longest = max(longest, len(loops[i].Dst))
	}
	if !useVectors {
		return false
	}
	for from := 0; from < longest; from += stride {
		for i := range loops {
			// The calls are made here, since the processor overlaps only what is a few hundred instructions apart.
			switch l, to := &loops[i], from+stride; {
			case to > len(l.Dst):
				l.runRest(from)
			case l.Reducer == nil && l.Stream:
				streamVectors(&l.Dst[from], &l.Srcs[0][from:to][0], stride)
			case l.Reducer == nil:
				copyVectors(&l.Dst[from], &l.Srcs[0][from:to][0], stride)
			case !l.Reducer.addsFloat32(l.Divisor) || len(l.Srcs) != 2:
				l.Reducer.reduceFrom(l.Dst[:to], l.Srcs, from, l.Divisor, l.Stream)
			case l.Stream:
				streamFloat32Pair(&l.Dst[from], &l.Srcs[0][from:to][0], &l.Srcs[1][from:to][0], stride)
			default:
				sumFloat32Pair(&l.Dst[from], &l.Srcs[0][from:to][0], &l.Srcs[1][from:to][0], stride)
			}
		}
	}
	fence()
	return true
}

// runRest runs what is left of l, if anything, from a multiple of 64 on.
func (l *Loop) runRest(from int) {
	switch {
	case from >= len(l.Dst):
	case l.Reducer == nil:
		copy(l.Dst[from:], l.Srcs[0][from:])
	default:
		l.Reducer.reduceFrom(l.Dst, l.Srcs, from, l.Divisor, false)
	}
}

func (r *Reducer) addsFloat32(divisor int) bool { return *r == Reducer{Float32, Sum} && divisor == 1 }
