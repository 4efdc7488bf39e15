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
	oneWay  reduce.OneWay

	slot, position       uint64 // the slots and the bytes of bulk that this end is done with
	offset, length       int    // of the write that the reader is at
	peeked               uint64 // the position after that write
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

// extent returns where the next write, of n bytes, lies, and the position after
// it. In the bulk it begins a cache line and does not wrap around.
func (r *ring) extent(n int) (data []byte, next uint64) {
	if s := &r.slots[r.slot%ringSlots]; n <= len(s.inline) {
		return s.inline[:n], r.position
	}
	position := r.position
	if position%bulkBytes+uint64(n) > bulkBytes {
		position += bulkBytes - position%bulkBytes
	}
	return r.bulk[position%bulkBytes:][:n], position + uint64(n+separation-1)&^(separation-1)
}

// reserve returns the memory for the next write, of 1 to segmentBytes bytes, or nil if there is no room.
func (r *ring) reserve(n int) []byte {
	data, next := r.extent(n)
	if r.slot >= r.slotLimit || next > r.bulkLimit {
		r.slotLimit, r.bulkLimit = r.slotsRead.Load()+ringSlots, r.bulkRead.Load()+bulkBytes
		if r.slot >= r.slotLimit || next > r.bulkLimit {
			return nil
		}
	}
	return data
}

// commit publishes the n bytes that were reserved. It reports whether to ring the doorbell.
func (r *ring) commit(n int) (wake bool) {
	s := &r.slots[r.slot%ringSlots]
	_, r.position = r.extent(n)
	r.slot++
	s.state.Store(r.slot<<16 | uint64(n))
	return r.dataWanted.take()
}

// peek returns what is unread of the oldest write, or nil.
func (r *ring) peek() []byte {
	state := r.slots[r.slot%ringSlots].state.Load()
	if state&^0xffff != (r.slot+1)<<16 {
		return nil
	}
	var data []byte
	data, r.peeked = r.extent(int(state & 0xffff))
	r.length = len(data)
	return data[r.offset:]
}

// consume passes over n bytes of what peek has returned. It reports whether to ring the doorbell.
func (r *ring) consume(n int) (wake bool) {
	if r.offset += n; r.offset < r.length {
		return false
	}
	if r.peeked != r.position {
		r.bulkRead.Store(r.peeked)
	}
	r.slot, r.position, r.offset = r.slot+1, r.peeked, 0
	r.slotsRead.Store(r.slot)
	return r.spaceWanted.take()
}

// write copies some of b, which is not empty, if there is room.
func (r *ring) write(b []byte) (n int, wake bool) {
	data := r.reserve(min(len(b), segmentBytes))
	if data == nil {
		return 0, false
	}
	if len(data) == segmentBytes {
		r.oneWay.Copy(data, b)
	} else {
		reduce.Copy(data, b)
	}
	return len(data), r.commit(len(data))
}

// read copies to b some of what has been written.
func (r *ring) read(b []byte) (n int, wake bool) {
	data := r.peek()
	if data == nil {
		return 0, false
	}
	reduce.Copy(b, data)
	n = min(len(b), len(data))
	return n, r.consume(n)
}
