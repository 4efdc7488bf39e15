package shm

import (
	"errors"
	"math/bits"
	"os"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// reservationUses is how many blocks one reservation serves.
const reservationUses = 1024

// A reservation is a range of addresses, with no memory behind it, for one block at a time.
//
// Free knows a block only by its first address, so no two blocks may ever begin
// at the same one. Each use of a reservation therefore begins a page further on.
// The pages passed over stay reserved, which costs a page of address space for
// each block, however long the block was.
type reservation struct {
	addresses []byte // from the next block's start
	capacity  int    // the longest block that it serves
}

// spare holds the reservations that have no block, by capacity.
var spare = struct {
	sync.Mutex
	byCapacity map[int][]reservation
}{byCapacity: map[int][]reservation{}}

func roundUp(n, unit int) int { return (n + unit - 1) / unit * unit }

// reserve returns a reservation for a block of size bytes.
func reserve(size int) (reservation, error) {
	// With eight capacities to each doubling, similar sizes share reservations.
	page := os.Getpagesize()
	capacity := roundUp(size, max(page, 1<<bits.Len(uint(size))/16))
	spare.Lock()
	defer spare.Unlock()
	if fitting := spare.byCapacity[capacity]; len(fitting) > 0 {
		spare.byCapacity[capacity] = fitting[:len(fitting)-1]
		return fitting[len(fitting)-1], nil
	}
	length := capacity + (reservationUses-1)*page
	start, err := unix.MmapPtr(-1, 0, nil, uintptr(length), unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if errors.Is(err, unix.ENOMEM) { // the spares may be what exceeds a limit on address space
		for _, all := range spare.byCapacity {
			for _, r := range all {
				_ = r.retire()
			}
		}
		clear(spare.byCapacity)
		start, err = unix.MmapPtr(-1, 0, nil, uintptr(length), unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON)
	}
	if err != nil {
		return reservation{}, os.NewSyscallError("mmap", err)
	}
	return reservation{unsafe.Slice((*byte)(start), length), capacity}, nil
}

// recycle unmaps the block and makes r ready for the next.
func (r reservation) recycle() error {
	if err := mapAt(r.addresses, -1, 0, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON); err != nil {
		return err
	}
	if r.addresses = r.addresses[os.Getpagesize():]; len(r.addresses) < r.capacity {
		return r.retire()
	}
	spare.Lock()
	defer spare.Unlock()
	spare.byCapacity[r.capacity] = append(spare.byCapacity[r.capacity], r)
	return nil
}

// retire gives back the addresses at which no block has begun.
func (r reservation) retire() error {
	if len(r.addresses) == 0 {
		return nil
	}
	return os.NewSyscallError("munmap", unix.MunmapPtr(unsafe.Pointer(&r.addresses[0]), uintptr(len(r.addresses))))
}

// mapAt replaces the mapping of addresses, which begin a reservation.
func mapAt(addresses []byte, fd, offset, protection, flags int) error {
	_, err := unix.MmapPtr(fd, int64(offset), unsafe.Pointer(&addresses[0]), uintptr(len(addresses)), protection, flags|unix.MAP_FIXED)
	return os.NewSyscallError("mmap", err)
}
