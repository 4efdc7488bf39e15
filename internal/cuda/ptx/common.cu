// The kernels that both back ends use. After a change, run `go generate` here.

#include "arithmetic.cuh"

// An average that takes several steps travels as partial sums that cannot overflow.
// Integers and float16 are widened. The other floats keep their type, and are divided
// by the power of two at or above the number of ranks.
template <class T>
using Partial = std::conditional_t<std::is_integral_v<T>, ExactSum<T>, std::conditional_t<std::is_same_v<T, __half>, float, T>>;

template <class T> __device__ Accumulator<T> partialScale(int32_t ranks) {
  Accumulator<T> scale = 1;
  for (int64_t power = 1; power < ranks && !std::is_same_v<T, __half>; power *= 2) scale /= 2;
  return scale;
}

// dsts[0][i] = the partial sum of srcs[...][i]
template <class T> __device__ void partialSum(const MapArgs &args) {
  using A = Accumulator<T>;
  if (isStopped(args)) return;
  [[maybe_unused]] const A scale = std::is_integral_v<T> ? 1 : partialScale<T>(args.ranks);
  for (uint64_t i = threadInGrid(); i < args.count; i += threadsInGrid()) {
    const auto term = [&](int s) {
      const T value = load<T>(args.srcs[s] + i * sizeof(T));
      if constexpr (std::is_integral_v<T>) return widen(value);
      else return A(value) * scale;
    };
    auto sum = term(0);
#pragma unroll 1
    for (int s = 1; s < args.sources; s++) sum = sum + term(s);
    store(args.dsts[0] + i * sizeof(Partial<T>), Partial<T>(sum));
  }
}

// dsts[0][i] = the mean, given the sum of all partial sums in srcs[0][i]
template <class T> __device__ void mean(const MapArgs &args) {
  using A = Accumulator<T>;
  if (isStopped(args)) return;
  [[maybe_unused]] const A scale = std::is_integral_v<T> ? 1 : partialScale<T>(args.ranks);
  for (uint64_t i = threadInGrid(); i < args.count; i += threadsInGrid()) {
    const auto sum = load<Partial<T>>(args.srcs[0] + i * sizeof(Partial<T>));
    if constexpr (std::is_integral_v<T>) {
      store(args.dsts[0] + i * sizeof(T), exactMean<T>(sum, args.ranks));
    } else {
      constexpr double largest = sizeof(T) == 8 ? DBL_MAX : sizeof(T) == 4 ? FLT_MAX : std::is_same_v<T, __half> ? 65504 : 0x1.fep127;
      store(args.dsts[0] + i * sizeof(T), T(clampFinite(A(sum) / (A(args.ranks) * scale), isfinite(A(sum)), A(largest))));
    }
  }
}

#define AVERAGE_KERNELS(name, T) \
  KERNEL(partial_##name, MapArgs) { partialSum<T>(args); } \
  KERNEL(mean_##name, MapArgs) { mean<T>(args); }
EACH_TYPE(AVERAGE_KERNELS)

// It must match appendArgs in kernels.go.
struct AppendArgs {
  uint64_t *log; // in pinned memory: the number of entries so far, and then a ring of them
  uint64_t capacity, entry;
};

// Tells the host how far a stream has come. Unlike an event, it works in a graph.
KERNEL(append, AppendArgs) {
  const uint64_t entries = peek(args.log);
  store(args.log + 1 + entries % args.capacity, args.entry);
  storeFlag(args.log, entries + 1);
}
