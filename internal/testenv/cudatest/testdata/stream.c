// The test driver's streams. Work runs as late as CUDA allows: a step at a time,
// and only when somebody polls an event behind it. So a missing wait reads stale
// data every time. Control.eager gives the other extreme.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "double.h"

typedef struct Work {
  Step *step;
  void *arg;
  struct Work *next;
} Work;

// Destroyed streams and events stay in memory, to catch their use.
struct CUstream_st {
  CUcontext context;
  bool destroyed, legacy;
  Work *first, *last;
  uint64_t enqueued, done;
  CUstream next;
};

struct CUevent_st {
  CUcontext context;
  bool destroyed;
  CUstream stream;
  uint64_t position;
};

struct CUmod_st { char *ptx; };

static CUstream streams;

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

// Tries the stream's next step, and returns whether it is done.
static bool advance(CUstream s) {
  Work *w = s->first;
  if (!w || __atomic_load_n(&control->stall, __ATOMIC_SEQ_CST) || !w->step(w->arg)) return false;
  s->first = w->next;
  s->done++;
  free(w->arg);
  free(w);
  return true;
}

void hurry(CUstream s) {
  if (!lookUp(&s))
    while (advance(s)) continue;
}

CUresult enqueue(CUstream s, Step *step, void *arg) {
  IN_CONTEXT;
  TRY(lookUp(&s));
  Work *w = malloc(sizeof *w);
  *w = (Work){step, arg, NULL};
  *(s->first ? &s->last->next : &s->first) = w;
  s->last = w;
  s->enqueued++;
  if (control->eager) hurry(s);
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

CUresult cuCtxSynchronize(void) {
  for (;; usleep(50)) {
    IN_CONTEXT;
    bool idle = true;
    for (CUstream s = streams; s; s = s->next) {
      if (s->context != currentContext()) continue;
      while (advance(s)) continue;
      idle &= !s->first;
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
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent e) {
  IN_CONTEXT;
  TRY(checkEvent(e));
  e->destroyed = true;
  control->events--;
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent e, CUstream s) {
  IN_CONTEXT;
  TRY(checkEvent(e));
  TRY(lookUp(&s));
  e->stream = s;
  e->position = s->enqueued;
  return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent e) {
  IN_CONTEXT;
  TRY(checkEvent(e));
  if (!e->stream || e->stream->done >= e->position) return CUDA_SUCCESS;
  advance(e->stream);
  return CUDA_ERROR_NOT_READY;
}

typedef struct {
  CUdeviceptr dst, src;
  size_t size;
} Copy;

static bool runCopy(void *arg) {
  Copy *c = arg;
  void *dst = resolve(c->dst, c->size), *src = resolve(c->src, c->size);
  if (dst && src) {
    memcpy(dst, src, c->size);
    countTraffic(c->dst, c->src, c->size);
  } else {
    poison(CUDA_ERROR_ILLEGAL_ADDRESS);
  }
  return true;
}

CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t size, CUstream s) {
  IN_CONTEXT;
  if (!resolve(dst, size) || !resolve(src, size)) return CUDA_ERROR_INVALID_VALUE;
  if (dst < src + size && src < dst + size) return violation(CUDA_ERROR_INVALID_VALUE, "a copy whose ends overlap");
  Copy *c = malloc(sizeof *c);
  *c = (Copy){dst, src, size};
  return enqueue(s, runCopy, c);
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  IN_CONTEXT;
  if (!strstr(image, "\n.version ")) return violation(CUDA_ERROR_INVALID_PTX, "an image that is not PTX");
  *module = malloc(sizeof **module);
  (*module)->ptx = strdup(image);
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  IN_CONTEXT;
  char entry[128];
  snprintf(entry, sizeof entry, ".b8 %s_param_0[%zu]", name, kernelArgSize());
  *function = findKernel(name);
  return *function && strstr(module->ptx, entry) ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

typedef struct {
  void *kernel;
  unsigned blocks, threads;
  char arg[];
} Launch;

static bool runLaunch(void *arg) {
  Launch *l = arg;
  if (control->faultKernel || !runKernel(l->kernel, l->blocks, l->threads, l->arg)) poison(CUDA_ERROR_ILLEGAL_ADDRESS);
  return true;
}

CUresult cuLaunchKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                        unsigned shared, CUstream s, void **params, void **extra) {
  IN_CONTEXT;
  if (!gx || gy != 1 || gz != 1 || !bx || bx > 1024 || by != 1 || bz != 1 || shared || !params || extra)
    return violation(CUDA_ERROR_INVALID_VALUE, "a launch of %u blocks of %u threads", gx, bx);
  Launch *l = malloc(sizeof *l + kernelArgSize());
  *l = (Launch){function, gx, bx};
  memcpy(l->arg, params[0], kernelArgSize());
  return enqueue(s, runLaunch, l);
}
