package message

import (
	"errors"
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/clusterenv/sdk/internal/cpu/reduce"
)

const (
	// separation keeps what two cores write apart, also from the prefetch of neighbouring cache lines.
	separation   = 128
	ringSlots    = 256
	bulkBytes    = 256 << 10
	segmentBytes = 32 << 10 // the most in one slot's part of the bulk, so that both ends copy at once
)

// A slot announces one write. Short data is in the slot itself, so that a single
// cache line brings both the news and the message. Longer data is next in the bulk.
type slot struct {
	state  atomic.Uint64 // the write's number, counting from 1, then its length in 16 bits
	inline [separation - 8]byte
}

// A flag asks the other end to ring the doorbell.
type flag struct {
	atomic.Bool
	_ [separation - 4]byte
}

// take reports whether f was set, and clears it. It writes to f's cache line only then.
func (f *flag) take() bool { return f.Load() && f.Swap(false) }

// ringMemory is what the two ends share.
type ringMemory struct {
	slotsRead, bulkRead     atomic.Uint64
	_                       [separation - 16]byte
	dataWanted, spaceWanted flag
	slots                   [ringSlots]slot
	bulk                    [bulkBytes]byte
}

const ringBytes = int(unsafe.Sizeof(ringMemory{}))

// A ring is one end of a stream through shared memory. It is not safe for concurrent use.
type ring struct {
	*ringMemory
	mapping []byte

	slot, position       uint64 // the slots and the bytes of bulk that this end is done with
	offset               int    // the reader's, within its slot's data
	slotLimit, bulkLimit uint64 // how far the writer could go when it last looked
}

func mapRing(file *os.File) (*ring, error) {
	if info, err := file.Stat(); err != nil || info.Size() != int64(ringBytes) {
		return nil, errors.Join(err, errors.ErrUnsupported)
	}
	mapping, err := unix.Mmap(int(file.Fd()), 0, ringBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, os.NewSyscallError("mmap", err)
	}
	return &ring{ringMemory: (*ringMemory)(unsafe.Pointer(&mapping[0])), mapping: mapping}, nil
}

func (r *ring) unmap() { _ = unix.Munmap(r.mapping) }

func (r *ring) wantData()  { r.dataWanted.Store(true) }
func (r *ring) wantSpace() { r.spaceWanted.Store(true) }

// extent returns where a write of n bytes lies in the bulk, and the position
// after it. It begins a cache line and does not wrap around.
func (r *ring) extent(n int) (start int, next uint64) {
	position := r.position
	if position%bulkBytes+uint64(n) > bulkBytes {
		position += bulkBytes - position%bulkBytes
	}
	return int(position % bulkBytes), position + uint64(n+separation-1)&^(separation-1)
}

// write copies some of b, which is not empty, if there is room. It reports whether to ring the doorbell.
func (r *ring) write(b []byte) (n int, wake bool) {
	s := &r.slots[r.slot%ringSlots]
	n = min(len(b), segmentBytes)
	start, next := 0, r.position
	if n > len(s.inline) {
		start, next = r.extent(n)
	}
	if r.slot >= r.slotLimit || next > r.bulkLimit {
		r.slotLimit, r.bulkLimit = r.slotsRead.Load()+ringSlots, r.bulkRead.Load()+bulkBytes
		if r.slot >= r.slotLimit || next > r.bulkLimit {
			return 0, false
		}
	}
	if n > len(s.inline) {
		reduce.Copy(r.bulk[start:], b[:n])
	} else {
		copy(s.inline[:], b)
	}
	r.slot, r.position = r.slot+1, next
	s.state.Store(r.slot<<16 | uint64(n))
	return n, r.dataWanted.take()
}

// read copies to b some of what has been written. It reports whether to ring the doorbell.
func (r *ring) read(b []byte) (n int, wake bool) {
	s := &r.slots[r.slot%ringSlots]
	state := s.state.Load()
	if state&^0xffff != (r.slot+1)<<16 {
		return 0, false
	}
	length, next := int(state&0xffff), r.position
	if length > len(s.inline) {
		var start int
		start, next = r.extent(length)
		n = min(len(b), length-r.offset)
		reduce.Copy(b[:n], r.bulk[start+r.offset:])
	} else {
		n = copy(b, s.inline[r.offset:length])
	}
	if r.offset += n; r.offset < length {
		return n, false
	}
	if next != r.position {
		r.bulkRead.Store(next)
	}
	r.slot, r.position, r.offset = r.slot+1, next, 0
	r.slotsRead.Store(r.slot)
	return n, r.spaceWanted.take()
}
