// Package driver binds the part of the CUDA driver API that the collectives
// use. It opens libcuda at run time, so a build needs no CUDA.
//
// CUDA keeps the current context on the OS thread, and goroutines move between
// threads. So each call pushes its context, does its work and pops the context
// within one cgo call: any goroutine may make it, and the thread is left as it
// was found. For the same span the thread's capture mode is relaxed: otherwise a
// query from any thread would spoil a graph that a framework is capturing.
package driver

import (
	"errors"
	"fmt"
	"os"
	"sync"

	"github.com/clusterenv/sdk/internal/sys/gpus"
)

type (
	// Ptr is an address in CUDA's unified address space.
	Ptr uint64
	// Stream is a CUstream.
	Stream uintptr
	// Event is a CUevent.
	Event uintptr
	// Function is a CUfunction.
	Function uintptr
	// Graph is a CUgraphExec.
	Graph uintptr
	// Handle is a CUipcMemHandle.
	Handle [64]byte
)

// Add returns the address n bytes past p.
func (p Ptr) Add(n int) Ptr { return p + Ptr(n) }

// PerThreadStream is CU_STREAM_PER_THREAD.
const PerThreadStream Stream = 2

// Device describes a GPU.
type Device struct {
	Ordinal         int // among the visible devices
	Name            string
	UUID            string // as nvidia-smi prints it
	PCIAddress      string // the MIG instances of one GPU share it
	Major, Minor    int    // compute capability
	Multiprocessors int
}

// Pinned is page-locked host memory, which copies and kernels reach at Ptr.
type Pinned struct {
	Bytes []byte
	Ptr   Ptr
}

// Region describes the allocation around an address.
type Region struct {
	OnDevice bool // false for pinned host memory
	Ordinal  int
	Start    Ptr
	Size     int
}

// Driver is the loaded and initialised libcuda.
type Driver interface {
	// Version returns the newest CUDA that the driver supports: 12040 for 12.4.
	Version() int
	// Devices returns the visible devices, of which there is at least one.
	Devices() []Device
	// Retain returns a device's primary context, which NCCL and the CUDA runtime
	// use too. Like the runtime, we keep it until the process ends.
	Retain(ordinal int) (Context, error)
}

// Context is a primary context. It is safe for concurrent use.
type Context interface {
	// Enter keeps the goroutine on its OS thread and makes the context current there,
	// for libraries that find their device that way. If it succeeds, Leave must follow.
	Enter() error
	Leave()
	// EnablePeer lets this context's kernels reach the memory of another's, for good.
	EnablePeer(Context) error
	// Synchronize blocks until all of the context's streams are idle.
	Synchronize() error

	Alloc(size int) (Ptr, error)
	Free(Ptr) error
	AllocPinned(size int) (Pinned, error)
	FreePinned(Pinned) error
	Region(Ptr) (Region, error)

	// Export names an allocation for other processes. They must all Unimport it
	// before it is freed.
	Export(base Ptr) (Handle, error)
	Import(Handle) (Ptr, error)
	Unimport(Ptr) error

	// NewStream returns a stream that does not wait for the default stream.
	NewStream() (Stream, error)
	DestroyStream(Stream) error
	// Owns reports whether the stream, which must be valid, is in this context.
	Owns(Stream) (bool, error)
	// Idle reports whether the stream's work is done. It gives the GPU nothing to do.
	Idle(Stream) (bool, error)
	// Capturing reports whether work on the stream goes into a graph.
	Capturing(Stream) (bool, error)
	NewEvent() (Event, error)
	DestroyEvent(Event) error
	Record(Event, Stream) error
	// Reached reports whether the work before the event's latest Record is done.
	Reached(Event) (bool, error)

	// Copy enqueues a copy. Both ends are device or pinned memory.
	Copy(s Stream, dst, src Ptr, size int) error
	// Load compiles PTX, for good, and returns the named kernels.
	Load(ptx string, names []string) (map[string]Function, error)
	// Launch enqueues a kernel that takes one argument, whose bytes are arg.
	Launch(s Stream, f Function, blocks, threads int, arg []byte) error

	// Capture returns a graph of the work that f enqueues on the stream. It captures as
	// the frameworks do, in the global mode. The graph calls are for tests and benchmarks,
	// whose files cannot use cgo.
	Capture(s Stream, f func() error) (Graph, error)
	Replay(Graph, Stream) error
	DestroyGraph(Graph) error
}

// ErrNoGPU is in the chain of Open's error when the machine has no driver or no
// visible device, as opposed to one that is broken.
var ErrNoGPU = errors.New("no GPU to use")

// Open loads and initialises libcuda, once.
func Open() (Driver, error) { return openOnce() }

var openOnce = sync.OnceValues(open)

// The values of CUresult that get special treatment.
const (
	outOfMemory        = 2
	stubLibrary        = 34
	deviceUnavailable  = 46
	noDevice           = 100
	noBinaryForGPU     = 209
	noJITCompiler      = 221
	unsupportedPTX     = 222
	notReady           = 600
	illegalAddress     = 700
	peerAlreadyEnabled = 704
	launchFailed       = 719
	systemNotReady     = 802
	kernelModuleDiffer = 803
)

// Error is a driver call that failed.
type Error struct {
	Call string
	Code int    // the CUresult
	Text string // the driver's words for it
}

func (e *Error) Error() string {
	text := fmt.Sprintf("libcuda: %s: %s (CUDA error %d)", e.Call, e.Text, e.Code)
	if remedy := e.remedy(); remedy != "" {
		text += "; " + remedy
	}
	return text
}

func (e *Error) remedy() string {
	switch e.Code {
	case outOfMemory:
		return "free some memory; nvidia-smi shows who holds it"
	case stubLibrary:
		return "this libcuda is the toolkit's stub: take its stubs directory out of LD_LIBRARY_PATH, and install the NVIDIA driver"
	case deviceUnavailable:
		return "another process holds the GPU in exclusive mode: give each rank its own GPU, or run nvidia-smi -c DEFAULT"
	case noDevice:
		if list, ok := os.LookupEnv(gpus.VisibleVar); ok {
			return fmt.Sprintf("%s is %q: unset it, or ask the scheduler for a GPU", gpus.VisibleVar, list)
		}
		return "check that nvidia-smi lists a GPU, and that the job or container was given one"
	case noBinaryForGPU, unsupportedPTX:
		return "the ring needs driver 525 or later and compute capability 7.0 or later"
	case noJITCompiler:
		return "install libnvidia-ptxjitcompiler, which comes with the driver"
	case illegalAddress, launchFailed:
		return "CUDA cannot be used again until the process restarts"
	case systemNotReady:
		return "start nvidia-fabricmanager"
	case kernelModuleDiffer:
		return "libcuda and the kernel module differ in version: reboot, or reinstall the driver"
	}
	return ""
}
