package collective

import (
	"fmt"
	"math"
	"unsafe"

	"github.com/clusterenv/sdk/internal/transport/shm"
)

// Alloc returns n zeroed elements that the ranks of c on this host read in
// place, which saves collectives a copy. It involves no other rank, and any
// slice of the result can be used wherever an ordinary one can.
//
// The memory is outside Go's heap. It is valid until [Free], even after Close.
func Alloc[T Elem](c *Comm, n int) ([]T, error) {
	size := int(unsafe.Sizeof(T(0)))
	if n < 0 || n > math.MaxInt/size {
		return nil, fmt.Errorf("collective: Alloc of %d elements: the count is out of range", n)
	}
	if n == 0 {
		return []T{}, nil
	}
	buf, err := c.engine.Alloc(n * size)
	if err != nil {
		return nil, fmt.Errorf("collective: Alloc of %d elements: %w", n, err)
	}
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(buf))), n), nil
}

// Free releases a buffer that [Alloc] returned. No call may be using it, and any
// use of it afterwards can crash the program.
func Free[T Elem](buf []T) error {
	if cap(buf) == 0 {
		return nil
	}
	if err := shm.Free(bytesOf(buf[:1])); err != nil {
		return fmt.Errorf("collective: Free: %w", err)
	}
	return nil
}
