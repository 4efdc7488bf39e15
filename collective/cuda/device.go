package cuda

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/internal/cuda/communicator"
	"github.com/clusterenv/sdk/internal/cuda/driver"
)

// ErrNoGPU is in the chain of [Pick]'s error if there is no driver, no visible GPU,
// or no way for this build to load the driver. A GPU that is broken gives another.
var ErrNoGPU = driver.ErrNoGPU

// A Device is a GPU. It uses the primary context, as the CUDA runtime and the
// frameworks do, and lasts as long as the process. It is safe for concurrent use.
type Device struct{ core *communicator.Device }

// Pick returns the GPU for a local rank: the visible one of that ordinal, counting
// round again if there are too few. So it is right whether a launcher shows each
// rank all of a node's GPUs or only its own. Pass ClusterInfo.LocalRank, or the
// ordinal that a framework has already chosen.
func Pick(localRank int) (*Device, error) {
	core, err := communicator.Pick(localRank)
	if err != nil {
		return nil, named("Pick", err)
	}
	return &Device{core}, nil
}

// Ordinal returns the GPU's number among those that the process can see.
func (d *Device) Ordinal() int { return d.core.Ordinal }

// String returns the GPU's ordinal, model and UUID.
func (d *Device) String() string {
	return fmt.Sprintf("GPU %d: %s (%s)", d.core.Ordinal, d.core.Name, d.core.UUID)
}

func (d *Device) check() error {
	if d == nil || d.core == nil {
		return errors.New("the device is not from Pick")
	}
	return nil
}

// A Buffer is a range of device memory. Like a slice it is a view, and cheap to
// copy. The zero Buffer is empty.
type Buffer[T collective.Elem] struct{ raw communicator.Buffer }

// Alloc returns a buffer of n elements, whose content is undefined. It is local,
// serves every [Comm] on the device, and is valid until [Free].
//
// Buffers under 2 MiB share pages of that size, each of which lasts as long as any of its buffers.
func Alloc[T collective.Elem](d *Device, n int) (Buffer[T], error) {
	if err := d.check(); err != nil {
		return Buffer[T]{}, named("Alloc", err)
	}
	raw, err := d.core.Alloc(n, sizeOf[T]())
	return Buffer[T]{raw}, named("Alloc", err)
}

// Free waits until the device is idle, and releases a buffer that [Alloc] returned. Where
// this process has several ranks of one Comm, or Comms on several GPUs, it cannot wait. The
// memory is then released at a later Wait, Alloc, Free or Close that finds the streams of all
// Comms idle, and not while one that has captured a graph is open. Work on other streams
// must then be done with the buffer before Free.
//
// CUDA forbids freeing memory that another process has open. So what the ring has
// shared is released during its next collectives, or by Close.
func Free[T collective.Elem](b Buffer[T]) error { return named("Free", b.raw.Free()) }

// Wrap returns a view of n elements at a device pointer, such as a tensor's. It
// checks that they lie within one allocation on d. The memory remains its owner's,
// who must keep it alive until the work on it is done.
func Wrap[T collective.Elem](d *Device, ptr uintptr, n int) (Buffer[T], error) {
	if err := d.check(); err != nil {
		return Buffer[T]{}, named("Wrap", err)
	}
	raw, err := d.core.Wrap(driver.Ptr(ptr), n, sizeOf[T]())
	return Buffer[T]{raw}, named("Wrap", err)
}

// Len returns the number of elements.
func (b Buffer[T]) Len() int { return b.raw.Size / sizeOf[T]() }

// Ptr returns the device pointer, for a kernel or a framework.
func (b Buffer[T]) Ptr() uintptr { return uintptr(b.raw.Ptr) }

// Slice returns a view of the elements from lo up to hi. If they are out of
// range, any call that is given the result returns an error.
func (b Buffer[T]) Slice(lo, hi int) Buffer[T] { return Buffer[T]{b.raw.Slice(lo, hi, sizeOf[T]())} }

func sizeOf[T collective.Elem]() int { return int(unsafe.Sizeof(T(0))) }

func named(call string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cuda.%s: %w", call, err)
}
