// What the parts of the test doubles share. They are strict where the real
// libraries are undefined: a misuse is an error and a line on stderr.

#include <cuda.h>
#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// Control is a page that the test maps too. It must match Control in control.go.
typedef struct {
  int64_t stall;       // set by the test: streams make no progress
  int64_t eager;       // set by the test: work runs as early as it can, not as late
  int64_t faultKernel; // set by the test: kernels hit an illegal address
  int64_t toHost, toDevice, onDevice; // bytes written by copies and kernels
  int64_t allocations, pinned, imports, streams, events, comms; // live objects
} Control;
extern Control *control;

// Reports a misuse and returns code.
int violation(int code, const char *format, ...) __attribute__((format(printf, 2, 3)));

// One lock guards the whole driver. LOCKED holds it to the end of the block.
int lockDriver(void);
void unlockDriver(int *);
#define LOCKED int locked __attribute__((cleanup(unlockDriver))) = lockDriver()

// IN_CONTEXT starts a call that needs a current context.
CUresult checkContext(const char *call);
#define IN_CONTEXT \
  LOCKED; \
  TRY(checkContext(__func__))
#define TRY(call) \
  do { \
    CUresult tried = (call); \
    if (tried) return tried; \
  } while (0)

struct CUctx_st { int ordinal; };
CUcontext currentContext(void);
int setting(const char *variable, int fallback);

// Makes every later call fail, as a fault on a GPU does.
void poison(CUresult code);

// Returns where the CPU finds a range that the current work may touch, or null
// after a violation. Device addresses themselves fault on the CPU.
void *resolve(CUdeviceptr ptr, size_t size);
bool isPinned(CUdeviceptr ptr);
void countTraffic(CUdeviceptr dst, CUdeviceptr src, size_t size);

// A step runs under the lock and returns whether it is done; if not, it is tried
// again. The stream then frees arg.
typedef bool Step(void *arg);
CUresult enqueue(CUstream stream, Step *step, void *arg);
// Runs as many of a stream's steps as can be run now.
void hurry(CUstream stream);

// kernels.cc
void *findKernel(const char *name);
size_t kernelArgSize(void);
bool runKernel(void *kernel, unsigned blocks, unsigned threads, const void *arg);
void reduceOnHost(const char *type, const char *op, void *dst, void **srcs, int sources, size_t count, int divisor);

#ifdef __cplusplus
}
#endif
