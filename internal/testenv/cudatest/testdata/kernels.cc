// Runs the kernels' own source on the CPU, one thread of the grid after another.

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <dlfcn.h>
#include <string.h>

#include <string>

#include "double.h"

static uint3 blockIdx, threadIdx, blockDim, gridDim; // guarded by the driver's lock

#undef __grid_constant__
#define __grid_constant__
#include "reduce.cu"

using Kernel = void(Args);

void *findKernel(const char *name) { return dlsym(RTLD_DEFAULT, name); }
size_t kernelArgSize() { return sizeof(Args); }

static void runGrid(void *kernel, unsigned blocks, unsigned threads, const Args &args) {
  gridDim.x = blocks;
  blockDim.x = threads;
  for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++)
    for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++) reinterpret_cast<Kernel *>(kernel)(args);
}

// The kernel's name ends in the bits of its type.
static size_t elementSize(void *kernel) {
  Dl_info info;
  dladdr(kernel, &info);
  return atoi(strpbrk(info.dli_sname, "123456789")) / 8;
}

bool runKernel(void *kernel, unsigned blocks, unsigned threads, const void *arg) {
  Args args;
  memcpy(&args, arg, sizeof args);
  if (args.sources < 1 || args.sources > 64 || args.divisor < 1) return violation(false, "bad kernel arguments");
  const size_t element = elementSize(kernel), size = args.count * element;
  const CUdeviceptr dst = CUdeviceptr(args.dst), first = CUdeviceptr(args.srcs[0]);
  for (int s = 0; s < args.sources; s++) {
    const CUdeviceptr src = CUdeviceptr(args.srcs[s]);
    if ((src | dst) % element) return violation(false, "a misaligned kernel argument");
    if (src != dst && dst < src + size && src < dst + size) return violation(false, "kernel arguments that overlap in part");
    if (!(args.srcs[s] = resolve(src, size))) return false;
  }
  if (!(args.dst = resolve(dst, size))) return false;
  runGrid(kernel, blocks, threads, args);
  countTraffic(dst, first, size);
  return true;
}

void reduceOnHost(const char *type, const char *op, void *dst, void **srcs, int sources, size_t count, int divisor) {
  const std::string name = op;
  Args args = {dst, count, name == "sum" ? Sum : name == "prod" ? Prod : name == "min" ? Min : Max, divisor, sources, {}};
  memcpy(args.srcs, srcs, sources * sizeof *srcs);
  runGrid(findKernel((std::string("reduce_") + type).c_str()), 1, 1, args);
}
