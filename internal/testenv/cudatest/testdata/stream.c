// The test driver's streams and graphs. Work runs as late as CUDA allows: a step at a
// time, and only when somebody polls behind it. So a missing wait reads stale data every
// time. Control.eager gives the other extreme. Work that waits for others cannot be left
// so: a device thread runs all streams that have some, at once.
//
//   DOUBLE_SERIAL  1 runs a context's work in the order of its submission, as streams
//                  that share a hardware queue do

#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "double.h"

typedef struct Work {
  Step *step;
  bool waits;
  uint64_t ticket;
  struct Work *next;
  size_t size;
  _Alignas(16) char arg[];
} Work;

typedef struct CUgraph_st { Work *first, *last; } Queue;

// Destroyed streams and events stay in memory, to catch their use.
struct CUstream_st {
  CUcontext context;
  bool destroyed, legacy;
  Queue queue;
  CUgraph capture;
  int waiting; // steps
  uint64_t enqueued, done;
  CUstream next;
};

struct CUevent_st {
  CUcontext context;
  bool destroyed;
  CUstream stream;
  uint64_t position;
};

static CUstream streams;
static int captures;
static __thread CUstreamCaptureMode captureMode;
static __thread bool onDeviceThread;
static sem_t newWork;

static CUstream newStream(void) {
  CUstream s = calloc(1, sizeof *s);
  s->context = currentContext();
  s->next = streams;
  return streams = s;
}

// Checks a handle, and turns the default stream's into a stream.
static CUresult lookUp(CUstream *handle) {
  bool legacy = *handle == NULL || *handle == CU_STREAM_LEGACY;
  for (CUstream s = streams; s; s = s->next)
    if (s->context == currentContext() && !s->destroyed && (legacy ? s->legacy : s == *handle)) {
      *handle = s;
      return CUDA_SUCCESS;
    }
  if (!legacy) return violation(CUDA_ERROR_INVALID_HANDLE, "a stream that is destroyed or in another context");
  *handle = newStream();
  (*handle)->legacy = true;
  return CUDA_SUCCESS;
}

static bool behindAnotherStream(CUstream s) {
  for (CUstream other = streams; other; other = other->next)
    if (other->context == s->context && other->queue.first && other->queue.first->ticket < s->queue.first->ticket) return true;
  return false;
}

// Tries the stream's next step, and returns whether it is done.
static bool advance(CUstream s) {
  Work *w = s->queue.first;
  if (!w || __atomic_load_n(&control->stall, __ATOMIC_SEQ_CST) || (w->waits && !onDeviceThread)) return false;
  if (setting("DOUBLE_SERIAL", 0) && behindAnotherStream(s)) return false;
  CUcontext popped;
  cuCtxPushCurrent(s->context);
  bool done = w->step(w->arg);
  cuCtxPopCurrent(&popped);
  if (!done) return false;
  s->queue.first = w->next;
  s->waiting -= w->waits;
  s->done++;
  free(w);
  return true;
}

static void *runDevice(void *) {
  onDeviceThread = true;
  for (int pause = 0;;) {
    bool waiting = false;
    {
      LOCKED;
      for (CUstream s = streams; s; s = s->next) {
        while ((s->waiting || setting("DOUBLE_SERIAL", 0)) && advance(s)) pause = 0;
        waiting |= s->waiting;
      }
    }
    if (waiting) usleep(pause = pause < 400 ? pause + 20 : pause);
    else sem_wait(&newWork), pause = 0;
  }
  return NULL;
}

static void startDevice(void) {
  sigset_t all, before;
  pthread_t thread;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  if (sem_init(&newWork, 0, 0) || pthread_create(&thread, NULL, runDevice, NULL)) abort();
  pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static void append(Queue *q, Step *step, const void *arg, size_t size, bool waits) {
  static uint64_t tickets;
  Work *w = malloc(sizeof *w + size);
  *w = (Work){step, waits, tickets++, NULL, size};
  memcpy(w->arg, arg, size);
  *(q->first ? &q->last->next : &q->first) = w;
  q->last = w;
}

CUresult enqueue(CUstream s, Step *step, const void *arg, size_t size, bool waits) {
  IN_CONTEXT;
  TRY(lookUp(&s));
  append(s->capture ? s->capture : &s->queue, step, arg, size, waits);
  if (s->capture) return CUDA_SUCCESS;
  s->enqueued++;
  if (waits && !s->waiting++) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, startDevice);
    sem_post(&newWork);
  }
  while (control->eager && advance(s)) continue;
  return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
  IN_CONTEXT;
  if (flags != CU_STREAM_NON_BLOCKING) return violation(CUDA_ERROR_INVALID_VALUE, "stream flags %u", flags);
  *stream = newStream();
  control->streams++;
  return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream s) {
  IN_CONTEXT;
  TRY(lookUp(&s));
  if (s->legacy) return violation(CUDA_ERROR_INVALID_HANDLE, "cuStreamDestroy of the default stream");
  s->destroyed = true;
  control->streams--;
  return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream s, CUcontext *owner) {
  IN_CONTEXT;
  *owner = s == NULL || s == CU_STREAM_LEGACY ? currentContext() : s->context;
  return CUDA_SUCCESS;
}

static CUresult checkWait(const char *call) {
  control->waits += control->watchedThread == gettid();
  return checkCaptureMode(call);
}

static CUresult checkNotCapturing(CUstream s, const char *call) {
  return s->capture ? violation(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "%s on a stream that is capturing", call) : CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream s) {
  IN_CONTEXT;
  TRY(checkWait(__func__));
  TRY(lookUp(&s));
  TRY(checkNotCapturing(s, __func__));
  if (!s->queue.first) return CUDA_SUCCESS;
  advance(s);
  return CUDA_ERROR_NOT_READY;
}

CUresult cuCtxSynchronize(void) {
  for (;; usleep(50)) {
    IN_CONTEXT;
    TRY(checkWait(__func__));
    bool idle = true;
    for (CUstream s = streams; s; s = s->next) {
      if (s->context != currentContext()) continue;
      TRY(checkNotCapturing(s, __func__));
      while (advance(s)) continue;
      idle &= !s->queue.first;
    }
    if (idle) return checkContext(__func__);
  }
}

static CUresult checkEvent(CUevent e) {
  if (e && !e->destroyed && e->context == currentContext()) return CUDA_SUCCESS;
  return violation(CUDA_ERROR_INVALID_HANDLE, "an event that is destroyed or in another context");
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
  IN_CONTEXT;
  if (flags != CU_EVENT_DISABLE_TIMING) return violation(CUDA_ERROR_INVALID_VALUE, "event flags %u", flags);
  *event = calloc(1, sizeof **event);
  (*event)->context = currentContext();
  control->events++;
  control->allocationCalls++;
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent e) {
  IN_CONTEXT;
  TRY(checkEvent(e));
  e->destroyed = true;
  control->events--;
  return CUDA_SUCCESS;
}

// CUDA allows it in a capture, but the event could then not be queried.
CUresult cuEventRecord(CUevent e, CUstream s) {
  IN_CONTEXT;
  TRY(checkEvent(e));
  TRY(lookUp(&s));
  TRY(checkNotCapturing(s, __func__));
  e->stream = s;
  e->position = s->enqueued;
  control->records++;
  return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent e) {
  IN_CONTEXT;
  TRY(checkWait(__func__));
  TRY(checkEvent(e));
  if (!e->stream || e->stream->done >= e->position) return CUDA_SUCCESS;
  advance(e->stream);
  return CUDA_ERROR_NOT_READY;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
  CUstreamCaptureMode before = captureMode;
  captureMode = *mode;
  *mode = before;
  return CUDA_SUCCESS;
}

CUresult checkCaptureMode(const char *call) {
  if (!captures || captureMode == CU_STREAM_CAPTURE_MODE_RELAXED) return CUDA_SUCCESS;
  return violation(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "%s spoils a capture", call);
}

CUresult cuStreamIsCapturing(CUstream s, CUstreamCaptureStatus *status) {
  IN_CONTEXT;
  TRY(lookUp(&s));
  *status = s->capture ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
  return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream s, CUstreamCaptureMode mode) {
  IN_CONTEXT;
  TRY(lookUp(&s));
  if (s->legacy || s->capture || mode != CU_STREAM_CAPTURE_MODE_GLOBAL) return violation(CUDA_ERROR_INVALID_VALUE, "a capture that cannot begin");
  s->capture = calloc(1, sizeof *s->capture);
  captures++;
  return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream s, CUgraph *graph) {
  IN_CONTEXT;
  TRY(lookUp(&s));
  if (!(*graph = s->capture)) return violation(CUDA_ERROR_ILLEGAL_STATE, "the end of no capture");
  s->capture = NULL;
  captures--;
  return CUDA_SUCCESS;
}

// A graph and its instance are one object, which is never freed.
CUresult cuGraphInstantiateWithFlags(CUgraphExec *exec, CUgraph graph, unsigned long long) {
  *exec = (CUgraphExec)graph;
  return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph) { return CUDA_SUCCESS; }
CUresult cuGraphExecDestroy(CUgraphExec) { return CUDA_SUCCESS; }

CUresult cuGraphLaunch(CUgraphExec exec, CUstream s) {
  IN_CONTEXT;
  for (Work *w = ((CUgraph)exec)->first; w; w = w->next) TRY(enqueue(s, w->step, w->arg, w->size, w->waits));
  return CUDA_SUCCESS;
}
