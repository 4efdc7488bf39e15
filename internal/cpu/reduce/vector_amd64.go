//go:build !purego

package reduce

import (
	"math/bits"
	"unsafe"

	"golang.org/x/sys/cpu"
)

const (
	vectorBytes = 32
	lineBytes   = 64

	// pieceBytes bounds one assembly call, which cannot be preempted. Between
	// pieces comes the prologue of a Go function, which can.
	pieceBytes = 256 << 10

	// Up to smallCopyBytes the builtin copy is a few moves with no loop.
	smallCopyBytes = 256
)

var useVectors = cpu.X86.HasAVX2 && hasF16C()

// reduce takes short cuts for the sum of float32, where a few nanoseconds count (BenchmarkShort).
func (r *Reducer) reduce(dst []byte, srcs [][]byte, divisor int) {
	n := len(dst)
	plainSum := r == For(Float32, Sum) && divisor == 1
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
	// Streaming stores must be aligned, and no element may straddle the boundary.
	head := toNextLine(dst)
	if head >= len(dst) || head&(r.typ.Size()-1) != 0 {
		r.reduce(dst, srcs, divisor)
		return
	}
	r.reduceFrom(dst[:head], srcs, 0, divisor, false)
	r.reduceFrom(dst, srcs, head, divisor, true)
}

// reduceFrom reduces dst[from:]: its whole vectors in pieces, then the rest.
func (r *Reducer) reduceFrom(dst []byte, srcs [][]byte, from, divisor int, stream bool) {
	if end := from + (len(dst)-from)&^(vectorBytes-1); end > from && useVectors {
		for _, src := range srcs {
			_ = src[end-1] // the assembly checks nothing
		}
		// Many sources share the piece, so that a call takes no longer.
		step := max(pieceBytes>>bits.Len(uint(len(srcs[1:])/2)), lineBytes)
		for from < end {
			to := min(from+step, end)
			if divisor != 1 && (r.typ == Int64 || r.typ == Uint64) {
				r.vectors(&dst[0], srcs, from, to, 1, false)
				divide64(r.typ, dst[from:to], divisor)
			} else {
				r.vectors(&dst[0], srcs, from, to, divisor, stream)
			}
			from = to
		}
	}
	if from < len(dst) {
		r.portable(dst, srcs, from, divisor)
	}
}

// divide64 does the one division that AVX2 cannot.
func divide64(t Type, values []byte, divisor int) {
	if t == Int64 {
		divide(elements[int64](values), int64(divisor))
	} else {
		divide(elements[uint64](values), uint64(divisor))
	}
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
}

// streamPiece copies up to a piece of whole lines and returns its length.
//
//go:noinline
func streamPiece(dst, src []byte) int {
	n := min(len(dst)&^(lineBytes-1), pieceBytes)
	streamVectors(&dst[0], &src[0], n)
	return n
}

// halvesPerVector and halvesPerPiece count 16-bit floats.
const (
	halvesPerVector = vectorBytes / 2
	halvesPerPiece  = pieceBytes / 4
)

// narrowVectors converts the whole vectors of dst and returns their elements.
func narrowVectors(t Type, dst []uint16, src []float32) (done int) {
	for useVectors && len(dst)-done >= halvesPerVector {
		done += narrowPiece(t, dst[done:], src[done:len(dst)])
	}
	return done
}

//go:noinline
func narrowPiece(t Type, dst []uint16, src []float32) int {
	n := min(len(dst)&^(halvesPerVector-1), halvesPerPiece)
	if t == Float16 {
		narrowFloat16Vectors(&dst[0], &src[0], 2*n)
	} else {
		narrowBFloat16Vectors(&dst[0], &src[0], 2*n)
	}
	return n
}

// widenVectors converts the whole vectors of dst and returns their elements.
func widenVectors(t Type, dst []float32, src []uint16) (done int) {
	for useVectors && len(dst)-done >= halvesPerVector {
		done += widenPiece(t, dst[done:], src[done:len(dst)])
	}
	return done
}

//go:noinline
func widenPiece(t Type, dst []float32, src []uint16) int {
	n := min(len(dst)&^(halvesPerVector-1), halvesPerPiece)
	if t == Float16 {
		widenFloat16Vectors(&dst[0], &src[0], 2*n)
	} else {
		widenBFloat16Vectors(&dst[0], &src[0], 2*n)
	}
	return n
}
