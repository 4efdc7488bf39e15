// The test NCCL's arithmetic, with the real one's limits: each step is rounded to the
// type, an average of integers wraps, and one of floats multiplies by a rounded 1/n first.

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <nccl.h>
#include <stdint.h>

#include <type_traits>

template <class T, class A> static void reduce(ncclRedOp_t op, void *dst, void **srcs, int ranks, size_t count) {
  constexpr bool integer = std::is_integral_v<T>;
  const A scale = op == ncclAvg && !integer ? A(T(A(1) / ranks)) : 1;
  for (size_t i = 0; i < count; i++) {
    T result = T(A(static_cast<T *>(srcs[0])[i]) * scale);
    for (int rank = 1; rank < ranks; rank++) {
      const A a = A(result), b = A(T(A(static_cast<T *>(srcs[rank])[i]) * scale));
      result = T(op == ncclProd ? a * b : op == ncclMin ? (b < a ? b : a) : op == ncclMax ? (b > a ? b : a) : a + b);
    }
    static_cast<T *>(dst)[i] = op == ncclAvg && integer ? T(A(result) / ranks) : result;
  }
}

extern "C" void reduceLikeNCCL(ncclDataType_t type, ncclRedOp_t op, void *dst, void **srcs, int ranks, size_t count) {
  switch (type) {
  case ncclInt8: return reduce<int8_t, int64_t>(op, dst, srcs, ranks, count);
  case ncclUint8: return reduce<uint8_t, uint64_t>(op, dst, srcs, ranks, count);
  case ncclInt32: return reduce<int32_t, int64_t>(op, dst, srcs, ranks, count);
  case ncclUint32: return reduce<uint32_t, uint64_t>(op, dst, srcs, ranks, count);
  case ncclInt64: return reduce<int64_t, int64_t>(op, dst, srcs, ranks, count);
  case ncclUint64: return reduce<uint64_t, uint64_t>(op, dst, srcs, ranks, count);
  case ncclFloat16: return reduce<__half, float>(op, dst, srcs, ranks, count);
  case ncclBfloat16: return reduce<__nv_bfloat16, float>(op, dst, srcs, ranks, count);
  case ncclFloat32: return reduce<float, float>(op, dst, srcs, ranks, count);
  default: return reduce<double, double>(op, dst, srcs, ranks, count);
  }
}
