package communicator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
)

// CopyIn enqueues a copy to the device.
func CopyIn[T any](ctx context.Context, c *Comm, dst Buffer, src []T) error {
	return c.do(ctx, func(ctx context.Context) error {
		from := view[byte](src)
		if err := cmp.Or(dst.usable("dst", c.device), sameLength[T](dst.Size, len(from))); err != nil {
			return err
		}
		return cause(ctx, c.stage.copyIn(ctx, dst.Ptr, from))
	})
}

// CopyOut waits for the stream, and copies from the device.
func CopyOut[T any](ctx context.Context, c *Comm, dst []T, src Buffer) error {
	return c.do(ctx, func(ctx context.Context) error {
		to := view[byte](dst)
		if err := cmp.Or(src.usable("src", c.device), sameLength[T](len(to), src.Size)); err != nil {
			return err
		}
		if err := c.wait(ctx); err != nil {
			return err
		}
		return cause(ctx, c.stage.copyOut(ctx, to, src.Ptr))
	})
}

// Copy enqueues a copy within the device.
func Copy[T any](ctx context.Context, c *Comm, dst, src Buffer) error {
	return c.do(ctx, func(context.Context) error {
		if err := cmp.Or(dst.usable("dst", c.device), src.usable("src", c.device), sameLength[T](dst.Size, src.Size)); err != nil {
			return err
		}
		if dst.Size == 0 || dst.Ptr == src.Ptr {
			return nil
		}
		if dst.overlaps(src) {
			return errors.New("dst and src overlap; copy through a third buffer")
		}
		return c.gpu.Copy(c.Stream, dst.Ptr, src.Ptr, dst.Size)
	})
}

func sameLength[T any](dstBytes, srcBytes int) error {
	if dstBytes == srcBytes {
		return nil
	}
	element := len(view[byte](make([]T, 1)))
	return fmt.Errorf("dst has %d elements and src %d; want the same number", dstBytes/element, srcBytes/element)
}
