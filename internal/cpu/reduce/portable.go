package reduce

import "unsafe"

const (
	// blockLen is the number of elements that the portable loops accumulate
	// at a time. The accumulator is what lets dst be any one of the sources.
	blockLen = 64
	// Below shortBytes a block costs more than it saves (BenchmarkShort).
	shortBytes = 32
)

type number interface {
	int8 | uint8 | int32 | uint32 | int64 | uint64 | float32 | float64
}

// portable reduces dst[from:] from the same bytes of each source.
func (r *Reducer) portable(dst []byte, srcs [][]byte, from, divisor int) {
	switch r.typ {
	case Int8:
		reduceNumbers[int8, int64](r.op, dst, srcs, from, divisor)
	case Uint8:
		reduceNumbers[uint8, uint64](r.op, dst, srcs, from, divisor)
	case Int32:
		reduceNumbers[int32, int64](r.op, dst, srcs, from, divisor)
	case Uint32:
		reduceNumbers[uint32, uint64](r.op, dst, srcs, from, divisor)
	case Int64:
		reduceNumbers[int64, int64](r.op, dst, srcs, from, divisor)
	case Uint64:
		reduceNumbers[uint64, uint64](r.op, dst, srcs, from, divisor)
	case Float32:
		reduceNumbers[float32, float32](r.op, dst, srcs, from, divisor)
	case Float64:
		reduceNumbers[float64, float64](r.op, dst, srcs, from, divisor)
	default:
		reduceHalves(r.typ, r.op, dst, srcs, from, divisor)
	}
}

// reduceNumbers combines in T and divides in Wide, which can hold any divisor.
func reduceNumbers[T, Wide number](op Op, dst []byte, srcs [][]byte, from, divisor int) {
	end := len(dst)
	if len(srcs) == 2 {
		out := elements[T](dst[from:])
		combine(op, out, elements[T](srcs[0][from:end]), elements[T](srcs[1][from:end]))
		divide(out, Wide(divisor))
		return
	}
	if end-from < shortBytes {
		reduceShort(op, elements[T](dst), srcs, from/int(unsafe.Sizeof(T(0))), Wide(divisor))
		return
	}
	var block [blockLen]T
	for lo := from; lo < end; lo += int(unsafe.Sizeof(block)) {
		hi := min(lo+int(unsafe.Sizeof(block)), end)
		acc := block[:copy(block[:], elements[T](srcs[0][lo:hi]))]
		for _, src := range srcs[1:] {
			combine(op, acc, acc, elements[T](src[lo:hi]))
		}
		divide(acc, Wide(divisor))
		copy(elements[T](dst[lo:hi]), acc)
	}
}

// reduceShort goes element by element, which spares it the clearing of a block.
func reduceShort[T, Wide number](op Op, dst []T, srcs [][]byte, first int, divisor Wide) {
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
	divide(dst[first:], divisor)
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
		divide(acc, float32(divisor))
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

func divide[T, Wide number](values []T, divisor Wide) {
	if divisor == 1 {
		return
	}
	for i, v := range values {
		values[i] = T(Wide(v) / divisor)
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
