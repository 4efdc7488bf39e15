// NCCL's entry points, declared without nccl.h. A test compiles this file against
// the real header to check every name and signature.

#include <stddef.h>
#include <stdint.h>

// ncclConfig_t as 2.17 had it. Later releases read `size` bytes of it, and give
// their newer fields the defaults.
typedef struct {
  size_t size;
  unsigned magic, version;
  int blocking, cgaClusterSize, minCTAs, maxCTAs;
  const char *netName;
} config217;

#define CONFIG_217(blocking) \
  { sizeof(config217), 0xcafebeef, 21700, blocking, INT32_MIN, INT32_MIN, INT32_MIN, NULL }

#ifdef NCCL_VERSION_CODE
typedef void *address;
typedef const void *constAddress;
#else
typedef int ncclResult_t, ncclDataType_t, ncclRedOp_t;
typedef struct { char internal[128]; } ncclUniqueId;
typedef config217 ncclConfig_t;
// Go must not take handles and device addresses for pointers.
typedef uintptr_t ncclComm_t, cudaStream_t, address, constAddress;
enum { ncclSuccess = 0, ncclInProgress = 7, ncclUint8 = 1 };
#endif

// X(result, symbol, parameters, arguments)
#define CALLS(X) \
  X(ncclResult_t, ncclGetVersion, (int *version), (version)) \
  X(const char *, ncclGetErrorString, (ncclResult_t code), (code)) \
  X(const char *, ncclGetLastError, (ncclComm_t comm), (comm)) \
  X(ncclResult_t, ncclGetUniqueId, (ncclUniqueId *id), (id)) \
  X(ncclResult_t, ncclCommInitRankConfig, (ncclComm_t *comm, int size, ncclUniqueId id, int rank, ncclConfig_t *config), \
    (comm, size, id, rank, config)) \
  X(ncclResult_t, ncclCommGetAsyncError, (ncclComm_t comm, ncclResult_t *state), (comm, state)) \
  X(ncclResult_t, ncclCommDestroy, (ncclComm_t comm), (comm)) \
  X(ncclResult_t, ncclCommAbort, (ncclComm_t comm), (comm)) \
  X(ncclResult_t, ncclGroupStart, (void), ()) \
  X(ncclResult_t, ncclGroupEnd, (void), ()) \
  X(ncclResult_t, ncclAllReduce, \
    (constAddress src, address dst, size_t count, ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream), \
    (src, dst, count, type, op, comm, stream)) \
  X(ncclResult_t, ncclReduce, \
    (constAddress src, address dst, size_t count, ncclDataType_t type, ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream), \
    (src, dst, count, type, op, root, comm, stream)) \
  X(ncclResult_t, ncclReduceScatter, \
    (constAddress src, address dst, size_t count, ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream), \
    (src, dst, count, type, op, comm, stream)) \
  X(ncclResult_t, ncclAllGather, \
    (constAddress src, address dst, size_t count, ncclDataType_t type, ncclComm_t comm, cudaStream_t stream), \
    (src, dst, count, type, comm, stream)) \
  X(ncclResult_t, ncclBroadcast, \
    (constAddress src, address dst, size_t count, ncclDataType_t type, int root, ncclComm_t comm, cudaStream_t stream), \
    (src, dst, count, type, root, comm, stream)) \
  X(ncclResult_t, ncclSend, \
    (constAddress src, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream), \
    (src, count, type, peer, comm, stream)) \
  X(ncclResult_t, ncclRecv, \
    (address dst, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream), \
    (dst, count, type, peer, comm, stream))
