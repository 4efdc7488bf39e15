//go:build !(amd64 || arm64) || purego

package reduce

func (r *Reducer) reduce(dst []byte, srcs [][]byte, divisor int) {
	r.portable(dst, srcs, 0, divisor)
}

func (r *Reducer) reduceStream(dst []byte, srcs [][]byte, divisor int) {
	r.portable(dst, srcs, 0, divisor)
}

func copyCached(dst, src []byte) { copy(dst, src) }
func copyStream(dst, src []byte) { copy(dst, src) }

func narrowVectors(Type, []uint16, []float32) int { return 0 }
func widenVectors(Type, []float32, []uint16) int  { return 0 }

func interleave([]Loop, int) bool { return false }
