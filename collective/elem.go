package collective

import (
	"unsafe"

	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/cpu/reduce"
)

// Elem is the types that calls can move and reduce.
type Elem interface {
	int8 | uint8 | int32 | uint32 | int64 | uint64 | float32 | float64 | Float16 | BFloat16
}

// An Op is how a reduction combines the ranks' elements.
//
// Integers wrap around. Float16 and BFloat16 are combined in float32, and
// rounded once within a host and once for each hop between hosts.
type Op int

// The operations. Min and Max treat NaN and -0 as Go's builtins do. Avg is Sum
// divided by the number of ranks; for integers the quotient is truncated.
const (
	Sum  Op = 0
	Prod Op = 1
	Min  Op = 2
	Max  Op = 3
	Avg  Op = 4
)

// String returns the constant's name.
func (op Op) String() string { return wire.OpName(int(op)) }

func typeOf[T Elem]() reduce.Type {
	switch any((*T)(nil)).(type) {
	case *float32:
		return reduce.Float32
	case *float64:
		return reduce.Float64
	case *Float16:
		return reduce.Float16
	case *BFloat16:
		return reduce.BFloat16
	case *int8:
		return reduce.Int8
	case *uint8:
		return reduce.Uint8
	case *int32:
		return reduce.Int32
	case *uint32:
		return reduce.Uint32
	case *int64:
		return reduce.Int64
	default:
		return reduce.Uint64
	}
}

func bytesOf[T Elem](s []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(s))), len(s)*int(unsafe.Sizeof(T(0))))
}
