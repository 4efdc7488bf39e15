// Stands in for the kernels' gpu/primitives.cuh. Every access is checked against the
// driver's allocations, and kernels.cc supplies the threads.

#pragma once
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <stdint.h>
#include <string.h>

#include <algorithm>

using std::min;

static uint3 blockIdx, threadIdx, blockDim, gridDim; // guarded by the driver's lock

struct Kernel {
  Kernel(const char *name, size_t argSize, bool waits, void (*run)(const void *));
  size_t argSize;
  bool waits;
  void (*run)(const void *);
};

#define ANY_KERNEL(name, Args, waits) \
  static void name##_body(const Args &args); \
  static Kernel name##_kernel(#name, sizeof(Args), waits, [](const void *arg) { name##_body(*static_cast<const Args *>(arg)); }); \
  static void name##_body(const Args &args)
#define KERNEL(name, Args) ANY_KERNEL(name, Args, false)
#define WAITING_KERNEL(name, Args) ANY_KERNEL(name, Args, true)

static void *access(const void *p, size_t size, bool write);
static uint64_t *word(const uint64_t *p);

template <class V> V load(const void *p) {
  V v;
  memcpy(static_cast<void *>(&v), access(p, sizeof v, false), sizeof v);
  return v;
}

template <class V> void store(void *p, V v) { memcpy(access(p, sizeof v, true), &v, sizeof v); }

// These are counters, not data.
static void store(uint64_t *p, uint64_t v) { *word(p) = v; }
static void store(uint32_t *p, uint32_t v) { *reinterpret_cast<uint32_t *>(word(reinterpret_cast<uint64_t *>(p))) = v; }
static uint32_t increment(uint32_t *p) { return (*reinterpret_cast<uint32_t *>(word(reinterpret_cast<uint64_t *>(p))))++; }

static uint64_t loadFlag(const uint64_t *p) { return __atomic_load_n(word(p), __ATOMIC_ACQUIRE); }
static uint64_t peek(const uint64_t *p) { return __atomic_load_n(word(p), __ATOMIC_RELAXED); }
static void storeFlag(uint64_t *p, uint64_t v);
static bool syncBlock(bool ok);
static void spin();
