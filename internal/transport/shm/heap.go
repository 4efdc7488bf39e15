package shm

import (
	"cmp"
	"errors"
	"fmt"
	"math/bits"
	"os"
	"slices"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// regionSize is each member's share of the heap's sparse file.
const regionSize = 1 << 42

// A block is one buffer that Alloc has given out.
type block struct {
	memory []byte      // the start of space
	space  reservation // its addresses
	heap   *Heap       // nil for private memory
	offset int         // in the owner's region
}

func address(b []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(b))) }

// blocks finds a buffer's block by its address, since a buffer outlives its Heap.
var blocks sync.Map

// A Heap gives out buffers that the other members can read in place.
// Alloc and Find may be called concurrently.
type Heap struct {
	self    int
	windows [][]byte // each peer's region, as far as it has been needed

	mu        sync.Mutex
	file      *os.File // nil once closed
	byOffset  []*block
	byAddress []*block
}

func newHeap(file *os.File, members, self int) *Heap {
	return &Heap{file: file, self: self, windows: make([][]byte, members)}
}

// Alloc returns size > 0 zeroed bytes. On a nil Heap they are private.
func (h *Heap) Alloc(size int) ([]byte, error) {
	if total := physicalMemory(); size > total {
		return nil, fmt.Errorf("%d bytes is more than this host's memory of %d", size, total)
	}
	space, err := reserve(size)
	if err != nil {
		return nil, err
	}
	b := &block{memory: space.addresses[:size:size], space: space, heap: h}
	if h == nil {
		err = mapAt(b.memory, -1, 0, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	} else if err = h.place(b); err == nil {
		err = populate(b.memory) // the slow part, which must not hold up Find
	}
	if err != nil {
		_ = b.release()
		return nil, err
	}
	blocks.Store(address(b.memory), b)
	return b.memory, nil
}

// place puts b in the first gap that fits, which keeps the peers' windows small.
func (h *Heap) place(b *block) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.file == nil {
		return os.ErrClosed
	}
	size, index := len(b.memory), 0
	for ; index < len(h.byOffset) && b.offset+size > h.byOffset[index].offset; index++ {
		b.offset = h.byOffset[index].offset + roundUp(len(h.byOffset[index].memory), os.Getpagesize())
	}
	if b.offset+size > regionSize {
		return unix.ENOMEM
	}
	if err := mapAt(b.memory, int(h.file.Fd()), h.self*regionSize+b.offset, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED); err != nil {
		return err
	}
	h.byOffset = slices.Insert(h.byOffset, index, b)
	index, _ = h.search(address(b.memory))
	h.byAddress = slices.Insert(h.byAddress, index, b)
	return nil
}

func (h *Heap) search(at uintptr) (int, bool) {
	return slices.BinarySearchFunc(h.byAddress, at, func(b *block, at uintptr) int { return cmp.Compare(address(b.memory), at) })
}

// Free releases the buffer from Alloc that begins where buf does. No later buffer
// begins there, so a second Free is always an error.
func Free(buf []byte) error {
	found, ok := blocks.LoadAndDelete(address(buf))
	if !ok {
		return errors.New("the buffer is not the start of one from Alloc, or has been freed")
	}
	return found.(*block).release()
}

func (b *block) release() error {
	if h := b.heap; h != nil {
		removePages(b.memory) // before another block can have its offset
		isFreed := func(other *block) bool { return other == b }
		h.mu.Lock()
		h.byOffset, h.byAddress = slices.DeleteFunc(h.byOffset, isFreed), slices.DeleteFunc(h.byAddress, isFreed)
		h.mu.Unlock()
	}
	return b.space.recycle()
}

// Find returns the offset at which peers find buf, if it lies in this heap.
func (h *Heap) Find(buf []byte) (offset int, ok bool) {
	if h == nil || len(buf) == 0 {
		return 0, false
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	index, exact := h.search(address(buf))
	if !exact {
		index--
	}
	if index < 0 {
		return 0, false
	}
	b := h.byAddress[index]
	within := int(address(buf) - address(b.memory))
	return b.offset + within, within+len(buf) <= len(b.memory)
}

// View returns at least the first size bytes of member's region, for reading.
// It is valid until the next View of that member.
func (h *Heap) View(member, size int) ([]byte, error) {
	if size > len(h.windows[member]) {
		h.unmapWindow(member)
		window, err := unix.Mmap(int(h.file.Fd()), int64(member*regionSize), 1<<bits.Len(uint(size-1)), unix.PROT_READ, unix.MAP_SHARED)
		if err != nil {
			return nil, os.NewSyscallError("mmap", err)
		}
		h.windows[member] = window
	}
	return h.windows[member], nil
}

func (h *Heap) unmapWindow(member int) {
	if h.windows[member] != nil {
		_ = unix.Munmap(h.windows[member])
		h.windows[member] = nil
	}
}

func (h *Heap) close() {
	for member := range h.windows {
		h.unmapWindow(member)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.file.Close()
	h.file = nil
}
