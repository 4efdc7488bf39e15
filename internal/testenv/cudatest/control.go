package cudatest

import (
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Control steers this process's doubles and counts what they do. It must match
// Control in testdata/double.h.
type Control struct {
	Stall       atomic.Int64 // while 1, streams make no progress
	Eager       atomic.Int64 // while 1, work runs as early as it can, not as late
	FaultKernel atomic.Int64 // while 1, kernels hit an illegal address
	// WatchedThread is the id of the thread whose Waits are counted.
	WatchedThread atomic.Int64

	// Bytes that copies and kernels wrote to pinned memory, read from it, wrote to device
	// memory, and read from another GPU.
	ToHost, ToDevice, OnDevice, FromPeers atomic.Int64

	Launches, Copies, Records, NCCLCalls atomic.Int64 // enqueued
	NCCLSteps                            atomic.Int64 // NCCL calls that have begun to run
	NCCLAborts                           atomic.Int64 // calls of ncclCommAbort
	AllocationCalls                      atomic.Int64 // for memory and events
	Waits                                atomic.Int64 // queries and synchronisations

	Allocations, Pinned, Imports, Streams, Events, Comms atomic.Int64 // live objects
}

// NewControl must be called before the driver is opened.
func NewControl(t testing.TB) *Control {
	t.Helper()
	const size = int(unsafe.Sizeof(Control{}))
	name := filepath.Join(t.TempDir(), "control")
	if err := os.WriteFile(name, make([]byte, size), 0o600); err != nil {
		t.Fatal(err)
	}
	f, err := os.OpenFile(name, os.O_RDWR, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	page, err := unix.Mmap(int(f.Fd()), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		t.Fatal(err)
	}
	t.Setenv("DOUBLE_CONTROL", name)
	return (*Control)(unsafe.Pointer(&page[0]))
}
