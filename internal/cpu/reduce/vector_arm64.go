//go:build !purego

package reduce

const (
	vectorBytes = 16
	useVectors  = true // every arm64 processor has NEON
)

func (r *Reducer) reduce(dst []byte, srcs [][]byte, divisor int) {
	r.reduceFrom(dst, srcs, 0, divisor, false)
}

// Arm's cores stop caching a long run of stores by themselves, so the streaming
// versions are the ordinary ones.

func (r *Reducer) reduceStream(dst []byte, srcs [][]byte, divisor int) { r.reduce(dst, srcs, divisor) }

func copyCached(dst, src []byte) { copy(dst, src) }
func copyStream(dst, src []byte) { copy(dst, src) }

func interleave([]Loop, int) bool { return false }
