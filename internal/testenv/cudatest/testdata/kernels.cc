// Runs the kernels' own source on the CPU. The threads of a kernel that never waits run
// one after another. Those of a waiting kernel are coroutines, a few for each block.

#include <ucontext.h>

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "common.cu"
#include "double.h"
#include "ring.cu"

static std::map<std::string, Kernel *> &kernels() {
  static auto *all = new std::map<std::string, Kernel *>;
  return *all;
}

Kernel::Kernel(const char *name, size_t argSize, bool waits, void (*run)(const void *)) : argSize(argSize), waits(waits), run(run) {
  kernels()[name] = this;
}

void *findKernel(const char *name, size_t *argSize) {
  const auto found = kernels().find(name);
  if (found == kernels().end()) return nullptr;
  *argSize = found->second->argSize;
  return found->second;
}

// Only the first bad access of a kernel is reported.
static bool faulted;

static void *checked(void *bytes, const void *p, size_t size) {
  static uint4 nowhere;
  if (bytes && uint64_t(p) % size) violation(0, "a misaligned access of %zu bytes", size);
  else if (bytes) return bytes;
  faulted = true;
  return &nowhere;
}

static void *access(const void *p, size_t size, bool write) {
  return checked(faulted ? nullptr : resolveData(CUdeviceptr(p), size, write), p, size);
}

static uint64_t *word(const uint64_t *p) {
  return static_cast<uint64_t *>(checked(faulted ? nullptr : resolve(CUdeviceptr(p), sizeof *p), p, sizeof *p));
}

namespace {

constexpr unsigned threadsPerWaitingBlock = 3;
constexpr size_t stackBytes = 64 << 10;

struct Thread {
  enum { Ready, Spinning, Syncing, Done } state = Ready;
  bool vote = false;
  ucontext_t context;
  std::unique_ptr<char[]> stack{new char[stackBytes]};
};

struct Launch {
  Kernel *kernel;
  unsigned blocks, threads;
  Thread *running; // by block and thread, once it has started
  alignas(16) char arg[sizeof(MapArgs)];
};

Launch *launch;
Thread *thread;
ucontext_t scheduler;

void yield(decltype(Thread::state) state) {
  if (!thread) abort(); // only a WAITING_KERNEL may wait
  thread->state = state;
  swapcontext(&thread->context, &scheduler);
}

void start(Launch *l) {
  // CUDA promises that blocks run at once only if they fit on the device.
  if ((currentContext()->waitingBlocks += l->blocks) > 2 * multiprocessors) violation(0, "more waiting blocks than the GPU holds at once");
  l->threads = min(l->threads, threadsPerWaitingBlock);
  l->running = new Thread[l->blocks * l->threads];
  for (Thread *t = l->running; t < l->running + l->blocks * l->threads; t++) {
    getcontext(&t->context);
    t->context.uc_stack = {.ss_sp = t->stack.get(), .ss_size = stackBytes};
    makecontext(&t->context, [] { launch->kernel->run(launch->arg), yield(Thread::Done); }, 0);
  }
}

// Runs a block as far as it can go, ahead of the others, and returns whether it is done.
bool runBlock(Launch *l, bool backwards) {
  Thread *const threads = l->running + blockIdx.x * l->threads;
  for (;;) {
    unsigned syncing = 0, done = 0;
    bool all = true;
    for (unsigned i = 0; i < l->threads; i++) {
      threadIdx.x = backwards ? l->threads - 1 - i : i;
      thread = &threads[threadIdx.x];
      if (thread->state == Thread::Ready || thread->state == Thread::Spinning) swapcontext(&scheduler, &thread->context);
      syncing += thread->state == Thread::Syncing;
      done += thread->state == Thread::Done;
      all &= thread->vote;
    }
    thread = nullptr;
    if (syncing && done) faulted = !violation(0, "threads of a block wait for one that has returned");
    if (syncing < l->threads) return done == l->threads;
    for (unsigned i = 0; i < l->threads; i++) threads[i].state = Thread::Ready, threads[i].vote = all;
  }
}

bool runLaunch(void *arg) {
  Launch *l = launch = static_cast<Launch *>(arg);
  if (l->kernel->waits && !l->running) start(l);
  gridDim.x = l->blocks;
  blockDim.x = l->threads;
  faulted = control->faultKernel;
  bool done = true;
  static bool backwards;
  backwards = !backwards;
  for (unsigned b = 0; b < l->blocks && !faulted; b++) {
    blockIdx.x = backwards ? l->blocks - 1 - b : b;
    if (l->kernel->waits) done &= runBlock(l, backwards);
    else
      for (threadIdx.x = 0; threadIdx.x < l->threads; threadIdx.x++) l->kernel->run(l->arg);
  }
  if (faulted) poison(CUDA_ERROR_ILLEGAL_ADDRESS);
  else if (!done) return false;
  if (l->running) currentContext()->waitingBlocks -= l->blocks;
  delete[] l->running;
  return true;
}

} // namespace

static void spin() { yield(Thread::Spinning); }

static bool syncBlock(bool ok) {
  thread->vote = ok;
  yield(Thread::Syncing);
  return thread->vote;
}

static void storeFlag(uint64_t *p, uint64_t v) {
  uint64_t *flag = word(p);
  if (!faulted && isOtherProcessOnThisGPU(CUdeviceptr(p))) faulted = !violation(0, "a kernel meets another process on its own GPU");
  if (!faulted && !isLostWrite(CUdeviceptr(p))) __atomic_store_n(flag, v, __ATOMIC_RELEASE);
}

CUresult enqueueKernel(CUstream stream, void *kernel, unsigned blocks, unsigned threads, const void *arg) {
  Launch l = {static_cast<Kernel *>(kernel), blocks, threads, nullptr, {}};
  memcpy(l.arg, arg, l.kernel->argSize);
  return enqueue(stream, runLaunch, &l, sizeof l, l.kernel->waits);
}
