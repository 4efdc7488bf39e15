// Package nccl binds the part of NCCL that the collectives use. It opens libnccl
// at run time, so a build needs no CUDA.
package nccl

import (
	"context"
	"fmt"
	"sync"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/internal/cpu/reduce"
	"github.com/clusterenv/sdk/internal/cuda/driver"
)

// Version is NCCL's version code: 22705 for 2.27.5.
type Version int

// oldest is the first release that we accept. AWS's network plugin works round a fault of
// earlier ones, but cannot tell the version of a library that is opened as ours is.
const oldest Version = 21805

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

// Float32 is ncclFloat32.
const Float32 Type = 7

// TypeOf returns NCCL's number for an element type.
func TypeOf(t reduce.Type) Type {
	return [...]Type{
		reduce.Int8: 0, reduce.Uint8: 1, reduce.Int32: 2, reduce.Uint32: 3, reduce.Int64: 4, reduce.Uint64: 5,
		reduce.Float16: 6, reduce.Float32: Float32, reduce.Float64: 8, reduce.BFloat16: 9,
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

// Library is the loaded libnccl. It ignores NCCL_COMM_ID, which would make rank 0 of every
// communicator listen at one address, perhaps on another host.
type Library interface {
	Version() Version
	// Path returns the file that it was loaded from.
	Path() string
	// NewID starts the listener at which a communicator's ranks meet.
	NewID() (ID, error)
	// Init makes a communicator on the device of the calling thread's current context,
	// which the caller must Destroy or Abort in the end. It blocks until all ranks have called it.
	//
	// NCCL_COMM_BLOCKING=0 has NCCL work in the background. Init and the communicator's
	// calls then wait for it, until life ends.
	Init(life context.Context, id ID, rank, size int) (Comm, error)
}

// Comm is a communicator. One thread at a time may use it, with its context current. A call
// returns once it is on the stream, which for the first between two ranks means that they
// have connected. Counts are in elements, and for one rank where each has a share.
type Comm interface {
	AllReduce(s driver.Stream, dst, src driver.Ptr, count int, t Type, op Op) error
	Reduce(s driver.Stream, dst, src driver.Ptr, count int, t Type, op Op, root int) error
	ReduceScatter(s driver.Stream, dst, src driver.Ptr, count int, t Type, op Op) error
	AllGather(s driver.Stream, dst, src driver.Ptr, count int, t Type) error
	Broadcast(s driver.Stream, buf driver.Ptr, count int, t Type, root int) error
	// Exchange sends and receives messages, none of which waits for another.
	Exchange(s driver.Stream, messages []Message) error
	// Err returns the error that NCCL has met in the background.
	Err() error
	// Destroy frees a communicator whose calls are complete. Its proxy thread goes on serving
	// this host's other ranks, and Destroy may not return until they have closed too, or ended,
	// and graphs with its calls are destroyed.
	Destroy() error
	// Abort stops the communicator's kernels at once, and frees it. It also ends a call that
	// is waiting for a peer on another thread. It may not return until this host's other
	// ranks have aborted too, or ended, and graphs with its calls are destroyed.
	Abort() error
}

// A Message is bytes to send to a peer, or to receive from it.
type Message struct {
	Ptr        driver.Ptr
	Size, Peer int
	Send       bool
}

// Open finds and loads libnccl, once. NCCL reads its variables from then on.
func Open() (Library, error) { return openOnce() }

var openOnce = sync.OnceValues(open)

// ShareID returns a new id from rank 0, once every rank has called it.
func ShareID(ctx context.Context, host *collective.Comm, lib Library) (id ID, err error) {
	if host.Rank() == 0 {
		if id, err = lib.NewID(); err != nil {
			return id, err
		}
	}
	err = collective.AllReduce(ctx, host, id[:], id[:], collective.Max)
	return id, err
}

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
