// What the kernels need of a GPU. They touch memory only through this file, so that
// the test driver can put its own in its place and run them on the CPU.

#pragma once
#include <stdint.h>

#define KERNEL(name, Args) extern "C" __global__ void __launch_bounds__(512, 2) name(const __grid_constant__ Args args)
// A kernel whose threads wait for each other, for other GPUs or for the host.
#define WAITING_KERNEL KERNEL

template <class V> __device__ V load(const void *p) { return *static_cast<const V *>(p); }
template <class V> __device__ void store(void *p, V v) { *static_cast<V *>(p) = v; }

// A flag orders the data around it for every GPU and for the host.
__device__ inline uint64_t loadFlag(const uint64_t *p) {
  uint64_t v;
  asm volatile("ld.acquire.sys.global.u64 %0, [%1];" : "=l"(v) : "l"(p) : "memory");
  return v;
}

__device__ inline void storeFlag(uint64_t *p, uint64_t v) {
  asm volatile("st.release.sys.global.u64 [%0], %1;" : : "l"(p), "l"(v) : "memory");
}

// Reads a word that others write, and orders nothing.
__device__ inline uint64_t peek(const uint64_t *p) { return *static_cast<const volatile uint64_t *>(p); }

// Returns the value before.
__device__ inline uint32_t increment(uint32_t *p) { return atomicAdd(p, 1); }

// Waits for the block's threads, and returns whether all passed true.
__device__ inline bool syncBlock(bool ok) { return __syncthreads_and(ok); }

// Called at each turn of a loop that waits.
__device__ inline void spin() {}
