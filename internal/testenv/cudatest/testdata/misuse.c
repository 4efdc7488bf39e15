// Commits each misuse that the test driver must refuse, and exits 0 if it does.

#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>

#define EXPECT(condition) \
  if (!(condition)) return fprintf(stderr, "line %d: not so: %s\n", __LINE__, #condition), 1

static CUresult await(CUevent event) {
  CUresult code;
  while ((code = cuEventQuery(event)) == CUDA_ERROR_NOT_READY) continue;
  return code;
}

int main(void) {
  CUcontext context;
  CUdeviceptr device;
  CUevent event;
  char *pinned;
  EXPECT(!cuInit(0) && !cuDevicePrimaryCtxRetain(&context, 0));
  EXPECT(cuMemAlloc(&device, 16) == CUDA_ERROR_INVALID_CONTEXT);

  EXPECT(!cuCtxPushCurrent(context) && !cuMemAlloc(&device, 16) && !cuMemHostAlloc((void **)&pinned, 16, 0));
  EXPECT(cuMemcpyAsync(device, (CUdeviceptr)malloc(16), 16, NULL) == CUDA_ERROR_INVALID_VALUE);
  EXPECT(cuMemcpyAsync(device + 1, (CUdeviceptr)pinned, 16, NULL) == CUDA_ERROR_INVALID_VALUE);

  // A copy is done only after a wait.
  pinned[0] = 42;
  EXPECT(!cuMemcpyAsync(device, (CUdeviceptr)pinned, 1, NULL) && !cuMemcpyAsync((CUdeviceptr)pinned + 1, device, 1, NULL));
  EXPECT(!cuEventCreate(&event, CU_EVENT_DISABLE_TIMING) && !cuEventRecord(event, NULL));
  EXPECT(pinned[1] != 42);
  EXPECT(!await(event) && pinned[1] == 42);

  // Memory is freed under a copy that has yet to run, and then used again.
  EXPECT(!cuMemcpyAsync(device, (CUdeviceptr)pinned, 16, NULL) && !cuEventRecord(event, NULL) && !cuMemFree(device));
  EXPECT(cuMemcpyAsync(device, (CUdeviceptr)pinned, 16, NULL) == CUDA_ERROR_INVALID_VALUE);
  EXPECT(await(event) == CUDA_ERROR_ILLEGAL_ADDRESS);
  return 0;
}
