package communicator

import (
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"

	"github.com/clusterenv/sdk/internal/cuda/driver"
)

// A Buffer is a range of device memory. The zero Buffer is empty.
type Buffer struct {
	Ptr    driver.Ptr
	Size   int
	device *Device
	owner  *allocation // nil for wrapped memory
	err    error       // from a bad Slice
}

const (
	// sharingUnit is the driver's page, and the least that it exports. It would pack smaller
	// allocations together with a framework's, so Alloc packs them into pages of its own.
	sharingUnit = 2 << 20
	// allocAlignment is the driver's own.
	allocAlignment = 256
)

// An allocation is what one call of Alloc returned.
type allocation struct {
	*block
	ptr   driver.Ptr
	size  int
	freed atomic.Bool
}

// A block is memory from the driver. Freeing it while another process has it open is
// undefined, so each ring that exports it holds it until its peers have closed it.
type block struct {
	id     uint64
	gpu    driver.Context
	base   driver.Ptr
	handle func() (driver.Handle, error)

	used    int          // bytes that have been given out
	buffers atomic.Int32 // that are not yet freed; it never rises from zero
	holds   atomic.Int32 // one for all buffers, and one for each ring
}

var blockIDs atomic.Uint64

func (b *block) drop() error {
	if b.holds.Add(-1) > 0 {
		return nil
	}
	return b.gpu.Free(b.base)
}

func roundUp(n, unit int) int { return (n + unit - 1) / unit * unit }

func byteSize(n, elementSize int) (int, error) {
	if n < 0 || n > (math.MaxInt-sharingUnit)/elementSize {
		return 0, fmt.Errorf("%d is not a possible number of elements", n)
	}
	return n * elementSize, nil
}

// Alloc returns n elements of undefined content.
func (d *Device) Alloc(n, elementSize int) (Buffer, error) {
	size, err := byteSize(n, elementSize)
	if size == 0 {
		return Buffer{}, err
	}
	if err := siblings.releaseIfIdle(); err != nil {
		return Buffer{}, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	b := d.slab
	if b == nil || b.used+size > sharingUnit {
		base, err := d.GPU.Alloc(roundUp(size, sharingUnit))
		if err != nil {
			return Buffer{}, fmt.Errorf("%d bytes on GPU %d: %w", size, d.Ordinal, err)
		}
		b = &block{id: blockIDs.Add(1), gpu: d.GPU, base: base}
		b.handle = sync.OnceValues(func() (driver.Handle, error) { return d.GPU.Export(base) })
		b.holds.Store(1)
		if size < sharingUnit {
			d.slab = b
		}
	}
	a := &allocation{block: b, ptr: b.base.Add(b.used), size: size}
	b.used += roundUp(size, allocAlignment)
	b.buffers.Add(1)
	return Buffer{Ptr: a.ptr, Size: size, device: d, owner: a}, nil
}

// Wrap returns a view of n elements that somebody else allocated.
func (d *Device) Wrap(p driver.Ptr, n, elementSize int) (Buffer, error) {
	size, err := byteSize(n, elementSize)
	if size == 0 {
		return Buffer{}, err
	}
	region, err := d.GPU.Region(p)
	switch {
	case err != nil:
		return Buffer{}, fmt.Errorf("%#x is not device memory; pass a device pointer, or use Alloc and CopyIn: %w", p, err)
	case !region.OnDevice:
		return Buffer{}, fmt.Errorf("%#x is pinned host memory; pass a device pointer, or use Alloc and CopyIn", p)
	case region.Ordinal != d.Ordinal:
		return Buffer{}, fmt.Errorf("%#x is on GPU %d, not on GPU %d; pick the GPU that the framework uses", p, region.Ordinal, d.Ordinal)
	case p%driver.Ptr(elementSize) != 0:
		return Buffer{}, fmt.Errorf("%#x is not aligned for elements of %d bytes", p, elementSize)
	}
	if room := region.Size - int(p-region.Start); size > room {
		return Buffer{}, fmt.Errorf("the allocation at %#x has room for %d elements, not %d", p, room/elementSize, n)
	}
	return Buffer{Ptr: p, Size: size, device: d}, nil
}

// Slice returns elements lo to hi. If they are out of range, every use of the
// result is an error.
func (b Buffer) Slice(lo, hi, elementSize int) Buffer {
	if n := b.Size / elementSize; b.err == nil && (lo < 0 || lo > hi || hi > n) {
		return Buffer{err: fmt.Errorf("it is Slice(%d, %d) of a buffer of %d elements", lo, hi, n)}
	}
	if b.err == nil {
		b.Ptr, b.Size = b.Ptr.Add(lo*elementSize), (hi-lo)*elementSize
	}
	return b
}

// Free releases a buffer from Alloc, once the device's work is done.
func (b Buffer) Free() error {
	switch a := b.owner; {
	case b == Buffer{}:
		return nil
	case a == nil:
		return errors.New("the buffer is not from Alloc")
	case b.Ptr != a.ptr || b.Size != a.size:
		return errors.New("the buffer is only a part of what Alloc returned")
	case a.freed.Swap(true):
		return errFreed
	}
	if siblings.mustPostpone() {
		// Synchronize, within some later call, would spoil any capture that is then in progress.
		siblings.later(b.release)
		return siblings.releaseIfIdle()
	}
	if err := b.device.GPU.Synchronize(); err != nil {
		return err
	}
	return siblings.whenIdle(b.release)
}

// release frees a whole allocation that the device is done with.
func (b Buffer) release() error {
	d := b.device
	d.mu.Lock()
	last := b.owner.buffers.Add(-1) == 0
	if last && d.slab == b.owner.block {
		d.slab = nil
	}
	d.mu.Unlock()
	if !last {
		return nil
	}
	return b.owner.drop()
}

var errFreed = errors.New("it has been freed")

// usable returns why the buffer may not be used on d.
func (b Buffer) usable(name string, d *Device) error {
	err := b.err
	switch {
	case b.owner != nil && b.owner.freed.Load():
		err = errFreed
	case b.device != nil && b.device != d:
		err = fmt.Errorf("it is on GPU %d, and the communicator on GPU %d", b.device.Ordinal, d.Ordinal)
	}
	if err != nil {
		return fmt.Errorf("cannot use %s: %w", name, err)
	}
	return nil
}

// exportable reports whether other processes can be given the buffer itself.
func (b Buffer) exportable() bool { return b.owner != nil || b.Size == 0 }

func (b Buffer) overlaps(other Buffer) bool {
	return max(b.Ptr, other.Ptr) < min(b.Ptr.Add(b.Size), other.Ptr.Add(other.Size))
}
