// Loads, stores and reductions of 16 bytes, the most that one instruction moves.

#pragma once
#include "arithmetic.cuh"

constexpr int unitBytes = 16;
// This many loads are issued before the first is used, to hide a peer's latency.
constexpr int batch = 4;

// Returns how much of the unit at an offset lies within size bytes.
__device__ inline int unitLength(uint64_t at, uint64_t size) { return at >= size ? 0 : size - at < unitBytes ? int(size - at) : unitBytes; }

// Loads length bytes from any address, and pads them with zeros.
__device__ inline uint4 loadUnit(const char *p, int length) {
  if (length == unitBytes && uint64_t(p) % unitBytes == 0) return load<uint4>(p);
  uint64_t low = 0, high = 0;
  const int width = (uint64_t(p) | length) % 4 ? 1 : 4;
#pragma unroll 1
  for (int i = 0; i < length; i += width) {
    const uint64_t part = uint64_t(width == 1 ? load<uint8_t>(p + i) : load<uint32_t>(p + i)) << i % 8 * 8;
    low |= i < 8 ? part : 0;
    high |= i < 8 ? 0 : part;
  }
  return {uint32_t(low), uint32_t(low >> 32), uint32_t(high), uint32_t(high >> 32)};
}

// Stores the first length bytes of a unit at any address.
__device__ inline void storeUnit(char *p, uint4 unit, int length) {
  if (length == unitBytes && uint64_t(p) % unitBytes == 0) return store(p, unit);
  const uint64_t low = uint64_t(unit.y) << 32 | unit.x, high = uint64_t(unit.w) << 32 | unit.z;
  const int width = (uint64_t(p) | length) % 4 ? 1 : 4;
#pragma unroll 1
  for (int i = 0; i < length; i += width) {
    const uint64_t part = (i < 8 ? low : high) >> i % 8 * 8;
    if (width == 1) store(p + i, uint8_t(part));
    else store(p + i, uint32_t(part));
  }
}

template <class T> struct alignas(unitBytes) Elements {
  static constexpr int count = unitBytes / sizeof(T);
  T at[count];
};

#define EACH_ELEMENT(i) for (int i = 0; i < Elements<T>::count; i++)

// Passes each source's elements to use, in order. fetch(s) loads source s.
template <class T, class Fetch, class Use> __device__ void eachSource(int sources, Fetch fetch, Use use) {
  uint4 units[batch] = {};
#pragma unroll 1
  for (int s = 0; s < sources; s++) {
    if (s % batch == 0)
      for (int i = 0; i < batch; i++)
        if (s + i < sources) units[i] = fetch(s + i);
    const uint4 unit = units[0];
    for (int i = 1; i < batch; i++) units[i - 1] = units[i]; // an index that varies would take them out of registers
    use(reinterpret_cast<const Elements<T> &>(unit), s == 0);
  }
}

// Averages again, with more range, the elements whose sum is not finite.
template <class T, class Fetch> __device__ void averageLarge(Accumulator<T> *means, int sources, Fetch fetch) {
  using A = Accumulator<T>;
  constexpr double scale = sizeof(T) == 8 ? 0x1p-64 : 1;
  double sums[Elements<T>::count] = {};
#pragma unroll 1
  for (int s = 0; s < sources; s++) {
    const uint4 unit = fetch(s);
    EACH_ELEMENT(i) sums[i] += double(A(reinterpret_cast<const Elements<T> &>(unit).at[i])) * scale;
  }
  EACH_ELEMENT(i) {
    const double mean = sums[i] / sources;
    if (!isfinite(means[i])) means[i] = A(clampFinite(mean, isfinite(mean), DBL_MAX * scale) / scale);
  }
}

// Reduces one unit of each source, folding from the left.
template <class T, class Fetch> __device__ uint4 reduceUnit(Op op, int sources, Fetch fetch) {
  using A = Accumulator<T>;
  Elements<T> result;
  if constexpr (std::is_integral_v<T>) {
    if (op == Avg) {
      ExactSum<T> sums[Elements<T>::count] = {};
      eachSource<T>(sources, fetch, [&](const Elements<T> &in, bool) { EACH_ELEMENT(i) sums[i] = sums[i] + widen(in.at[i]); });
      EACH_ELEMENT(i) result.at[i] = exactMean<T>(sums[i], sources);
      return reinterpret_cast<uint4 &>(result);
    }
  }
  A acc[Elements<T>::count] = {};
  eachSource<T>(sources, fetch, [&](const Elements<T> &in, bool first) {
    if (first) EACH_ELEMENT(i) acc[i] = A(in.at[i]);
    else if (op == Prod) EACH_ELEMENT(i) acc[i] = multiply(acc[i], A(in.at[i]));
    else if (op == Min) EACH_ELEMENT(i) acc[i] = extreme<true>(acc[i], A(in.at[i]));
    else if (op == Max) EACH_ELEMENT(i) acc[i] = extreme<false>(acc[i], A(in.at[i]));
    else EACH_ELEMENT(i) acc[i] = add(acc[i], A(in.at[i]));
  });
  if constexpr (!std::is_integral_v<T>) {
    if (op == Avg) {
      bool finite = true;
      EACH_ELEMENT(i) finite &= isfinite(acc[i] /= A(sources));
      if (!finite && !std::is_same_v<T, __half>) averageLarge<T>(acc, sources, fetch); // float32 holds any sum of float16
    }
  }
  EACH_ELEMENT(i) result.at[i] = T(acc[i]);
  return reinterpret_cast<uint4 &>(result);
}
