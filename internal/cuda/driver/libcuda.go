//go:build linux && cgo

package driver

/*
#cgo LDFLAGS: -ldl
#cgo noescape cuStreamIsCapturing
#cgo nocallback cuStreamIsCapturing
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include "api.h"

#define POINTER(name, params, args) CUresult (*name) params;
static struct { GLOBAL_CALLS(POINTER) CONTEXT_CALLS(POINTER) } api;

enum { loaded, absent, incomplete };

// The message is copied here because dlerror's belongs to the thread.
static int load(char *message, size_t size) {
	void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
	if (!library) {
		snprintf(message, size, "%s", dlerror());
		return absent;
	}
#define RESOLVE(name, params, args) \
	if (!(api.name = dlsym(library, #name))) { \
		snprintf(message, size, "%s", #name); \
		return incomplete; \
	}
	GLOBAL_CALLS(RESOLVE) CONTEXT_CALLS(RESOLVE)
	return loaded;
}

#define GLOBAL(name, params, args) static CUresult name params { return api.name args; }
GLOBAL_CALLS(GLOBAL)

#define WITH_CONTEXT(...) (CUcontext context, ##__VA_ARGS__)
#define IN_CONTEXT(name, params, args) \
	static CUresult name WITH_CONTEXT params { \
		CUresult result = cuCtxPushCurrent_v2(context); \
		if (result) return result; \
		CUstreamCaptureMode threadMode = captureRelaxed; \
		cuThreadExchangeStreamCaptureMode(&threadMode); \
		result = api.name args; \
		cuThreadExchangeStreamCaptureMode(&threadMode); \
		cuCtxPopCurrent_v2(&context); \
		return result; \
	}
CONTEXT_CALLS(IN_CONTEXT)

static void pop(void) {
	CUcontext popped;
	cuCtxPopCurrent_v2(&popped);
}

// The array of arguments is made here: Go may not pass a pointer to its pointers.
// The driver copies the argument before it returns.
static CUresult launch(CUcontext context, CUfunction f, unsigned blocks, unsigned threads, CUstream stream, void *arg) {
	return cuLaunchKernel(context, f, blocks, 1, 1, threads, 1, 1, 0, stream, &arg, NULL);
}
*/
import "C"

import (
	"errors"
	"fmt"
	"runtime"
	"unsafe"
)

type libcuda struct {
	version int
	devices []Device
	handles []C.CUdevice
}

func open() (Driver, error) {
	var message [512]C.char
	switch C.load(&message[0], C.size_t(len(message))) {
	case C.absent:
		return nil, fmt.Errorf("%w: cannot load libcuda (%s); install the NVIDIA driver, or start the container with GPUs (docker run --gpus all)",
			ErrNoGPU, C.GoString(&message[0]))
	case C.incomplete:
		return nil, fmt.Errorf("libcuda has no %s; upgrade the NVIDIA driver to 525 or later", C.GoString(&message[0]))
	}
	code := C.cuInit(0)
	if code == noDevice || code == stubLibrary {
		return nil, fmt.Errorf("%w: %w", ErrNoGPU, check("cuInit", code))
	}
	if err := check("cuInit", code); err != nil {
		return nil, err
	}
	var version, count C.int
	if err := errors.Join(
		check("cuDriverGetVersion", C.cuDriverGetVersion(&version)),
		check("cuDeviceGetCount", C.cuDeviceGetCount(&count)),
	); err != nil {
		return nil, err
	}
	if count == 0 {
		return nil, fmt.Errorf("%w: %w", ErrNoGPU, check("cuDeviceGetCount", noDevice))
	}
	lib := &libcuda{version: int(version)}
	for ordinal := range int(count) {
		if err := lib.addDevice(ordinal); err != nil {
			return nil, fmt.Errorf("GPU %d: %w", ordinal, err)
		}
	}
	return lib, nil
}

func (l *libcuda) addDevice(ordinal int) error {
	var (
		handle                        C.CUdevice
		name                          [256]C.char
		uuid                          C.CUuuid
		major, minor, multiprocessors C.int
		domain, bus, slot             C.int
	)
	if err := check("cuDeviceGet", C.cuDeviceGet(&handle, C.int(ordinal))); err != nil {
		return err
	}
	if err := errors.Join(
		check("cuDeviceGetName", C.cuDeviceGetName(&name[0], C.int(len(name)-1), handle)),
		check("cuDeviceGetUuid", C.cuDeviceGetUuid_v2(&uuid, handle)),
		check("cuDeviceGetAttribute", C.cuDeviceGetAttribute(&major, C.deviceMajor, handle)),
		check("cuDeviceGetAttribute", C.cuDeviceGetAttribute(&minor, C.deviceMinor, handle)),
		check("cuDeviceGetAttribute", C.cuDeviceGetAttribute(&multiprocessors, C.deviceMultiprocessors, handle)),
		check("cuDeviceGetAttribute", C.cuDeviceGetAttribute(&domain, C.devicePCIDomain, handle)),
		check("cuDeviceGetAttribute", C.cuDeviceGetAttribute(&bus, C.devicePCIBus, handle)),
		check("cuDeviceGetAttribute", C.cuDeviceGetAttribute(&slot, C.devicePCIDevice, handle)),
	); err != nil {
		return err
	}
	id := C.GoBytes(unsafe.Pointer(&uuid), C.sizeof_CUuuid)
	l.handles = append(l.handles, handle)
	l.devices = append(l.devices, Device{
		Ordinal:         ordinal,
		Name:            C.GoString(&name[0]),
		UUID:            fmt.Sprintf("GPU-%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:]),
		PCIAddress:      fmt.Sprintf("%04x:%02x:%02x.0", domain, bus, slot),
		Major:           int(major),
		Minor:           int(minor),
		Multiprocessors: int(multiprocessors),
	})
	return nil
}

func (l *libcuda) Version() int      { return l.version }
func (l *libcuda) Devices() []Device { return l.devices }

func (l *libcuda) Retain(ordinal int) (Context, error) {
	var raw C.CUcontext
	if err := check("cuDevicePrimaryCtxRetain", C.cuDevicePrimaryCtxRetain(&raw, l.handles[ordinal])); err != nil {
		return nil, err
	}
	return primary{raw}, nil
}

func check(call string, code C.CUresult) error {
	if code == 0 {
		return nil
	}
	err := &Error{Call: call, Code: int(code), Text: "failed"}
	var text *C.char
	if C.cuGetErrorString(code, &text) == 0 {
		err.Text = C.GoString(text)
	}
	return err
}

type primary struct{ raw C.CUcontext }

func (c primary) Enter() error {
	runtime.LockOSThread()
	err := check("cuCtxPushCurrent", C.cuCtxPushCurrent_v2(c.raw))
	if err != nil {
		runtime.UnlockOSThread()
	}
	return err
}

func (primary) Leave() {
	C.pop()
	runtime.UnlockOSThread()
}

func (c primary) EnablePeer(peer Context) error {
	if peer == c {
		return nil
	}
	code := C.cuCtxEnablePeerAccess(c.raw, peer.(primary).raw, 0)
	if code == peerAlreadyEnabled {
		return nil
	}
	return check("cuCtxEnablePeerAccess", code)
}

func (c primary) Synchronize() error { return check("cuCtxSynchronize", C.cuCtxSynchronize(c.raw)) }

func (c primary) Alloc(size int) (Ptr, error) {
	var p C.CUdeviceptr
	err := check("cuMemAlloc", C.cuMemAlloc_v2(c.raw, &p, C.size_t(size)))
	return Ptr(p), err
}

func (c primary) Free(p Ptr) error {
	return check("cuMemFree", C.cuMemFree_v2(c.raw, C.CUdeviceptr(p)))
}

func (c primary) AllocPinned(size int) (Pinned, error) {
	var p unsafe.Pointer
	if err := check("cuMemHostAlloc", C.cuMemHostAlloc(c.raw, &p, C.size_t(size), C.hostAllocDeviceMap)); err != nil {
		return Pinned{}, err
	}
	// With unified addressing, which every 64-bit Linux has, devices use the host's address.
	return Pinned{Bytes: unsafe.Slice((*byte)(p), size), Ptr: Ptr(uintptr(p))}, nil
}

func (c primary) FreePinned(p Pinned) error {
	return check("cuMemFreeHost", C.cuMemFreeHost(c.raw, unsafe.Pointer(unsafe.SliceData(p.Bytes))))
}

func (c primary) Region(p Ptr) (Region, error) {
	var (
		kind    C.uint
		ordinal C.int
		start   C.CUdeviceptr
		size    C.size_t
		err     error
	)
	get := func(which C.CUpointer_attribute, value unsafe.Pointer) {
		if err == nil {
			err = check("cuPointerGetAttribute", C.cuPointerGetAttribute(c.raw, value, which, C.CUdeviceptr(p)))
		}
	}
	get(C.pointerMemoryType, unsafe.Pointer(&kind))
	get(C.pointerOrdinal, unsafe.Pointer(&ordinal))
	// Unlike cuMemGetAddressRange, these span the mappings of a growing allocator.
	get(C.pointerRangeStart, unsafe.Pointer(&start))
	get(C.pointerRangeSize, unsafe.Pointer(&size))
	return Region{OnDevice: kind == C.memoryTypeDevice, Ordinal: int(ordinal), Start: Ptr(start), Size: int(size)}, err
}

func (c primary) Export(base Ptr) (Handle, error) {
	var h Handle
	err := check("cuIpcGetMemHandle", C.cuIpcGetMemHandle(c.raw, (*C.CUipcMemHandle)(unsafe.Pointer(&h)), C.CUdeviceptr(base)))
	return h, err
}

func (c primary) Import(h Handle) (Ptr, error) {
	var p C.CUdeviceptr
	err := check("cuIpcOpenMemHandle", C.cuIpcOpenMemHandle_v2(c.raw, &p, *(*C.CUipcMemHandle)(unsafe.Pointer(&h)), C.ipcLazyEnablePeerAccess))
	return Ptr(p), err
}

func (c primary) Unimport(p Ptr) error {
	return check("cuIpcCloseMemHandle", C.cuIpcCloseMemHandle(c.raw, C.CUdeviceptr(p)))
}

func (c primary) NewStream() (Stream, error) {
	var s C.CUstream
	err := check("cuStreamCreate", C.cuStreamCreate(c.raw, &s, C.streamNonBlocking))
	return Stream(s), err
}

func (c primary) DestroyStream(s Stream) error {
	return check("cuStreamDestroy", C.cuStreamDestroy_v2(c.raw, C.CUstream(s)))
}

func (c primary) Owns(s Stream) (bool, error) {
	var owner C.CUcontext
	err := check("cuStreamGetCtx", C.cuStreamGetCtx(c.raw, C.CUstream(s), &owner))
	return owner == c.raw, err
}

func (c primary) Idle(s Stream) (bool, error) {
	return ready("cuStreamQuery", C.cuStreamQuery(c.raw, C.CUstream(s)))
}

func (c primary) Capturing(s Stream) (bool, error) {
	var status C.CUstreamCaptureStatus
	err := check("cuStreamIsCapturing", C.cuStreamIsCapturing(c.raw, C.CUstream(s), &status))
	return status != 0, err
}

func (c primary) NewEvent() (Event, error) {
	var e C.CUevent
	err := check("cuEventCreate", C.cuEventCreate(c.raw, &e, C.eventDisableTiming))
	return Event(e), err
}

func (c primary) DestroyEvent(e Event) error {
	return check("cuEventDestroy", C.cuEventDestroy_v2(c.raw, C.CUevent(e)))
}

func (c primary) Record(e Event, s Stream) error {
	return check("cuEventRecord", C.cuEventRecord(c.raw, C.CUevent(e), C.CUstream(s)))
}

func (c primary) Reached(e Event) (bool, error) {
	return ready("cuEventQuery", C.cuEventQuery(c.raw, C.CUevent(e)))
}

func ready(call string, code C.CUresult) (bool, error) {
	if code == notReady {
		return false, nil
	}
	return code == 0, check(call, code)
}

func (c primary) Copy(s Stream, dst, src Ptr, size int) error {
	return check("cuMemcpyAsync", C.cuMemcpyAsync(c.raw, C.CUdeviceptr(dst), C.CUdeviceptr(src), C.size_t(size), C.CUstream(s)))
}

func (c primary) Load(ptx string, names []string) (map[string]Function, error) {
	image := C.CString(ptx)
	defer C.free(unsafe.Pointer(image))
	var module C.CUmodule
	if err := check("cuModuleLoadData", C.cuModuleLoadData(c.raw, &module, unsafe.Pointer(image))); err != nil {
		return nil, err
	}
	functions := map[string]Function{}
	for _, name := range names {
		var f C.CUfunction
		text := C.CString(name)
		code := C.cuModuleGetFunction(c.raw, &f, module, text)
		C.free(unsafe.Pointer(text))
		if err := check("cuModuleGetFunction "+name, code); err != nil {
			return nil, err
		}
		functions[name] = Function(f)
	}
	return functions, nil
}

func (c primary) Launch(s Stream, f Function, blocks, threads int, arg []byte) error {
	return check("cuLaunchKernel", C.launch(c.raw, C.CUfunction(f), C.uint(blocks), C.uint(threads), C.CUstream(s), unsafe.Pointer(&arg[0])))
}

func (c primary) Capture(s Stream, f func() error) (Graph, error) {
	runtime.LockOSThread() // a capture ends on the thread where it began
	defer runtime.UnlockOSThread()
	if err := check("cuStreamBeginCapture", C.cuStreamBeginCapture_v2(c.raw, C.CUstream(s), C.captureGlobal)); err != nil {
		return 0, err
	}
	var (
		graph C.CUgraph
		exec  C.CUgraphExec
	)
	err := errors.Join(f(), check("cuStreamEndCapture", C.cuStreamEndCapture(c.raw, C.CUstream(s), &graph)))
	if graph != 0 {
		defer C.cuGraphDestroy(c.raw, graph)
	}
	if err == nil {
		err = check("cuGraphInstantiate", C.cuGraphInstantiateWithFlags(c.raw, &exec, graph, 0))
	}
	return Graph(exec), err
}

func (c primary) Replay(g Graph, s Stream) error {
	return check("cuGraphLaunch", C.cuGraphLaunch(c.raw, C.CUgraphExec(g), C.CUstream(s)))
}

func (c primary) DestroyGraph(g Graph) error {
	return check("cuGraphExecDestroy", C.cuGraphExecDestroy(c.raw, C.CUgraphExec(g)))
}
