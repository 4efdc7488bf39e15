// The arithmetic of a reduction, with the results of the host's package reduce.

#pragma once
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <float.h>
#include <math.h>
#include <primitives.cuh>
#include <stdint.h>

#include <type_traits>

#define EACH_TYPE(X) \
  X(int8, int8_t) X(uint8, uint8_t) X(int32, int32_t) X(uint32, uint32_t) X(int64, int64_t) X(uint64, uint64_t) \
  X(float32, float) X(float64, double) X(float16, __half) X(bfloat16, __nv_bfloat16)

// The numbers of collective.Op.
enum Op : int32_t { Sum, Prod, Min, Max, Avg };

constexpr int maxRanks = 64;

// The arguments of a kernel that waits for nothing. They must match mapArgs in kernels.go.
struct MapArgs {
  const uint64_t *stopped; // if it points to anything but zero, the kernel does nothing
  uint64_t count;          // of elements
  Op op;
  int32_t ranks; // that an average is over
  int32_t sources, destinations;
  const char *srcs[maxRanks];
  char *dsts[maxRanks];
};

__device__ inline bool isStopped(const MapArgs &args) { return args.stopped && peek(args.stopped); }
__device__ inline uint64_t threadInGrid() { return uint64_t(blockIdx.x) * blockDim.x + threadIdx.x; }
__device__ inline uint64_t threadsInGrid() { return uint64_t(gridDim.x) * blockDim.x; }

// 16-bit floats accumulate in float32 and are rounded once.
template <class T> using Accumulator = std::conditional_t<std::is_arithmetic_v<T>, T, float>;

// Integers wrap, which C++ promises for unsigned ones only.
template <class A> __device__ A add(A a, A b) {
  if constexpr (std::is_integral_v<A>) return A(uint64_t(a) + uint64_t(b));
  else return a + b;
}

template <class A> __device__ A multiply(A a, A b) {
  if constexpr (std::is_integral_v<A>) return A(uint64_t(a) * uint64_t(b));
  else return a * b;
}

// As Go's min and max have it, NaN wins and -0 is below +0.
template <bool Least, class A> __device__ A extreme(A a, A b) {
  if constexpr (std::is_floating_point_v<A>) {
    if (b != b) return b;
    if (a == b) return bool(signbit(b)) == Least ? b : a;
  }
  return (Least ? b < a : b > a) ? b : a;
}

// Brings a finite value within the limit, and lets infinities and NaN through.
template <class A> __device__ A clampFinite(A value, bool finite, A limit) {
  return !finite ? value : value > limit ? limit : value < -limit ? -limit : value;
}

// A sum of 64-bit integers, kept as the sums of their two halves. Such sums can be
// added as pairs of int64, with no carry.
struct alignas(16) Halves {
  int64_t high, low;
  __device__ Halves operator+(Halves other) const { return {high + other.high, low + other.low}; }
};

// Holds the exact sum of integers of type T.
template <class T> using ExactSum = std::conditional_t<sizeof(T) == 1, int32_t, std::conditional_t<sizeof(T) == 4, int64_t, Halves>>;

template <class T> __device__ ExactSum<T> widen(T value) {
  if constexpr (sizeof(T) == 8) return {int64_t(value >> 32), int64_t(uint32_t(value))};
  else return value;
}

// Truncates toward zero.
template <class T> __device__ T exactMean(ExactSum<T> sum, int32_t ranks) {
  if constexpr (sizeof(T) == 8) {
    const int64_t high = sum.high + (sum.low >> 32);
    const int64_t upper = high / ranks - (high % ranks < 0);
    const uint64_t rest = uint64_t(high - upper * ranks) << 32 | uint32_t(sum.low);
    return T((uint64_t(upper) << 32) + rest / ranks + (high < 0 && rest % ranks));
  } else {
    return T(sum / ranks);
  }
}
