//go:build (amd64 || arm64) && !purego

package reduce

import (
	"math"
	"math/bits"
)

const (
	lineBytes = 64

	// pieceBytes bounds one assembly call, which cannot be preempted. Between
	// pieces comes the prologue of a Go function, which can.
	pieceBytes = 256 << 10

	// fallbackBytes is how far the portable loop goes where a kernel has stopped.
	fallbackBytes = 16 * lineBytes

	// maxSources keeps a sum of 16-bit integers within the kernels' 32 bits.
	maxSources = math.MaxInt16
)

// reduceFrom reduces dst[from:]: its whole vectors in pieces, then the rest.
func (r *Reducer) reduceFrom(dst []byte, srcs [][]byte, from, divisor int, stream bool) {
	if end := from + (len(dst)-from)&^(vectorBytes-1); end > from && useVectors && len(srcs) <= maxSources {
		for _, src := range srcs {
			_ = src[end-1] // the assembly checks nothing
		}
		// Many sources share the piece, so that a call takes no longer.
		step := max(pieceBytes>>bits.Len(uint(len(srcs[1:])/2)), lineBytes)
		op := r.op
		if divisor != 1 {
			op = Avg
		}
		for from < end {
			to := min(from+step, end)
			if done := vectors(r.typ, op, &dst[0], srcs, from, to, divisor, stream); done < to {
				to = min(to, done+fallbackBytes)
				r.portable(dst[:to], srcs, done, divisor)
			}
			from = to
		}
	}
	if from < len(dst) {
		r.portable(dst, srcs, from, divisor)
	}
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
