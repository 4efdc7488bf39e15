// The test NCCL. Ranks exchange files in a directory that the unique id names. Like the
// real one, it waits for ever for a rank that is gone or that made another call, and a
// rank that aborts lets its peers finish with garbage. It heeds NCCL_COMM_BLOCKING and
// NCCL_HOSTID, and takes NCCL_COMM_ID for an address on host 0.
//
//   DOUBLE_DIR           where to make the directories
//   DOUBLE_NCCL_VERSION  the version to claim
//   DOUBLE_NCCL_FAIL     1 fails initialisation; 2 fails in the background after the
//                        next call; 3 never finishes initialisation
//   DOUBLE_NCCL_CONNECT  1 holds the first call of a kind until all ranks have made one,
//                        as the real one does while it connects them

#include <nccl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "double.h"

enum { maxRanks = 16 };

void reduceLikeNCCL(ncclDataType_t type, ncclRedOp_t op, void *dst, void **srcs, int ranks, size_t count);

typedef struct {
  bool used;
  CUdeviceptr ptr;
  size_t size;
} Message;

// A Call sends at most one message to each peer, and receives at most one from each.
typedef struct {
  ncclComm_t comm;
  cudaStream_t stream;
  const char *kind; // messages of different kinds do not match
  Message out[maxRanks], in[maxRanks];
  CUdeviceptr reduceTo;
  ncclDataType_t type;
  ncclRedOp_t op;
  bool sent;
} Call;

// An aborted communicator stays in memory, to catch its use.
struct ncclComm {
  ncclUniqueId id;
  int rank, size, polls;
  bool blocking, joined, aborted, busy;
  ncclResult_t state;
  CUcontext context;
  pthread_t thread; // of the latest call
  uint64_t sent[maxRanks], received[maxRanks];
  Call pending; // not yet on its stream
};

static const size_t sizes[ncclNumTypes] = {
    [ncclInt8] = 1,   [ncclUint8] = 1,   [ncclInt32] = 4,    [ncclUint32] = 4,  [ncclInt64] = 8,
    [ncclUint64] = 8, [ncclFloat16] = 2, [ncclBfloat16] = 2, [ncclFloat32] = 4, [ncclFloat64] = 8,
};

static const char *lastError = "";
static __thread int groupDepth;
static __thread Call group;

static const char *path(ncclComm_t comm, const char *kind, uint64_t sequence, size_t size, int from, int to) {
  static char text[256]; // guarded by the driver's lock
  snprintf(text, sizeof text, "%s/%s.%lu.%zu.%d.%d", comm->id.internal, kind, sequence, size, from, to);
  return text;
}

static void post(ncclComm_t comm, const char *kind, uint64_t sequence, int to, const void *bytes, size_t size) {
  char draft[256];
  snprintf(draft, sizeof draft, "%s/draft.%d", comm->id.internal, comm->rank);
  FILE *f = fopen(draft, "w");
  if (!f || fwrite(bytes, 1, size, f) != size || fclose(f) || rename(draft, path(comm, kind, sequence, size, comm->rank, to))) abort();
}

static bool arrived(ncclComm_t comm, const char *kind, uint64_t sequence, int from, size_t size) {
  return !access(path(comm, kind, sequence, size, from, comm->rank), F_OK);
}

static bool allArrived(ncclComm_t comm, const char *kind, size_t size) {
  for (int from = 0; from < comm->size; from++)
    if (!arrived(comm, kind, 0, from, size)) return false;
  return true;
}

static void take(ncclComm_t comm, const char *kind, uint64_t sequence, int from, void *bytes, size_t size) {
  const char *name = path(comm, kind, sequence, size, from, comm->rank);
  FILE *f = fopen(name, "r");
  if (fread(bytes, 1, size, f) != size) abort();
  fclose(f);
  unlink(name);
}

static void *reach(CUdeviceptr ptr, size_t size) {
  void *bytes = resolve(ptr, size);
  if (!bytes) abort();
  return bytes;
}

static bool runCall(void *arg) {
  Call *c = arg;
  ncclComm_t comm = c->comm;
  for (int peer = 0; peer < comm->size && !c->sent; peer++) {
    Message m = c->out[peer];
    void *garbage = calloc(1, m.size + 1);
    if (m.used) post(comm, c->kind, comm->sent[peer]++, peer, comm->aborted ? garbage : reach(m.ptr, m.size), m.size);
    free(garbage);
  }
  control->ncclSteps += !c->sent;
  c->sent = true;
  if (comm->aborted) return true;
  if (comm->state == ncclSystemError) return false;
  for (int peer = 0; peer < comm->size; peer++)
    if (c->in[peer].used && !arrived(comm, c->kind, comm->received[peer], peer, c->in[peer].size)) return false;

  void *parts[maxRanks];
  for (int peer = 0; peer < comm->size; peer++) {
    Message m = c->in[peer];
    if (!m.used) continue;
    parts[peer] = c->reduceTo ? malloc(m.size) : reach(m.ptr, m.size);
    take(comm, c->kind, comm->received[peer]++, peer, parts[peer], m.size);
  }
  if (c->reduceTo) {
    size_t count = c->in[0].size / sizes[c->type];
    if (comm->size == 1 && c->op == ncclAvg) count -= count % 32; // as from 2.19 to 2.29.3, for some lengths
    reduceLikeNCCL(c->type, c->op, reach(c->reduceTo, c->in[0].size), parts, comm->size, count);
    for (int peer = 0; peer < comm->size; peer++) free(parts[peer]);
  }
  return true;
}

typedef struct {
  CUuuid gpu;
  char host[32];
} Place;

static ncclResult_t join(ncclComm_t comm) {
  if (setting("DOUBLE_NCCL_FAIL", 0) == 1) return lastError = "no socket interface found", ncclSystemError;
  if (setting("DOUBLE_NCCL_FAIL", 0) == 3 || !allArrived(comm, "place", sizeof(Place))) return ncclInProgress;
  Place places[maxRanks];
  for (int a = 0; a < comm->size; a++) {
    take(comm, "place", 0, a, &places[a], sizeof *places);
    for (int b = 0; b < a; b++)
      if (!memcmp(&places[a], &places[b], sizeof *places)) return lastError = "Duplicate GPU detected", ncclInvalidUsage;
  }
  comm->joined = true;
  return ncclSuccess;
}

static ncclResult_t progress(ncclComm_t comm) {
  if (comm->aborted) return ncclInternalError;
  if (comm->state != ncclInProgress) return comm->state;
  if (!comm->joined) return comm->state = join(comm);
  if (setting("DOUBLE_NCCL_CONNECT", 0) && !allArrived(comm, comm->pending.kind, 0)) return ncclInProgress;
  if (enqueue(comm->pending.stream, runCall, &comm->pending, sizeof(Call), true)) return comm->state = ncclUnhandledCudaError;
  if (setting("DOUBLE_NCCL_FAIL", 0) == 2) return lastError = "the network card is gone", comm->state = ncclSystemError, ncclSuccess;
  return comm->state = ncclSuccess;
}

static ncclResult_t start(ncclComm_t comm) {
  for (;; usleep(200)) {
    LOCKED;
    ncclResult_t code = comm->blocking ? progress(comm) : ncclInProgress;
    comm->busy = comm->blocking && code == ncclInProgress;
    if (!comm->busy) return code;
  }
}

static ncclResult_t checkComm(ncclComm_t comm) {
  if (!comm || comm->aborted) return violation(ncclInvalidArgument, "use of an aborted communicator");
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
    for (int peer = 0; peer < comm->size; peer++) {
      Message out = call.out[peer], in = call.in[peer];
      if ((out.used && !resolve(out.ptr, out.size)) || (in.used && !resolve(call.reduceTo ? call.reduceTo : in.ptr, in.size))) return ncclInvalidArgument;
      if (setting("DOUBLE_NCCL_CONNECT", 0)) post(comm, call.kind, 0, peer, "", 0);
    }
    comm->pending = call;
    comm->state = ncclInProgress;
    comm->polls = 0;
    comm->thread = pthread_self();
    control->ncclCalls++;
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
  if (getenv("NCCL_COMM_ID")) return mkdir(id->internal, 0700), ncclSuccess; // the same every time
  return mkdtemp(id->internal) ? ncclSuccess : ncclSystemError;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *out, int size, ncclUniqueId id, int rank, ncclConfig_t *given) {
  ncclConfig_t defaults = NCCL_CONFIG_INITIALIZER, config = defaults;
  memcpy(&config, given, given->size < sizeof config ? given->size : sizeof config);
  if (config.magic != defaults.magic || config.cgaClusterSize != defaults.cgaClusterSize || config.minCTAs != defaults.minCTAs ||
      config.maxCTAs != defaults.maxCTAs || config.netName != defaults.netName)
    return violation(ncclInvalidArgument, "a configuration that NCCL_CONFIG_INITIALIZER would not give");
  if (size > maxRanks || rank < 0 || rank >= size || access(id.internal, F_OK)) return violation(ncclInvalidArgument, "a bad rank or id");
  if (rank == 0 && getenv("NCCL_COMM_ID") && setting("DOUBLE_HOST", 0)) return lastError = "Cannot assign requested address", ncclSystemError;
  ncclComm_t comm = calloc(1, sizeof *comm);
  {
    LOCKED;
    if (checkContext(__func__)) return ncclUnhandledCudaError;
    *comm = (struct ncclComm){.id = id, .rank = rank, .size = size, .state = ncclInProgress, .context = currentContext(), .thread = pthread_self()};
    comm->blocking = setting("NCCL_COMM_BLOCKING", config.blocking);
    Place place = {};
    cuDeviceGetUuid_v2(&place.gpu, currentContext()->ordinal);
    snprintf(place.host, sizeof place.host, "%s", getenv("NCCL_HOSTID") ?: "");
    for (int peer = 0; peer < size; peer++) post(comm, "place", 0, peer, &place, sizeof place);
  }
  ncclResult_t code = start(comm);
  LOCKED;
  *out = code == ncclSuccess || code == ncclInProgress ? comm : NULL;
  control->comms += *out != NULL;
  return code;
}

// A non-blocking call settles at its own thread's second poll, and no sooner.
ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *state) {
  LOCKED;
  if (checkComm(comm)) return ncclInvalidUsage;
  if (!comm->blocking && pthread_equal(comm->thread, pthread_self()) && comm->polls++) progress(comm);
  *state = comm->blocking && comm->state == ncclInProgress ? ncclSuccess : comm->state;
  return ncclSuccess;
}

// The real one frees the communicator under any call that is in progress. Only a call
// that waits for a peer, and so notices the abort first, may be in progress here.
ncclResult_t ncclCommAbort(ncclComm_t comm) {
  LOCKED;
  if (checkComm(comm)) return ncclInvalidUsage;
  if (comm->blocking && comm->state == ncclInProgress && !comm->busy) violation(0, "an abort during a call that would have returned");
  comm->aborted = true;
  control->ncclAborts++;
  control->comms--;
  return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  LOCKED;
  if (checkComm(comm)) return ncclInvalidUsage;
  if (comm->state) return violation(ncclInvalidUsage, "ncclCommDestroy during a call or after an error, which may never return");
  comm->aborted = true;
  control->comms--;
  return ncclSuccess;
}

// NCCL works in place only if the smaller buffer is this rank's share of the larger.
static bool misplaced(const void *whole, const void *share, size_t size, int shares, int own) {
  const char *w = whole, *s = share;
  return s < w + shares * size && w < s + size && s != w + own * size && violation(true, "NCCL buffers that overlap in part");
}

static Message message(const void *base, size_t size, int index) { return (Message){true, (CUdeviceptr)base + index * size, size}; }

// A negative root gives every rank a result.
static ncclResult_t reduce(Call c, const void *src, void *dst, size_t count, int root, bool scatter) {
  const size_t size = count * sizes[c.type];
  const bool receives = root < 0 || root == c.comm->rank;
  if (!count) return ncclSuccess;
  if (receives && misplaced(src, dst, size, scatter ? c.comm->size : 1, scatter ? c.comm->rank : 0)) return ncclInvalidUsage;
  for (int peer = 0; peer < c.comm->size; peer++) {
    if (root < 0 || root == peer) c.out[peer] = message(src, size, scatter ? peer : 0);
    if (receives) c.in[peer] = message(NULL, size, 0);
  }
  c.reduceTo = receives ? (CUdeviceptr)dst : 0;
  return submit(c);
}

ncclResult_t ncclAllReduce(const void *src, void *dst, size_t count, ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return reduce((Call){comm, stream, __func__, .type = type, .op = op}, src, dst, count, -1, false);
}

ncclResult_t ncclReduce(const void *src, void *dst, size_t count, ncclDataType_t type, ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream) {
  if (root < 0 || root >= comm->size) return violation(ncclInvalidArgument, "root %d", root);
  return reduce((Call){comm, stream, __func__, .type = type, .op = op}, src, dst, count, root, false);
}

ncclResult_t ncclReduceScatter(const void *src, void *dst, size_t count, ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return reduce((Call){comm, stream, __func__, .type = type, .op = op}, src, dst, count, -1, true);
}

ncclResult_t ncclAllGather(const void *src, void *dst, size_t count, ncclDataType_t type, ncclComm_t comm, cudaStream_t stream) {
  Call c = {comm, stream, __func__};
  const size_t size = count * sizes[type];
  if (!count) return ncclSuccess;
  if (misplaced(dst, src, size, comm->size, comm->rank)) return ncclInvalidUsage;
  for (int peer = 0; peer < comm->size; peer++) c.out[peer] = message(src, size, 0), c.in[peer] = message(dst, size, peer);
  return submit(c);
}

ncclResult_t ncclBroadcast(const void *src, void *dst, size_t count, ncclDataType_t type, int root, ncclComm_t comm, cudaStream_t stream) {
  Call c = {comm, stream, __func__};
  if (root < 0 || root >= comm->size) return violation(ncclInvalidArgument, "root %d", root);
  if (!count) return ncclSuccess;
  for (int peer = 0; peer < comm->size && comm->rank == root; peer++) c.out[peer] = message(src, count * sizes[type], 0);
  c.in[root] = message(dst, count * sizes[type], 0);
  return submit(c);
}

ncclResult_t ncclGroupStart(void) {
  if (!groupDepth++) group = (Call){.kind = "group"};
  return ncclSuccess;
}

static ncclResult_t addToGroup(Message *messages, const void *ptr, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream) {
  if (!groupDepth) return violation(ncclInvalidUsage, "a send or receive outside a group, which may deadlock");
  if (peer < 0 || peer >= comm->size || messages[peer].used || !count) return violation(ncclInvalidArgument, "a bad size or peer in a group");
  messages[peer] = message(ptr, count * sizes[type], 0);
  group.comm = comm;
  group.stream = stream;
  return ncclSuccess;
}

ncclResult_t ncclSend(const void *src, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream) {
  return addToGroup(group.out, src, count, type, peer, comm, stream);
}

ncclResult_t ncclRecv(void *dst, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream) {
  return addToGroup(group.in, dst, count, type, peer, comm, stream);
}

ncclResult_t ncclGroupEnd(void) {
  if (!groupDepth) return violation(ncclInvalidUsage, "ncclGroupEnd on a thread with no group");
  if (--groupDepth || !group.comm) return ncclSuccess;
  for (Message *a = group.out; a < group.out + maxRanks; a++)
    for (Message *b = group.in; b < group.in + maxRanks; b++)
      if (a->ptr < b->ptr + b->size && b->ptr < a->ptr + a->size) return violation(ncclInvalidUsage, "a group that receives into what it sends");
  return submit(group);
}
