// Package nccl binds the part of NCCL that the collectives use. It opens libnccl
// at run time, so a build needs no CUDA.
package nccl

import (
	"fmt"
	"sync"

	"github.com/clusterenv/sdk/internal/cpu/reduce"
	"github.com/clusterenv/sdk/internal/cuda/driver"
)

// Version is NCCL's version code: 22705 for 2.27.5.
type Version int

// oldest is the first release that we accept. Non-blocking communicators date
// from 2.14, and the configuration that we pass from 2.17.
const oldest Version = 21800

func (v Version) String() string {
	if v < 10000 { // before 2.9
		return fmt.Sprintf("%d.%d.%d", v/1000, v%1000/100, v%100)
	}
	return fmt.Sprintf("%d.%d.%d", v/10000, v%10000/100, v%100)
}

// ID is an ncclUniqueId.
type ID [128]byte

// Type is an ncclDataType_t.
type Type int32

// TypeOf returns NCCL's number for an element type.
func TypeOf(t reduce.Type) Type {
	return [...]Type{
		reduce.Int8: 0, reduce.Uint8: 1, reduce.Int32: 2, reduce.Uint32: 3, reduce.Int64: 4, reduce.Uint64: 5,
		reduce.Float16: 6, reduce.Float32: 7, reduce.Float64: 8, reduce.BFloat16: 9,
	}[t]
}

// Op is an ncclRedOp_t.
type Op int32

// The operations, in NCCL's order.
const (
	Sum Op = iota
	Prod
	Max
	Min
	Avg
)

// Library is the loaded libnccl.
type Library interface {
	Version() Version
	// NewID starts the listener at which a communicator's ranks meet.
	NewID() (ID, error)
	// Init starts a communicator on the device of the calling thread's current
	// context. If it returns a Comm, the caller must Abort it in the end.
	Init(id ID, rank, size int, blocking bool) (Comm, error)
}

// Comm is a communicator. NCCL keeps state on the OS thread, from a call until
// the call has settled, so Init and all of these must run on one locked thread.
//
// Unless the communicator is blocking, Init and each collective only start the
// work of putting it on the stream: poll Settled before anything but Abort.
// Counts are in elements, and for one rank where each has a share.
type Comm interface {
	AllReduce(s driver.Stream, dst, src driver.Ptr, count int, t Type, op Op) error
	ReduceScatter(s driver.Stream, dst, src driver.Ptr, count int, t Type, op Op) error
	AllGather(s driver.Stream, dst, src driver.Ptr, count int, t Type) error
	Broadcast(s driver.Stream, buf driver.Ptr, count int, t Type, root int) error
	// AllToAll exchanges blocks of size bytes, which are adjacent in src and
	// stride bytes apart in dst. It does not work in place.
	AllToAll(s driver.Stream, dst, src driver.Ptr, size, stride int) error
	// Settled reports whether the latest call has reached the stream, or the
	// error that NCCL has met in the background.
	Settled() (bool, error)
	// Abort stops the communicator's kernels at once, and frees it. It may not return
	// until this host's other ranks have aborted too, or ended.
	Abort() error
}

// Open loads libnccl, once. NCCL reads its variables from then on.
func Open() (Library, error) { return openOnce() }

var openOnce = sync.OnceValues(open)

// Error is an NCCL call that failed.
type Error struct {
	Call   string
	Code   int    // the ncclResult_t
	Text   string // NCCL's words for it
	Detail string // its latest warning, which usually has the cause
}

func (e *Error) Error() string {
	text := fmt.Sprintf("libnccl: %s: %s", e.Call, e.Text)
	if e.Detail != "" {
		text += ": " + e.Detail
	}
	return text
}
