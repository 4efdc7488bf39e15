package communicator

import (
	"errors"

	"github.com/clusterenv/sdk/internal/cuda/driver"
)

// resources are what a Comm has from the driver until Close. After one request has
// failed, err is set and the others return zero values.
type resources struct {
	device    *Device
	err       error
	undo      []func() error
	abandoned bool // the GPU or NCCL may still use them
}

func acquire[T any](r *resources, create func() (T, error), release func(T) error) (v T) {
	if r.err != nil {
		return v
	}
	if v, r.err = create(); r.err == nil {
		r.undo = append(r.undo, func() error { return release(v) })
	}
	return v
}

func (r *resources) stream() driver.Stream {
	return acquire(r, r.device.GPU.NewStream, r.device.GPU.DestroyStream)
}

func (r *resources) event() driver.Event {
	return acquire(r, r.device.GPU.NewEvent, r.device.GPU.DestroyEvent)
}

// pinned returns host memory of undefined content.
func (r *resources) pinned(size int) driver.Pinned {
	return acquire(r, func() (driver.Pinned, error) { return r.device.GPU.AllocPinned(size) }, r.device.GPU.FreePinned)
}

// memory returns device memory that shares its block with no other buffer.
func (r *resources) memory(size int) Buffer {
	return acquire(r, func() (Buffer, error) { return r.device.Alloc(max(size, sharingUnit), 1) }, Buffer.release)
}

func (r *resources) release() (err error) {
	if r.abandoned {
		return nil
	}
	for _, release := range r.undo {
		err = errors.Join(err, release())
	}
	return err
}
