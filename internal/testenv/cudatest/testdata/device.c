// The test driver's devices and contexts.
//
//   DOUBLE_DEVICES  how many GPUs are visible (1), unless CUDA_VISIBLE_DEVICES is 0
//   DOUBLE_MIG      how many of them are instances of one GPU (1)
//   DOUBLE_HOST     the host that the process pretends to be on (0)
//   DOUBLE_UUID     a byte of the GPUs' UUIDs, to hide that processes share them
//   DOUBLE_CONTROL  the file that holds the Control page

#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "double.h"

enum { maxDevices = 16, maxDepth = 8 };

static Control unshared;
Control *control = &unshared;

static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static struct CUctx_st contexts[maxDevices];
static int devices;
static CUresult poisoned;
static __thread CUcontext stack[maxDepth];
static __thread int depth;

int lockDriver(void) { return pthread_mutex_lock(&lock); }
void unlockDriver(int *) { pthread_mutex_unlock(&lock); }
void poison(CUresult code) { poisoned = code; }
CUcontext currentContext(void) { return depth ? stack[depth - 1] : NULL; }

int violation(int code, const char *format, ...) {
  char text[256];
  va_list args;
  va_start(args, format);
  vsnprintf(text, sizeof text, format, args);
  va_end(args);
  fprintf(stderr, "CUDA VIOLATION: %s\n", text);
  return code;
}

int setting(const char *variable, int fallback) {
  const char *text = getenv(variable);
  return text ? atoi(text) : fallback;
}

CUresult checkContext(const char *call) {
  if (!depth) return violation(CUDA_ERROR_INVALID_CONTEXT, "%s with no current context", call);
  return poisoned;
}

static CUresult checkDevice(CUdevice device) {
  if (!devices) return violation(CUDA_ERROR_NOT_INITIALIZED, "a call before cuInit");
  return device >= 0 && device < devices ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuInit(unsigned flags) {
  LOCKED;
  if (flags) return violation(CUDA_ERROR_INVALID_VALUE, "cuInit with flags");
  const char *path = getenv("DOUBLE_CONTROL");
  if (path && control == &unshared) {
    int fd = open(path, O_RDWR);
    control = mmap(NULL, sizeof *control, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (control == MAP_FAILED) abort();
    close(fd);
  }
  devices = setting("DOUBLE_DEVICES", 1);
  if (devices > maxDevices) abort();
  const char *visible = getenv("CUDA_VISIBLE_DEVICES");
  if (devices && visible && !strcmp(visible, "0")) devices = 1;
  return devices ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDriverGetVersion(int *version) {
  *version = CUDA_VERSION;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult code, const char **text) {
  switch (code) {
  case CUDA_ERROR_OUT_OF_MEMORY: *text = "out of memory"; break;
  case CUDA_ERROR_NO_DEVICE: *text = "no CUDA-capable device is detected"; break;
  case CUDA_ERROR_ILLEGAL_ADDRESS: *text = "an illegal memory access was encountered"; break;
  default: *text = "refused by the test driver";
  }
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
  *count = devices;
  return checkDevice(0);
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  *device = ordinal;
  return checkDevice(ordinal);
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device) {
  snprintf(name, size, "Test double (no GPU)");
  return checkDevice(device);
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device) {
  *uuid = (CUuuid){.bytes = {[0] = setting("DOUBLE_HOST", 0), [1] = setting("DOUBLE_UUID", 0), [15] = device}};
  return checkDevice(device);
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute which, CUdevice device) {
  switch (which) {
  case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = multiprocessors; break;
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = 9; break;
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = 0; break;
  case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID: *value = 0x19 + device / setting("DOUBLE_MIG", 1); break;
  case CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID:
  case CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID: *value = 0; break;
  default: return violation(CUDA_ERROR_INVALID_VALUE, "device attribute %d", which);
  }
  return checkDevice(device);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  LOCKED;
  TRY(checkDevice(device));
  contexts[device].ordinal = device;
  *context = &contexts[device];
  return CUDA_SUCCESS;
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
  IN_CONTEXT;
  if (flags || peer == currentContext()) return violation(CUDA_ERROR_INVALID_VALUE, "peer access to the same context, or with flags");
  if (setting("DOUBLE_IPC", 1) == 0) return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
  if (currentContext()->peers & 1u << peer->ordinal) return CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
  currentContext()->peers |= 1u << peer->ordinal;
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  if (context < contexts || context >= contexts + devices) return violation(CUDA_ERROR_INVALID_CONTEXT, "a push of no context");
  if (depth == maxDepth) return violation(CUDA_ERROR_INVALID_CONTEXT, "pushes without pops");
  stack[depth++] = context;
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
  if (!depth) return violation(CUDA_ERROR_INVALID_CONTEXT, "a pop on a thread that pushed nothing");
  *context = stack[--depth];
  return CUDA_SUCCESS;
}
