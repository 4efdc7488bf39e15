package communicator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"unsafe"

	"github.com/clusterenv/sdk/internal/cuda/driver"
)

// A copier is the pinned memory through which CopyIn and CopyOut go. It has two slots, so
// that the GPU can work on one and the CPU on the other.
type copier struct {
	slots [2]copySlot
	turn  int
}

type copySlot struct {
	driver.Pinned
	done driver.Event // follows the stream's latest use
}

func (p *copier) next() *copySlot {
	p.turn = 1 - p.turn
	return &p.slots[p.turn]
}

// CopyIn enqueues a copy to the device.
func CopyIn[T any](ctx context.Context, c *Comm, dst Buffer, src []T) error {
	return c.do(ctx, func() error {
		from := view[byte](src)
		if err := cmp.Or(dst.usable("dst", c.device), sameLength[T](dst.Size, len(from)), c.refuseCapture()); err != nil {
			return err
		}
		return c.cause(ctx, c.copyIn(ctx, dst.Ptr, from))
	})
}

// CopyOut waits for the stream, and copies from the device.
func CopyOut[T any](ctx context.Context, c *Comm, dst []T, src Buffer) error {
	return c.do(ctx, func() error {
		to := view[byte](dst)
		if err := cmp.Or(src.usable("src", c.device), sameLength[T](len(to), src.Size)); err != nil {
			return err
		}
		if err := c.wait(ctx); err != nil {
			return err
		}
		return c.cause(ctx, c.copyOut(ctx, to, src.Ptr))
	})
}

// Copy enqueues a copy within the device.
func Copy[T any](ctx context.Context, c *Comm, dst, src Buffer) error {
	return c.do(ctx, func() error {
		if err := cmp.Or(dst.usable("dst", c.device), src.usable("src", c.device), sameLength[T](dst.Size, src.Size)); err != nil {
			return err
		}
		if dst.Ptr != src.Ptr && dst.overlaps(src) {
			return errors.New("dst and src overlap; copy through a third buffer")
		}
		return c.copy(dst.Ptr, src.Ptr, dst.Size)
	})
}

func sameLength[T any](dstBytes, srcBytes int) error {
	if dstBytes == srcBytes {
		return nil
	}
	element := int(unsafe.Sizeof(*new(T)))
	return fmt.Errorf("dst has %d elements and src %d; want the same number", dstBytes/element, srcBytes/element)
}

// copyIn enqueues a copy from ordinary memory, which it is done with on return.
func (c *Comm) copyIn(ctx context.Context, dst driver.Ptr, src []byte) error {
	for len(src) > 0 {
		slot := c.copier.next()
		if err := c.await(ctx, slot.done); err != nil {
			return err
		}
		n := copy(slot.Bytes, src)
		if err := cmp.Or(c.copy(dst, slot.Ptr, n), c.gpu.Record(slot.done, c.Stream)); err != nil {
			return err
		}
		dst, src = dst.Add(n), src[n:]
	}
	return nil
}

// copyOut copies to ordinary memory, after the work on the stream.
func (c *Comm) copyOut(ctx context.Context, dst []byte, src driver.Ptr) error {
	segment := len(c.copier.slots[0].Bytes)
	var previous *copySlot
	for at := 0; at < len(dst)+segment; at += segment {
		slot := c.copier.next()
		if n := min(segment, len(dst)-at); n > 0 {
			if err := cmp.Or(c.copy(slot.Ptr, src.Add(at), n), c.gpu.Record(slot.done, c.Stream)); err != nil {
				return err
			}
		}
		if previous != nil {
			if err := c.await(ctx, previous.done); err != nil {
				return err
			}
			copy(dst[at-segment:], previous.Bytes)
		}
		previous = slot
	}
	return nil
}

// view returns the memory of s as elements of another type, which has no pointers.
func view[To, From any](s []From) []To {
	var (
		to   To
		from From
	)
	return unsafe.Slice((*To)(unsafe.Pointer(unsafe.SliceData(s))), uintptr(len(s))*unsafe.Sizeof(from)/unsafe.Sizeof(to))
}
