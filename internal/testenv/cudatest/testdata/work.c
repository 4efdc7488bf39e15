// The test driver's copies, modules and launches.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "double.h"

struct CUmod_st { char *ptx; };

typedef struct {
  CUdeviceptr dst, src;
  size_t size;
} Copy;

static bool runCopy(void *arg) {
  Copy *c = arg;
  void *dst = resolveData(c->dst, c->size, true), *src = resolveData(c->src, c->size, false);
  if (dst && src) memcpy(dst, src, c->size);
  else poison(CUDA_ERROR_ILLEGAL_ADDRESS);
  return true;
}

CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t size, CUstream s) {
  IN_CONTEXT;
  if (!resolve(dst, size) || !resolve(src, size)) return CUDA_ERROR_INVALID_VALUE;
  if (dst < src + size && src < dst + size) return violation(CUDA_ERROR_INVALID_VALUE, "a copy whose ends overlap");
  control->copies++;
  return enqueue(s, runCopy, &(Copy){dst, src, size}, sizeof(Copy), false);
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  IN_CONTEXT;
  if (!strstr(image, "\n.version ")) return violation(CUDA_ERROR_INVALID_PTX, "an image that is not PTX");
  *module = malloc(sizeof **module);
  (*module)->ptx = strdup(image);
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  IN_CONTEXT;
  char entry[128];
  size_t argSize = 0;
  *function = findKernel(name, &argSize);
  snprintf(entry, sizeof entry, ".b8 %s_param_0[%zu]", name, argSize);
  return *function && strstr(module->ptx, entry) ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuLaunchKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                        unsigned shared, CUstream s, void **params, void **extra) {
  IN_CONTEXT;
  if (!function || !gx || gy != 1 || gz != 1 || !bx || bx > 512 || by != 1 || bz != 1 || shared || !params || extra)
    return violation(CUDA_ERROR_INVALID_VALUE, "a launch of %u blocks of %u threads", gx, bx);
  control->launches++;
  return enqueueKernel(s, function, gx, bx, params[0]);
}
