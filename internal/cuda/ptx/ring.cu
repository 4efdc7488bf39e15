// The ring's kernels. After a change, run `go generate` here.
//
// Each rank has a window of device memory that its peers can reach: a Header, and then
// data. Block b of one rank waits only for block b of the others, so no kernel waits
// for its own grid. For that to be enough, the block that handles a byte depends only
// on the byte's offset within its chunk, in every phase and on every rank.

#include "units.cuh"

// dsts[...][i] = srcs[0][i] op srcs[1][i] op ...; a destination may be exactly a source.
template <class T> __device__ void reduce(const MapArgs &args) {
  if (isStopped(args)) return;
  const uint64_t size = args.count * sizeof(T);
  for (uint64_t at = threadInGrid() * unitBytes; at < size; at += threadsInGrid() * unitBytes) {
    const int length = unitLength(at, size);
    const uint4 result = reduceUnit<T>(args.op, args.sources, [&](int s) { return loadUnit(args.srcs[s] + at, length); });
#pragma unroll 1
    for (int d = 0; d < args.destinations; d++) storeUnit(args.dsts[d] + at, result, length);
  }
}

// The constants and structures below must match window.go.
constexpr int maxBlocks = 64, maxChannels = 16, signatureBits = 24;
constexpr uint64_t headerBytes = 256 << 10;

// One of the queues from a rank to a peer. It has two slots, in the sender's window.
struct Channel {
  uint64_t sent, received;      // pieces, as this rank's own kernels count them
  uint64_t posted[2], consumed; // flags that the peer writes
};

// A flag holds a step, which only grows, above the signature of the call that wrote it.
struct Header {
  uint64_t stopped;  // a wait has failed, so no kernel may write or signal again
  uint64_t launches; // of the collective kernel; counted here so that a graph can be replayed
  uint32_t blocksStarted;
  uint64_t arrived[4][maxBlocks][maxRanks];
  Channel channels[maxRanks][maxChannels];
};
static_assert(sizeof(Header) <= headerBytes);

// What the host and the kernels tell each other, in pinned memory.
struct Status {
  uint64_t aborted;    // by the host: give up every wait
  uint64_t mismatched; // by a kernel: one more than the index of a peer that made another call
  uint64_t filled;     // by a kernel: a flag that counts the segments that are ready for the network
  uint64_t exchanged;  // by the host: a flag that counts those that it is done with
  uint64_t closed;     // by the host: a bit for each peer that has written its last flag
  uint64_t missed;     // by a kernel: one more than the index of a closed peer that it waited for
};

__device__ inline Header *header(char *window) { return reinterpret_cast<Header *>(window); }

// Waits until a flag has reached a step. It returns false if the host aborts, or if the
// peer that writes the flag made another call or has closed.
__device__ inline bool await(const uint64_t *flag, uint64_t step, uint64_t signature, int peer, Header *own, Status *status) {
  constexpr uint32_t spinsPerCheck = 256; // a read of host memory takes as long as several spins
  for (uint32_t spins = 1;; spins++, spin()) {
    const bool checks = spins % spinsPerCheck == 0;
    const bool closed = checks && loadFlag(&status->closed) >> peer & 1; // before the flag, which is then final
    const uint64_t value = loadFlag(flag);
    if (value >> signatureBits >= step) {
      if (value % (1 << signatureBits) == signature) return true;
      storeFlag(&status->mismatched, peer + 1);
      break;
    }
    if (closed) storeFlag(&status->missed, peer + 1);
    if (closed || (checks && peek(&status->aborted))) break;
  }
  storeFlag(&own->stopped, 1);
  return false;
}

// Copies the unit at one offset of several chunks, starting at chunk first.
template <class To, class From, class Length> __device__ void copyUnits(int chunks, int first, To to, From from, Length length) {
  const auto chunk = [&](int i) { return first + i < chunks ? first + i : first + i - chunks; };
#pragma unroll 1
  for (int done = 0; done < chunks; done += batch) {
    uint4 units[batch] = {};
#pragma unroll
    for (int i = 0; i < batch; i++)
      if (done + i < chunks) units[i] = loadUnit(from(chunk(done + i)), length(chunk(done + i)));
#pragma unroll
    for (int i = 0; i < batch; i++)
      if (done + i < chunks) storeUnit(to(chunk(done + i)), units[i], length(chunk(done + i)));
  }
}

// One chunk in the windows of some ranks.
struct Read { int32_t first, ranks, chunk; };

struct CollectiveArgs {
  Status *status;
  uint64_t signature, half; // half is the bytes of data that a launch may use
  int32_t rank, ranks;
  Op op;
  int32_t staged, twoPasses;
  Read reduce, gather;
  uint64_t chunk, total, stride;
  const char *src;
  char *dst;
  char *windows[maxRanks];
};

// Returns once the same block of every rank has come to the same step.
__device__ inline bool barrier(const CollectiveArgs &args, uint64_t step) {
  Header *own = header(args.windows[args.rank]);
  bool ok = syncBlock(true);
  for (int peer = threadIdx.x; peer < args.ranks; peer += blockDim.x)
    storeFlag(&header(args.windows[peer])->arrived[step % 4][blockIdx.x][args.rank], step << signatureBits | args.signature);
  for (int peer = threadIdx.x; peer < args.ranks && ok; peer += blockDim.x)
    ok = await(&own->arrived[step % 4][blockIdx.x][peer], step, args.signature, peer, own, args.status);
  return syncBlock(ok);
}

// A whole collective; Collective in window.go describes the phases.
//
// Launches use the two halves of the window in turn, so none ends with a barrier: by the
// time a half is used again, every peer has entered the launch in between.
template <class T> __device__ void collective(const CollectiveArgs &args) {
  Header *own = header(args.windows[args.rank]);
  const uint64_t launch = peek(&own->launches) + 1;
  if (!syncBlock(!peek(&own->stopped))) return;
  if (threadIdx.x == 0 && increment(&own->blocksStarted) == gridDim.x - 1) {
    store(&own->blocksStarted, uint32_t(0));
    store(&own->launches, launch);
  }

  const uint64_t pitch = (args.chunk + unitBytes - 1) / unitBytes * unitBytes;
  const uint64_t data = headerBytes + launch % 2 * args.half;
  const uint64_t first = threadInGrid() * unitBytes, step = threadsInGrid() * unitBytes;
  uint64_t at;
  const auto inWindow = [&](int rank, int chunk) { return args.windows[rank] + data + chunk * pitch + at; };
  const auto length = [&](int chunk) { return min(unitLength(at, args.chunk), unitLength(chunk * args.chunk + at, args.total)); };

  for (at = first; at < args.chunk; at += step)
    copyUnits(args.staged, 0, [&](int c) { return inWindow(args.rank, c); }, [&](int c) { return args.src + c * args.stride + at; }, length);
  if (!barrier(args, 2 * launch)) return;

  for (at = first; args.reduce.ranks && length(args.reduce.chunk); at += step) {
    const uint4 result = reduceUnit<T>(args.op, args.reduce.ranks, [&](int i) { return load<uint4>(inWindow(args.reduce.first + i, args.reduce.chunk)); });
    storeUnit(args.twoPasses ? inWindow(args.rank, args.reduce.chunk) : args.dst + at, result, length(args.reduce.chunk));
  }
  if (args.twoPasses && !barrier(args, 2 * launch + 1)) return;

  // Each rank starts at its own chunk, so that the ranks read from different GPUs.
  for (at = first; at < args.chunk; at += step)
    copyUnits(args.gather.ranks, args.rank < args.gather.ranks ? args.rank : 0, [&](int c) { return args.dst + c * args.stride + at; },
              [&](int c) { return inWindow(args.gather.first + c, args.twoPasses ? c : args.gather.chunk); }, length);
}

#define RING_KERNELS(name, T) \
  KERNEL(reduce_##name, MapArgs) { reduce<T>(args); } \
  WAITING_KERNEL(collective_##name, CollectiveArgs) { collective<T>(args); }
EACH_TYPE(RING_KERNELS)

// One direction of a transfer.
struct Direction {
  char *buffer;
  char *peerWindow; // null if the direction is not used
  char *slots; // those of the sender's channels to the receiver
  uint64_t size, signature;
  int32_t peer;
};

struct TransferArgs {
  Status *status;
  char *window;
  uint64_t slotBytes;
  int32_t rank, channels;
  Direction directions[2]; // out and in
};

// Sends, receives, or does both at once. Each channel of each direction has a block.
WAITING_KERNEL(transfer, TransferArgs) {
  const int c = blockIdx.x % args.channels;
  const bool sends = blockIdx.x < unsigned(args.channels) && args.directions[0].peerWindow;
  const Direction &d = args.directions[!sends];
  Header *own = header(args.window);
  Channel *mine = &own->channels[d.peer][c], *theirs = &header(d.peerWindow)->channels[args.rank][c];
  uint64_t *counter = sends ? &mine->sent : &mine->received, pieces = peek(counter);
  if (!syncBlock(!peek(&own->stopped))) return;

  // An empty message takes a piece too, so that its signature is compared.
  for (uint64_t start = c * args.slotBytes; start < d.size || start == 0; start += args.channels * args.slotBytes, pieces++) {
    bool ok = true;
    if (threadIdx.x == 0 && !sends) ok = await(&mine->posted[pieces % 2], pieces + 1, d.signature, d.peer, own, args.status);
    if (threadIdx.x == 0 && sends && pieces >= 2) ok = await(&mine->consumed, pieces - 1, 0, d.peer, own, args.status);
    if (!syncBlock(ok)) return;

    char *slot = d.slots + (2 * c + pieces % 2) * args.slotBytes, *buffer = d.buffer + start;
    const uint64_t size = d.size - start < args.slotBytes ? d.size - start : args.slotBytes, row = blockDim.x * unitBytes;
    for (uint64_t at = threadIdx.x * unitBytes; at < size; at += batch * row)
      copyUnits(batch, 0, [&](int i) { return (sends ? slot : buffer) + at + i * row; },
                [&](int i) { return (sends ? buffer : slot) + at + i * row; }, [&](int i) { return unitLength(at + i * row, size); });
    syncBlock(true);

    if (threadIdx.x == 0) {
      storeFlag(sends ? &theirs->posted[pieces % 2] : &theirs->consumed, (pieces + 1) << signatureBits | (sends ? d.signature : 0));
      store(counter, pieces + 1);
    }
  }
}

struct FlushArgs {
  Status *status;
  char *window;
  uint64_t ranks;
};

// Waits until the peers have read all that this rank has sent them.
WAITING_KERNEL(flush, FlushArgs) {
  Header *own = header(args.window);
  bool ok = !peek(&own->stopped);
  for (int i = threadIdx.x; i < int(args.ranks) * maxChannels && ok; i += blockDim.x) {
    const Channel *channel = &own->channels[i / maxChannels][i % maxChannels];
    ok = await(&channel->consumed, peek(&channel->sent), 0, i / maxChannels, own, args.status);
  }
}

struct ProxyArgs {
  Status *status;
  char *window;
  uint64_t filled, exchanged;
};

// Tells the host that segments are filled, and then waits until it has exchanged some.
WAITING_KERNEL(proxy, ProxyArgs) {
  Header *own = header(args.window);
  if (peek(&own->stopped)) return;
  storeFlag(&args.status->filled, args.filled << signatureBits);
  await(&args.status->exchanged, args.exchanged, 0, 0, own, args.status);
}
