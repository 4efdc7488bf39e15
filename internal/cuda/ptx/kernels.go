// Package ptx launches the reduction kernels of reduce.cu.
package ptx

import (
	_ "embed" // for the PTX
	"unsafe"

	"github.com/clusterenv/sdk/internal/cpu/reduce"
	"github.com/clusterenv/sdk/internal/cuda/driver"
)

//go:generate ./generate.sh reduce.ptx

//go:embed reduce.ptx
var ptx string

// MaxSources is the most buffers that one launch reduces.
const MaxSources = 64

const (
	packBytes       = 16
	threadsPerBlock = 256
	// This many blocks fill the 2,048 threads of a multiprocessor. They stride
	// over whatever is left.
	blocksPerMultiprocessor = 8
)

// args is Args in reduce.cu.
type args struct {
	dst     driver.Ptr
	count   uint64
	op      int32
	divisor int32
	sources int64
	srcs    [MaxSources]driver.Ptr
}

// Set is the kernels, compiled for one device. It is safe for concurrent use.
type Set struct {
	gpu       driver.Context
	byType    []driver.Function
	maxBlocks int
}

// Load has the driver compile the kernels.
func Load(gpu driver.Context, device driver.Device) (*Set, error) {
	byType, err := gpu.Load(ptx, names())
	if err != nil {
		return nil, err
	}
	return &Set{gpu: gpu, byType: byType, maxBlocks: device.Multiprocessors * blocksPerMultiprocessor}, nil
}

func names() []string {
	var names []string
	for t := reduce.Int8; t <= reduce.BFloat16; t++ {
		names = append(names, "reduce_"+t.String())
	}
	return names
}

// Reduce enqueues dst[i] = (srcs[0][i] op srcs[1][i] op ...) / divisor over size
// bytes, with the results of reduce.Reducer. There are 1 to MaxSources sources,
// and dst may be exactly one of them.
func (k *Set) Reduce(s driver.Stream, dst driver.Ptr, srcs []driver.Ptr, size int, t reduce.Type, op reduce.Op, divisor int) error {
	switch {
	case size == 0:
		return nil
	case len(srcs) == 1 && divisor == 1:
		if dst == srcs[0] {
			return nil
		}
		return k.gpu.Copy(s, dst, srcs[0], size)
	}
	a := &args{dst: dst, count: uint64(size / t.Size()), op: int32(op), divisor: int32(divisor), sources: int64(len(srcs))}
	copy(a.srcs[:], srcs)
	const blockBytes = threadsPerBlock * packBytes
	blocks := min((size+blockBytes-1)/blockBytes, k.maxBlocks)
	return k.gpu.Launch(s, k.byType[t], blocks, threadsPerBlock, unsafe.Slice((*byte)(unsafe.Pointer(a)), unsafe.Sizeof(*a)))
}
