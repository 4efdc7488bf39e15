package collective

import (
	"fmt"
	"math"

	"github.com/clusterenv/sdk/internal/transport/shm"
)

// Alloc returns n zeroed elements that the ranks of c on this host read in
// place, which saves collectives a copy. It involves no other rank, and any
// slice of the result can be used wherever an ordinary one can.
//
// The memory is outside Go's heap, so T must have no pointers. It is valid until
// [Free], even after Close.
func Alloc[T any](c *Comm, n int) ([]T, error) {
	if _, err := typeOf[T](); err != nil {
		return nil, fmt.Errorf("collective: Alloc: %w", err)
	}
	size := sizeOf[T]()
	if n < 0 || n > math.MaxInt/max(size, 1) {
		return nil, fmt.Errorf("collective: Alloc of %d elements: the count is out of range", n)
	}
	if n*size == 0 {
		return make([]T, n), nil
	}
	buf, err := c.engine.Alloc(n * size)
	if err != nil {
		return nil, fmt.Errorf("collective: Alloc of %d elements: %w", n, err)
	}
	return sliceOf[T](buf, n), nil
}

// Free releases a buffer that [Alloc] returned. No call may be using it, and any
// use of it afterwards can crash the program. Freeing it again is an error, and
// does no harm.
func Free[T any](buf []T) error {
	if cap(buf) == 0 || sizeOf[T]() == 0 {
		return nil
	}
	if err := shm.Free(bytesOf(buf[:1])); err != nil {
		return fmt.Errorf("collective: Free: %w", err)
	}
	return nil
}
