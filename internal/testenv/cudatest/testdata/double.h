// What the parts of the test doubles share. They are strict where the real
// libraries are undefined: a misuse is an error and a line on stderr.

#pragma once
#include <cuda.h>
#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// Control is a page that the test maps too. It must match Control in control.go.
typedef struct {
  int64_t stall, eager, faultKernel, watchedThread;
  int64_t toHost, toDevice, onDevice, fromPeers;
  int64_t launches, copies, records, ncclCalls, ncclSteps, ncclAborts, allocationCalls, waits;
  int64_t allocations, pinned, imports, streams, events, comms;
} Control;
extern Control *control;

enum { multiprocessors = 8 };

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

struct CUctx_st {
  int ordinal;
  unsigned peers;    // a bit for each device whose memory it may reach
  int waitingBlocks; // of the waiting kernels that have started
};
CUcontext currentContext(void);
int setting(const char *variable, int fallback);

// Makes every later call fail, as a fault on a GPU does.
void poison(CUresult code);

// Refuses a call that would spoil a capture in the global mode.
CUresult checkCaptureMode(const char *call);

// Returns where the CPU finds a range that the current work may touch, or null
// after a violation. Device addresses themselves fault on the CPU.
void *resolve(CUdeviceptr ptr, size_t size);
// Resolves a range and counts its bytes as traffic.
void *resolveData(CUdeviceptr ptr, size_t size, bool write);
// Reports whether the memory is another process's, on the current GPU.
bool isOtherProcessOnThisGPU(CUdeviceptr ptr);
bool isLostWrite(CUdeviceptr ptr);

// A step runs under the lock, in its stream's context, and returns whether it is done;
// if not, it is tried again. It gets a copy of arg for each time that it is enqueued or
// replayed. A step that waits for something runs on the device thread, unasked.
typedef bool Step(void *arg);
CUresult enqueue(CUstream stream, Step *step, const void *arg, size_t size, bool waits);

// kernels.cc
void *findKernel(const char *name, size_t *argSize);
CUresult enqueueKernel(CUstream stream, void *kernel, unsigned blocks, unsigned threads, const void *arg);

#ifdef __cplusplus
}
#endif
