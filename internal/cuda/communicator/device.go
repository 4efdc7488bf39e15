package communicator

import (
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"

	"github.com/clusterenv/sdk/internal/cuda/driver"
	"github.com/clusterenv/sdk/internal/cuda/ptx"
	"github.com/clusterenv/sdk/internal/sys/gpus"
)

// A Device is a GPU with its primary context. It lasts as long as the process.
type Device struct {
	driver.Device
	GPU          driver.Context
	common, ring func() (ptx.Module, error) // compiled when first needed
}

var picked struct {
	sync.Mutex
	byOrdinal map[int]*Device
}

// Pick returns the visible GPU whose ordinal is localRank modulo their number.
func Pick(localRank int) (*Device, error) {
	lib, err := driver.Open()
	if err != nil {
		return nil, err
	}
	ordinal, err := gpus.Ordinal(localRank, len(lib.Devices()))
	if err != nil {
		return nil, err
	}
	info := lib.Devices()[ordinal]

	picked.Lock()
	defer picked.Unlock()
	if d := picked.byOrdinal[info.Ordinal]; d != nil {
		return d, nil
	}
	gpu, err := lib.Retain(info.Ordinal)
	if err != nil {
		return nil, fmt.Errorf("GPU %d: %w", info.Ordinal, err)
	}
	d := &Device{Device: info, GPU: gpu}
	d.common = sync.OnceValues(func() (ptx.Module, error) { return ptx.LoadCommon(gpu) })
	d.ring = sync.OnceValues(func() (ptx.Module, error) { return ptx.LoadRing(gpu) })
	if picked.byOrdinal == nil {
		picked.byOrdinal = map[int]*Device{}
	}
	picked.byOrdinal[info.Ordinal] = d
	return d, nil
}

// A Buffer is a range of device memory. The zero Buffer is empty.
type Buffer struct {
	Ptr    driver.Ptr
	Size   int
	device *Device
	owner  *allocation // nil for wrapped memory
	err    error       // from a bad Slice
}

// sharingUnit is the driver's page. It packs smaller allocations together, and
// exporting one would share its neighbours.
const sharingUnit = 2 << 20

// An allocation is memory from Alloc. Freeing it while another process has it
// open is undefined, so each ring that exports it holds it until its peers have
// let go.
type allocation struct {
	id     uint64
	gpu    driver.Context
	base   driver.Ptr
	size   int // as the caller asked
	handle func() (driver.Handle, error)
	freed  atomic.Bool
	holds  atomic.Int32 // the user's and the rings'
}

var allocationIDs atomic.Uint64

func (a *allocation) release() error {
	if a.holds.Add(-1) > 0 {
		return nil
	}
	return a.gpu.Free(a.base)
}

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
	padded := size
	if size >= sharingUnit {
		padded = (size + sharingUnit - 1) / sharingUnit * sharingUnit
	}
	base, err := d.GPU.Alloc(padded)
	if err != nil {
		return Buffer{}, fmt.Errorf("%d bytes on GPU %d: %w", size, d.Ordinal, err)
	}
	a := &allocation{id: allocationIDs.Add(1), gpu: d.GPU, base: base, size: size}
	a.handle = sync.OnceValues(func() (driver.Handle, error) { return d.GPU.Export(base) })
	a.holds.Store(1)
	return Buffer{Ptr: base, Size: size, device: d, owner: a}, nil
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

// Free waits for the device's work and releases a buffer from Alloc.
func (b Buffer) Free() error {
	switch a := b.owner; {
	case b == Buffer{}:
		return nil
	case a == nil:
		return errors.New("the buffer is not from Alloc")
	case b.Ptr != a.base || b.Size != a.size:
		return errors.New("the buffer is only a part of what Alloc returned")
	case a.freed.Load():
		return errFreed
	}
	if err := b.device.GPU.Synchronize(); err != nil {
		return err
	}
	if b.owner.freed.Swap(true) {
		return errFreed
	}
	return b.owner.release()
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

// sharable reports whether other processes can be given the buffer itself.
func (b Buffer) sharable() bool { return b.owner != nil && b.owner.size >= sharingUnit }

func (b Buffer) overlaps(other Buffer) bool {
	return max(b.Ptr, other.Ptr) < min(b.Ptr.Add(b.Size), other.Ptr.Add(other.Size))
}
