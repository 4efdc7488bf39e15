// The ring's reduction kernels, one for each element type. After a change, run
// `go generate` in this directory to rebuild reduce.ptx.
//
// The file is also plain C++: the test driver compiles it for the CPU.

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <math.h>
#include <stdint.h>

#include <type_traits>

// The numbers of kernel.Op in Go.
enum Op : int32_t { Sum, Prod, Min, Max };

// dst[i] = (srcs[0][i] op srcs[1][i] op ...) / divisor, folded from the left.
// dst may be exactly one of the sources. It must match args in kernels.go.
struct Args {
  void *dst;
  uint64_t count;
  Op op;
  int32_t divisor;
  int64_t sources;
  const void *srcs[64];
};

// 16-bit floats accumulate in float32 and are rounded once.
template <class T> struct Accumulator { using type = T; };
template <> struct Accumulator<__half> { using type = float; };
template <> struct Accumulator<__nv_bfloat16> { using type = float; };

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

// The divisor need not fit an 8-bit type.
template <class A> __device__ A divide(A a, int32_t divisor) {
  using Wide = decltype(+a);
  return A(Wide(a) / Wide(divisor));
}

// N elements that are loaded or stored by one instruction.
template <class T, int N> struct alignas(sizeof(T) * N) Pack { T lane[N]; };

template <class P> __device__ P load(const void *base, uint64_t i) {
  if constexpr (sizeof(P) == sizeof(uint4)) {
    uint4 bits = static_cast<const uint4 *>(base)[i];
    return reinterpret_cast<const P &>(bits);
  } else {
    return static_cast<const P *>(base)[i];
  }
}

template <class P> __device__ void store(void *base, uint64_t i, const P &pack) {
  if constexpr (sizeof(P) == sizeof(uint4)) static_cast<uint4 *>(base)[i] = reinterpret_cast<const uint4 &>(pack);
  else static_cast<P *>(base)[i] = pack;
}

// Reduces the i-th pack of N elements. Every thread takes the same branches.
template <class T, int N> __device__ void reducePack(const Args &args, uint64_t i) {
  using A = typename Accumulator<T>::type;
  A acc[N];
  auto pack = load<Pack<T, N>>(args.srcs[0], i);
  for (int l = 0; l < N; l++) acc[l] = A(pack.lane[l]);
#pragma unroll 1
  for (int s = 1; s < args.sources; s++) {
    pack = load<Pack<T, N>>(args.srcs[s], i);
    switch (args.op) {
    case Sum:
      for (int l = 0; l < N; l++) acc[l] = add(acc[l], A(pack.lane[l]));
      break;
    case Prod:
      for (int l = 0; l < N; l++) acc[l] = multiply(acc[l], A(pack.lane[l]));
      break;
    case Min:
      for (int l = 0; l < N; l++) acc[l] = extreme<true>(acc[l], A(pack.lane[l]));
      break;
    case Max:
      for (int l = 0; l < N; l++) acc[l] = extreme<false>(acc[l], A(pack.lane[l]));
      break;
    }
  }
  if (args.divisor != 1)
    for (int l = 0; l < N; l++) acc[l] = divide(acc[l], args.divisor);
  for (int l = 0; l < N; l++) pack.lane[l] = T(acc[l]);
  store(args.dst, i, pack);
}

// Takes 16 bytes at a time if every pointer allows it, and the rest by element.
template <class T> __device__ void reduce(const Args &args) {
  constexpr int lanes = 16 / sizeof(T);
  uint64_t addresses = uint64_t(args.dst);
#pragma unroll 1
  for (int s = 0; s < args.sources; s++) addresses |= uint64_t(args.srcs[s]);
  const uint64_t packs = addresses % 16 == 0 ? args.count / lanes : 0;

  const uint64_t thread = uint64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  const uint64_t threads = uint64_t(gridDim.x) * blockDim.x;
  for (uint64_t i = thread; i < packs; i += threads) reducePack<T, lanes>(args, i);
  for (uint64_t i = packs * lanes + thread; i < args.count; i += threads) reducePack<T, 1>(args, i);
}

// __grid_constant__ lets srcs be indexed in place, with no copy for each thread.
#define KERNEL(name, T) \
  extern "C" __global__ void reduce_##name(const __grid_constant__ Args args) { reduce<T>(args); }

KERNEL(int8, int8_t)
KERNEL(uint8, uint8_t)
KERNEL(int32, int32_t)
KERNEL(uint32, uint32_t)
KERNEL(int64, int64_t)
KERNEL(uint64, uint64_t)
KERNEL(float32, float)
KERNEL(float64, double)
KERNEL(float16, __half)
KERNEL(bfloat16, __nv_bfloat16)
