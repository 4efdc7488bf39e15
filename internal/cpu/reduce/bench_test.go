package reduce

import (
	"bytes"
	"fmt"
	"testing"
)

var benchSizes = []int{1 << 10, 8 << 10, 128 << 10, 2 << 20, 64 << 20}

// benchBuffers returns buffers whose elements are normal numbers in every type.
func benchBuffers(sources, n int) (dst []byte, srcs [][]byte) {
	for range sources {
		srcs = append(srcs, bytes.Repeat([]byte{0x3f}, n))
	}
	return bytes.Repeat([]byte{1}, n), srcs
}

func benchReduce(b *testing.B, r *Reducer, sources, n, divisor int) {
	dst, srcs := benchBuffers(sources, n)
	b.SetBytes(int64(n))
	for b.Loop() {
		r.Reduce(dst, srcs, divisor)
	}
}

func BenchmarkShort(b *testing.B) {
	for _, typ := range []Type{Float32, Int64, BFloat16} {
		for _, sources := range []int{2, 4} {
			for _, n := range []int{8, 24, 64} {
				b.Run(fmt.Sprintf("%v/sources=%d/bytes=%d", typ, sources, n), func(b *testing.B) {
					benchReduce(b, For(typ, Sum), sources, n, 1)
				})
			}
		}
	}
}

func BenchmarkReduce(b *testing.B) {
	for _, name := range []string{"Reduce", "ReduceStream", "portable"} {
		for _, sources := range []int{2, 4} {
			for _, n := range benchSizes {
				b.Run(fmt.Sprintf("%s/sources=%d/bytes=%d", name, sources, n), func(b *testing.B) {
					dst, srcs := benchBuffers(sources, n)
					reduce := entryPoints[name]
					b.SetBytes(int64(n))
					for b.Loop() {
						reduce(For(Float32, Sum), dst, srcs, 1)
					}
				})
			}
		}
	}
}

func BenchmarkTypes(b *testing.B) {
	for typ := range numTypes {
		for op := range numOps {
			divisor := 1
			if op == Avg {
				divisor = 2
			}
			if op.AppliesTo(typ) {
				b.Run(fmt.Sprint(typ, "/", op), func(b *testing.B) { benchReduce(b, For(typ, op), 2, 64<<10, divisor) })
			}
		}
	}
}

func BenchmarkCopy(b *testing.B) {
	for _, c := range []struct {
		name string
		copy func(dst, src []byte)
	}{{"builtin", func(dst, src []byte) { copy(dst, src) }}, {"Copy", Copy}, {"CopyStream", CopyStream}} {
		for _, n := range benchSizes {
			b.Run(fmt.Sprintf("%s/bytes=%d", c.name, n), func(b *testing.B) {
				dst, srcs := benchBuffers(1, n)
				b.SetBytes(int64(n))
				for b.Loop() {
					c.copy(dst, srcs[0])
				}
			})
		}
	}
}
