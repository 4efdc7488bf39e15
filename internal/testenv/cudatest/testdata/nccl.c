// The test NCCL. Ranks exchange files in a directory that the unique id names.
// Like the real one, it waits for ever for a rank that is gone, and a rank that
// aborts lets its peers finish with garbage.
//
//   DOUBLE_DIR           where to make the directories
//   DOUBLE_NCCL_VERSION  the version to claim
//   DOUBLE_NCCL_FAIL     1 fails initialisation in the background; 2, the first call;
//                        3 never finishes initialisation

#include <fcntl.h>
#include <nccl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "double.h"

enum { maxRanks = 16 };

// A Call sends one message to each peer, and receives one from each.
typedef struct {
  ncclComm_t comm;
  cudaStream_t stream;
  uint64_t sequence;
  size_t size; // of a message
  CUdeviceptr from[maxRanks], to[maxRanks]; // 0 stands for an empty message
  CUdeviceptr reduceTo;
  ncclDataType_t type;
  ncclRedOp_t op;
  bool sent;
} Call;

// An aborted communicator stays in memory, to catch its use.
struct ncclComm {
  ncclUniqueId id;
  int rank, size, polls;
  bool blocking, joined, aborted;
  ncclResult_t state;
  CUcontext context;
  pthread_t thread;
  uint64_t calls;
  cudaStream_t stream; // of the latest call
  Call *pending; // not yet on its stream
};

static const struct {
  const char *name;
  size_t size;
} types[ncclNumTypes] = {
    [ncclInt8] = {"int8", 1},       [ncclUint8] = {"uint8", 1},       [ncclInt32] = {"int32", 4},
    [ncclUint32] = {"uint32", 4},   [ncclInt64] = {"int64", 8},       [ncclUint64] = {"uint64", 8},
    [ncclFloat16] = {"float16", 2}, [ncclBfloat16] = {"bfloat16", 2}, [ncclFloat32] = {"float32", 4},
    [ncclFloat64] = {"float64", 8},
};
static const char *const ops[ncclNumOps] = {[ncclSum] = "sum", [ncclProd] = "prod", [ncclMin] = "min", [ncclMax] = "max", [ncclAvg] = "sum"};

static const char *lastError = "";
static __thread int groupDepth;
static __thread Call *group;

static const char *path(ncclComm_t comm, uint64_t sequence, int from, int to) {
  static char text[256]; // guarded by the driver's lock
  snprintf(text, sizeof text, "%s/%lu.%d.%d", comm->id.internal, sequence, from, to);
  return text;
}

static void post(ncclComm_t comm, uint64_t sequence, int to, const void *bytes, size_t size) {
  char draft[256];
  snprintf(draft, sizeof draft, "%s/draft.%d", comm->id.internal, comm->rank);
  FILE *f = fopen(draft, "w");
  if (!f || fwrite(bytes, 1, size, f) != size || fclose(f) || rename(draft, path(comm, sequence, comm->rank, to))) abort();
}

static bool arrived(ncclComm_t comm, uint64_t sequence) {
  for (int from = 0; from < comm->size; from++)
    if (access(path(comm, sequence, from, comm->rank), F_OK)) return false;
  return true;
}

static void take(ncclComm_t comm, uint64_t sequence, int from, void *bytes, size_t size) {
  const char *name = path(comm, sequence, from, comm->rank);
  FILE *f = fopen(name, "r");
  if (size && (fread(bytes, 1, size, f) != size || fgetc(f) != EOF)) violation(0, "ranks %d and %d made different NCCL calls", from, comm->rank);
  fclose(f);
  unlink(name);
}

static void *reach(CUdeviceptr ptr, size_t size) {
  void *bytes = resolve(ptr, size);
  if (!bytes) abort();
  return bytes;
}

static void sendAll(Call *c) {
  void *garbage = calloc(1, c->size + 1);
  for (int peer = 0; peer < c->comm->size; peer++) {
    size_t size = c->from[peer] ? c->size : 0;
    post(c->comm, c->sequence, peer, size && !c->comm->aborted ? reach(c->from[peer], size) : garbage, size);
  }
  free(garbage);
  c->sent = true;
}

static bool runCall(void *arg) {
  Call *c = arg;
  ncclComm_t comm = c->comm;
  if (!c->sent) sendAll(c);
  if (comm->aborted) return true;
  if (!arrived(comm, c->sequence)) return false;

  void *parts[maxRanks];
  for (int peer = 0; peer < comm->size; peer++) {
    parts[peer] = c->reduceTo ? malloc(c->size) : c->to[peer] ? reach(c->to[peer], c->size) : NULL;
    take(comm, c->sequence, peer, parts[peer], parts[peer] ? c->size : 0);
  }
  if (c->reduceTo) {
    reduceOnHost(types[c->type].name, ops[c->op], reach(c->reduceTo, c->size), parts, comm->size,
                 c->size / types[c->type].size, c->op == ncclAvg ? comm->size : 1);
    for (int peer = 0; peer < comm->size; peer++) free(parts[peer]);
  }
  return true;
}

// The ranks' first messages are their GPUs.
static ncclResult_t join(ncclComm_t comm) {
  if (setting("DOUBLE_NCCL_FAIL", 0) == 1) return lastError = "no socket interface found", ncclSystemError;
  if (setting("DOUBLE_NCCL_FAIL", 0) == 3 || !arrived(comm, 0)) return ncclInProgress;
  CUuuid gpus[maxRanks];
  for (int a = 0; a < comm->size; a++) {
    take(comm, 0, a, &gpus[a], sizeof *gpus);
    for (int b = 0; b < a; b++)
      if (!memcmp(&gpus[a], &gpus[b], sizeof *gpus)) return lastError = "Duplicate GPU detected", ncclInvalidUsage;
  }
  comm->joined = true;
  return ncclSuccess;
}

static ncclResult_t progress(ncclComm_t comm) {
  if (comm->state != ncclInProgress) return comm->state;
  if (!comm->joined) return comm->state = join(comm);
  if (setting("DOUBLE_NCCL_FAIL", 0) == 2) return lastError = "the network card is gone", comm->state = ncclSystemError;
  CUresult code = enqueue(comm->pending->stream, runCall, comm->pending);
  comm->pending = NULL;
  return comm->state = code ? ncclUnhandledCudaError : ncclSuccess;
}

static ncclResult_t start(ncclComm_t comm) {
  comm->state = ncclInProgress;
  comm->polls = 0;
  while (comm->blocking && comm->state == ncclInProgress) {
    {
      LOCKED;
      progress(comm);
    }
    if (comm->state == ncclInProgress) usleep(100);
  }
  return comm->state;
}

static ncclResult_t checkComm(ncclComm_t comm) {
  if (!comm || comm->aborted) return violation(ncclInvalidArgument, "use of an aborted communicator");
  if (!pthread_equal(comm->thread, pthread_self())) return violation(ncclInvalidUsage, "a communicator used from a second thread");
  if (currentContext() != comm->context) return violation(ncclInvalidUsage, "an NCCL call outside the communicator's context");
  return ncclSuccess;
}

static ncclResult_t submit(Call call) {
  ncclComm_t comm = call.comm;
  {
    LOCKED;
    if (checkComm(comm)) return ncclInvalidUsage;
    if (comm->state == ncclInProgress) return violation(ncclInvalidArgument, "an NCCL call before the last had settled");
    if (comm->state) return comm->state;
    if (!call.size) return ncclSuccess;
    for (int i = 0; i < comm->size; i++) {
      CUdeviceptr used[] = {call.from[i], call.to[i], call.reduceTo};
      for (int u = 0; u < 3; u++)
        if (used[u] && !resolve(used[u], call.size)) return ncclInvalidArgument;
    }
    call.sequence = ++comm->calls;
    comm->stream = call.stream;
    comm->pending = memcpy(malloc(sizeof call), &call, sizeof call);
  }
  return start(comm);
}

ncclResult_t ncclGetVersion(int *version) {
  *version = setting("DOUBLE_NCCL_VERSION", NCCL_VERSION_CODE);
  return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t code) { return code == ncclSystemError ? "unhandled system error" : "refused by the test NCCL"; }
const char *ncclGetLastError(ncclComm_t) { return lastError; }

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
  // The path fills the id to its last byte, so that all of it has to arrive.
  int used = snprintf(id->internal, sizeof id->internal, "%s/", getenv("DOUBLE_DIR"));
  if (used > (int)sizeof id->internal - 7) return lastError = "DOUBLE_DIR is too long", ncclSystemError;
  memset(id->internal + used, 'X', sizeof id->internal - used - 1);
  id->internal[sizeof id->internal - 1] = 0;
  return mkdtemp(id->internal) ? ncclSuccess : ncclSystemError;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *out, int size, ncclUniqueId id, int rank, ncclConfig_t *given) {
  ncclConfig_t defaults = NCCL_CONFIG_INITIALIZER, config = defaults;
  memcpy(&config, given, given->size < sizeof config ? given->size : sizeof config);
  if (config.magic != defaults.magic || config.cgaClusterSize != defaults.cgaClusterSize || config.minCTAs != defaults.minCTAs ||
      config.maxCTAs != defaults.maxCTAs || config.netName != defaults.netName)
    return violation(ncclInvalidArgument, "a configuration that NCCL_CONFIG_INITIALIZER would not give");
  if (size > maxRanks || rank < 0 || rank >= size || access(id.internal, F_OK)) return violation(ncclInvalidArgument, "a bad rank or id");
  {
    LOCKED;
    if (checkContext(__func__)) return ncclUnhandledCudaError;
    *out = calloc(1, sizeof **out);
    **out = (struct ncclComm){.id = id, .rank = rank, .size = size, .blocking = config.blocking, .context = currentContext(), .thread = pthread_self()};
    CUuuid gpu;
    cuDeviceGetUuid_v2(&gpu, currentContext()->ordinal);
    for (int peer = 0; peer < size; peer++) post(*out, 0, peer, &gpu, sizeof gpu);
    control->comms++;
  }
  return start(*out);
}

// A non-blocking call settles at the second poll, and no sooner. Later polls move
// the stream, since peers need it to move even if this rank never waits for it.
ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *state) {
  LOCKED;
  if (checkComm(comm)) return ncclInvalidUsage;
  if (comm->calls && comm->state == ncclSuccess) hurry(comm->stream);
  *state = comm->polls++ ? progress(comm) : comm->state;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  LOCKED;
  if (checkComm(comm)) return ncclInvalidUsage;
  comm->aborted = true;
  control->comms--;
  return ncclSuccess;
}

static Call newCall(ncclComm_t comm, cudaStream_t stream, size_t count, ncclDataType_t type) {
  return (Call){.comm = comm, .stream = stream, .size = count * types[type].size, .type = type};
}

// NCCL works in place only if the smaller buffer is this rank's share of the larger.
static bool misplaced(const void *whole, const void *share, size_t size, int shares, int own) {
  const char *w = whole, *s = share;
  return s < w + shares * size && w < s + size && s != w + own * size && violation(true, "NCCL buffers that overlap in part");
}

ncclResult_t ncclAllReduce(const void *src, void *dst, size_t count, ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  Call c = newCall(comm, stream, count, type);
  if (misplaced(src, dst, c.size, 1, 0)) return ncclInvalidUsage;
  for (int peer = 0; peer < comm->size; peer++) c.from[peer] = (CUdeviceptr)src;
  c.reduceTo = (CUdeviceptr)dst;
  c.op = op;
  return submit(c);
}

ncclResult_t ncclReduceScatter(const void *src, void *dst, size_t count, ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  Call c = newCall(comm, stream, count, type);
  if (misplaced(src, dst, c.size, comm->size, comm->rank)) return ncclInvalidUsage;
  for (int peer = 0; peer < comm->size; peer++) c.from[peer] = (CUdeviceptr)src + peer * c.size;
  c.reduceTo = (CUdeviceptr)dst;
  c.op = op;
  return submit(c);
}

ncclResult_t ncclAllGather(const void *src, void *dst, size_t count, ncclDataType_t type, ncclComm_t comm, cudaStream_t stream) {
  Call c = newCall(comm, stream, count, type);
  if (misplaced(dst, src, c.size, comm->size, comm->rank)) return ncclInvalidUsage;
  for (int peer = 0; peer < comm->size; peer++) {
    c.from[peer] = (CUdeviceptr)src;
    c.to[peer] = (CUdeviceptr)dst + peer * c.size;
  }
  return submit(c);
}

ncclResult_t ncclBroadcast(const void *src, void *dst, size_t count, ncclDataType_t type, int root, ncclComm_t comm, cudaStream_t stream) {
  Call c = newCall(comm, stream, count, type);
  if (root < 0 || root >= comm->size) return violation(ncclInvalidArgument, "root %d", root);
  for (int peer = 0; peer < comm->size && comm->rank == root; peer++) c.from[peer] = (CUdeviceptr)src;
  c.to[root] = (CUdeviceptr)dst;
  return submit(c);
}

ncclResult_t ncclGroupStart(void) {
  groupDepth++;
  return ncclSuccess;
}

// A group holds at most one send and one receive for each peer, all of one size.
static ncclResult_t addToGroup(bool send, const void *ptr, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream) {
  if (!groupDepth) return violation(ncclInvalidUsage, "a send or receive outside a group, which may deadlock");
  Call c = newCall(comm, stream, count, type);
  if (!group) group = memcpy(malloc(sizeof c), &c, sizeof c);
  if (c.size != group->size || peer < 0 || peer >= comm->size) return violation(ncclInvalidArgument, "a bad size or peer in a group");
  (send ? group->from : group->to)[peer] = (CUdeviceptr)ptr;
  return ncclSuccess;
}

ncclResult_t ncclSend(const void *src, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream) {
  return addToGroup(true, src, count, type, peer, comm, stream);
}

ncclResult_t ncclRecv(void *dst, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream) {
  return addToGroup(false, dst, count, type, peer, comm, stream);
}

ncclResult_t ncclGroupEnd(void) {
  if (!groupDepth) return violation(ncclInvalidUsage, "ncclGroupEnd on a thread with no group");
  if (--groupDepth || !group) return ncclSuccess;
  Call c = *group;
  free(group);
  group = NULL;
  for (int a = 0; a < c.comm->size; a++)
    for (int b = 0; b < c.comm->size; b++)
      if (c.from[a] < c.to[b] + c.size && c.to[b] < c.from[a] + c.size) return violation(ncclInvalidUsage, "a group that receives into what it sends");
  return submit(c);
}
