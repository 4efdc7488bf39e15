// The driver's entry points, declared without cuda.h. A test compiles this file
// against the real header to check every name and signature.

#include <stddef.h>
#include <stdint.h>

#ifndef CUDA_VERSION
typedef int CUresult, CUdevice, CUdevice_attribute, CUpointer_attribute, CUstreamCaptureMode, CUstreamCaptureStatus;
typedef unsigned long long CUdeviceptr;
typedef struct { char bytes[16]; } CUuuid;
typedef struct { char reserved[64]; } CUipcMemHandle;
// Handles are not always addresses (the default stream is 1), so Go must not
// take them for pointers.
typedef uintptr_t CUcontext, CUstream, CUevent, CUmodule, CUfunction, CUgraph, CUgraphExec;
#endif

// X(symbol, parameters, arguments). The suffixes matter: the bare names resolve
// too, but to an older ABI.
#define GLOBAL_CALLS(X) \
  X(cuInit, (unsigned flags), (flags)) \
  X(cuDriverGetVersion, (int *version), (version)) \
  X(cuGetErrorString, (CUresult code, const char **text), (code, text)) \
  X(cuDeviceGetCount, (int *count), (count)) \
  X(cuDeviceGet, (CUdevice *device, int ordinal), (device, ordinal)) \
  X(cuDeviceGetName, (char *name, int size, CUdevice device), (name, size, device)) \
  X(cuDeviceGetUuid_v2, (CUuuid *uuid, CUdevice device), (uuid, device)) \
  X(cuDeviceGetAttribute, (int *value, CUdevice_attribute which, CUdevice device), (value, which, device)) \
  X(cuDevicePrimaryCtxRetain, (CUcontext *context, CUdevice device), (context, device)) \
  X(cuThreadExchangeStreamCaptureMode, (CUstreamCaptureMode *mode), (mode)) \
  X(cuCtxPushCurrent_v2, (CUcontext context), (context)) \
  X(cuCtxPopCurrent_v2, (CUcontext *context), (context))

// These need a current context.
#define CONTEXT_CALLS(X) \
  X(cuCtxSynchronize, (), ()) \
  X(cuCtxEnablePeerAccess, (CUcontext peer, unsigned flags), (peer, flags)) \
  X(cuMemAlloc_v2, (CUdeviceptr *ptr, size_t size), (ptr, size)) \
  X(cuMemFree_v2, (CUdeviceptr ptr), (ptr)) \
  X(cuMemHostAlloc, (void **ptr, size_t size, unsigned flags), (ptr, size, flags)) \
  X(cuMemFreeHost, (void *ptr), (ptr)) \
  X(cuPointerGetAttribute, (void *value, CUpointer_attribute which, CUdeviceptr ptr), (value, which, ptr)) \
  X(cuIpcGetMemHandle, (CUipcMemHandle *handle, CUdeviceptr ptr), (handle, ptr)) \
  X(cuIpcOpenMemHandle_v2, (CUdeviceptr *ptr, CUipcMemHandle handle, unsigned flags), (ptr, handle, flags)) \
  X(cuIpcCloseMemHandle, (CUdeviceptr ptr), (ptr)) \
  X(cuStreamCreate, (CUstream *stream, unsigned flags), (stream, flags)) \
  X(cuStreamDestroy_v2, (CUstream stream), (stream)) \
  X(cuStreamGetCtx, (CUstream stream, CUcontext *owner), (stream, owner)) \
  X(cuStreamQuery, (CUstream stream), (stream)) \
  X(cuStreamIsCapturing, (CUstream stream, CUstreamCaptureStatus *status), (stream, status)) \
  X(cuStreamBeginCapture_v2, (CUstream stream, CUstreamCaptureMode mode), (stream, mode)) \
  X(cuStreamEndCapture, (CUstream stream, CUgraph *graph), (stream, graph)) \
  X(cuGraphInstantiateWithFlags, (CUgraphExec *exec, CUgraph graph, unsigned long long flags), (exec, graph, flags)) \
  X(cuGraphLaunch, (CUgraphExec exec, CUstream stream), (exec, stream)) \
  X(cuGraphDestroy, (CUgraph graph), (graph)) \
  X(cuGraphExecDestroy, (CUgraphExec exec), (exec)) \
  X(cuEventCreate, (CUevent *event, unsigned flags), (event, flags)) \
  X(cuEventDestroy_v2, (CUevent event), (event)) \
  X(cuEventRecord, (CUevent event, CUstream stream), (event, stream)) \
  X(cuEventQuery, (CUevent event), (event)) \
  X(cuMemcpyAsync, (CUdeviceptr dst, CUdeviceptr src, size_t size, CUstream stream), (dst, src, size, stream)) \
  X(cuModuleLoadData, (CUmodule *module, const void *image), (module, image)) \
  X(cuModuleGetFunction, (CUfunction *function, CUmodule module, const char *name), (function, module, name)) \
  X(cuLaunchKernel, \
    (CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz, \
     unsigned shared, CUstream stream, void **params, void **extra), \
    (function, gx, gy, gz, bx, by, bz, shared, stream, params, extra))

enum {
  streamNonBlocking = 1,
  eventDisableTiming = 2,
  hostAllocDeviceMap = 2,
  ipcLazyEnablePeerAccess = 1,
  memoryTypeDevice = 2,
  captureGlobal = 0,
  captureRelaxed = 2,

  deviceMultiprocessors = 16,
  devicePCIBus = 33,
  devicePCIDevice = 34,
  devicePCIDomain = 50,
  deviceMajor = 75,
  deviceMinor = 76,

  pointerMemoryType = 2,
  pointerOrdinal = 9,
  pointerRangeStart = 11,
  pointerRangeSize = 12,
};
