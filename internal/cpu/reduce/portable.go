package reduce

import "unsafe"

const (
	// blockLen is the number of elements that the portable loops accumulate
	// at a time. The accumulator is what lets dst be any one of the sources.
	blockLen = 64
	// Below shortBytes a block costs more than it saves (BenchmarkShort).
	shortBytes = 32
)

type integer interface {
	int8 | uint8 | int16 | int32 | uint32 | int64 | uint64
}

type number interface{ integer | float32 | float64 }

// portable reduces dst[from:] from the same bytes of each source.
func (r *Reducer) portable(dst []byte, srcs [][]byte, from, divisor int) {
	if divisor != 1 {
		average(r.typ, dst, srcs, from, divisor)
		return
	}
	if r.op.bitwise() {
		reduceBits(r.op, dst, srcs, from)
		return
	}
	switch r.typ {
	case Int8:
		reduceNumbers[int8](r.op, dst, srcs, from)
	case Uint8:
		reduceNumbers[uint8](r.op, dst, srcs, from)
	case Int16:
		reduceNumbers[int16](r.op, dst, srcs, from)
	case Int32:
		reduceNumbers[int32](r.op, dst, srcs, from)
	case Uint32:
		reduceNumbers[uint32](r.op, dst, srcs, from)
	case Int64:
		reduceNumbers[int64](r.op, dst, srcs, from)
	case Uint64:
		reduceNumbers[uint64](r.op, dst, srcs, from)
	case Float32:
		reduceNumbers[float32](r.op, dst, srcs, from)
	case Float64:
		reduceNumbers[float64](r.op, dst, srcs, from)
	case Float16, BFloat16:
		reduceHalves(r.typ, r.op, dst, srcs, from, 1)
	default:
		panic("reduce: no arithmetic on " + r.typ.String())
	}
}

func reduceNumbers[T number](op Op, dst []byte, srcs [][]byte, from int) {
	end := len(dst)
	if len(srcs) == 2 {
		combine(op, elements[T](dst[from:]), elements[T](srcs[0][from:end]), elements[T](srcs[1][from:end]))
		return
	}
	if end-from < shortBytes {
		reduceShort(op, elements[T](dst), srcs, from/int(unsafe.Sizeof(T(0))))
		return
	}
	var block [blockLen]T
	for lo := from; lo < end; lo += int(unsafe.Sizeof(block)) {
		hi := min(lo+int(unsafe.Sizeof(block)), end)
		copy(elements[T](dst[lo:hi]), fold(op, block[:], srcs, lo, hi))
	}
}

// fold returns the reduction of the sources' bytes from lo to hi, in block.
func fold[T number](op Op, block []T, srcs [][]byte, lo, hi int) []T {
	acc := block[:copy(block, elements[T](srcs[0][lo:hi]))]
	for _, src := range srcs[1:] {
		combine(op, acc, acc, elements[T](src[lo:hi]))
	}
	return acc
}

// reduceShort goes element by element, which spares it the clearing of a block.
func reduceShort[T number](op Op, dst []T, srcs [][]byte, first int) {
	for i := first; i < len(dst); i++ {
		acc := elements[T](srcs[0])[i]
		for _, src := range srcs[1:] {
			switch v := elements[T](src)[i]; op {
			case Sum:
				acc += v
			case Prod:
				acc *= v
			case Min:
				acc = min(acc, v)
			case Max:
				acc = max(acc, v)
			}
		}
		dst[i] = acc
	}
}

// reduceBits applies a bitwise operation, for which the type makes no difference.
func reduceBits(op Op, dst []byte, srcs [][]byte, from int) {
	words := from + (len(dst)-from)&^7
	reduceBitsAs[uint64](op, dst, srcs, from, words)
	reduceBitsAs[uint8](op, dst, srcs, words, len(dst))
}

func reduceBitsAs[T uint8 | uint64](op Op, dst []byte, srcs [][]byte, lo, hi int) {
	out := elements[T](dst[lo:hi])
	for i := range out {
		acc := elements[T](srcs[0][lo:hi])[i]
		for _, src := range srcs[1:] {
			switch v := elements[T](src[lo:hi])[i]; op {
			case And:
				acc &= v
			case Or:
				acc |= v
			case Xor:
				acc ^= v
			}
		}
		out[i] = acc
	}
}

func reduceHalves(t Type, op Op, dst []byte, srcs [][]byte, from, divisor int) {
	var block, next [blockLen]float32
	for lo := from; lo < len(dst); lo += 2 * blockLen {
		hi := min(lo+2*blockLen, len(dst))
		out := elements[uint16](dst[lo:hi])
		acc := block[:len(out)]
		widen(t, acc, elements[uint16](srcs[0][lo:hi]))
		for _, src := range srcs[1:] {
			widen(t, next[:len(out)], elements[uint16](src[lo:hi]))
			combine(op, acc, acc, next[:])
		}
		if divisor != 1 {
			divideFloats(t, acc, srcs, lo, divisor)
		}
		narrow(t, out, acc)
	}
}

// combine sets dst[i] = a[i] op b[i].
func combine[T number](op Op, dst, a, b []T) {
	a, b = a[:len(dst)], b[:len(dst)]
	switch op {
	case Sum:
		for i := range dst {
			dst[i] = a[i] + b[i]
		}
	case Prod:
		for i := range dst {
			dst[i] = a[i] * b[i]
		}
	case Min:
		for i := range dst {
			dst[i] = min(a[i], b[i])
		}
	case Max:
		for i := range dst {
			dst[i] = max(a[i], b[i])
		}
	}
}

// elements views b as the whole elements that it holds.
func elements[T number | uint16](b []byte) []T {
	n := len(b) / int(unsafe.Sizeof(T(0)))
	if n == 0 {
		return nil
	}
	return unsafe.Slice((*T)(unsafe.Pointer(&b[0])), n)
}
