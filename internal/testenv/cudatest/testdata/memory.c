// The test driver's memory. Device memory is a memfd, so that other processes can
// import it, under an address that faults on the CPU and is never used again.
//
//   DOUBLE_IPC  0 refuses imports and peer access, as GPUs with no link do;
//               2 maps the wrong memory, as a broken PCIe switch does;
//               3 loses the flags that kernels write to imported memory

#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "double.h"

enum { page = 4096, garbage = 0xa5 };
static const size_t capacity = (size_t)16 << 30;

// The first page of a memfd.
typedef struct { _Atomic pid_t importers[64]; } Header;

typedef struct Block {
  enum { Device, Imported, Pinned } kind;
  CUdeviceptr start;
  size_t size;
  char *bytes;
  int fd, opens, ordinal;
  ino_t inode;
  bool freed;
  CUcontext context;
  struct Block *next;
} Block;

typedef struct {
  pid_t pid;
  int fd, host, ordinal;
  ino_t inode;
} Handle;
_Static_assert(sizeof(Handle) <= sizeof(CUipcMemHandle), "a handle must fit");

static Block *blocks;

static Header *header(Block *b) { return (Header *)(b->bytes - page); }

static void replaceImporter(Block *b, pid_t from, pid_t to) {
  for (int i = 0; !atomic_compare_exchange_strong(&header(b)->importers[i], &(pid_t){from}, to); i++) continue;
}

// A process gives up its memory before it closes its files.
static bool hasImporter(Block *b) {
  for (int i = 0; i < 64; i++) {
    char path[64], target[8];
    snprintf(path, sizeof path, "/proc/%d/exe", header(b)->importers[i]);
    if (header(b)->importers[i] && readlink(path, target, sizeof target) > 0) return true;
  }
  return false;
}

static Block *add(Block b) {
  b.next = blocks;
  b.context = currentContext();
  b.ordinal = b.context->ordinal;
  return blocks = memcpy(malloc(sizeof b), &b, sizeof b);
}

// Kernels come here for every access, so what is found moves to the front.
static Block *find(CUdeviceptr ptr) {
  for (Block **link = &blocks, *b; (b = *link); link = &b->next) {
    if (ptr - b->start >= b->size) continue;
    *link = b->next;
    b->next = blocks;
    return blocks = b;
  }
  return NULL;
}

static Block *findStart(CUdeviceptr ptr, unsigned kind, const char *call) {
  Block *b = find(ptr);
  if (b && !b->freed && b->start == ptr && b->kind == kind && b->context == currentContext()) return b;
  violation(0, "%s of %#llx, which is not the start of such memory in this context", call, ptr);
  return NULL;
}

// Maps a memfd and takes it over.
static Block *mapDevice(unsigned kind, int fd) {
  struct stat st;
  fstat(fd, &st);
  char *bytes = mmap(NULL, st.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  void *address = mmap(NULL, st.st_size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (bytes == MAP_FAILED || address == MAP_FAILED) abort();
  return add((Block){.kind = kind, .start = (CUdeviceptr)address, .size = st.st_size - page, .bytes = bytes + page, .fd = fd, .inode = st.st_ino});
}

static Block *newDevice(unsigned kind, size_t size) {
  int fd = memfd_create("device", MFD_CLOEXEC);
  if (fd < 0 || ftruncate(fd, page + size)) abort();
  Block *b = mapDevice(kind, fd);
  memset(b->bytes, garbage, size < page ? size : page);
  return b;
}

static void unmapDevice(Block *b) {
  munmap(header(b), page + b->size);
  close(b->fd);
  b->freed = true;
}

void *resolve(CUdeviceptr ptr, size_t size) {
  Block *b = find(ptr);
  if (!b) violation(0, "%#llx is not a device pointer", ptr);
  else if (b->freed) violation(0, "use after free of %#llx", ptr);
  else if (size > b->size - (ptr - b->start)) violation(0, "%zu bytes at %#llx overrun their allocation", size, ptr);
  else if (b->kind == Device && b->context != currentContext() && !(currentContext()->peers & 1u << b->ordinal))
    violation(0, "%#llx is on a GPU to which peer access is off", ptr);
  else return b->bytes + (ptr - b->start);
  return NULL;
}

void *resolveData(CUdeviceptr ptr, size_t size, bool write) {
  void *bytes = resolve(ptr, size);
  if (!bytes) return NULL;
  Block *b = find(ptr);
  if (b->kind == Pinned) *(write ? &control->toHost : &control->toDevice) += size;
  else if (write) control->onDevice += size;
  else if (b->ordinal != currentContext()->ordinal) control->fromPeers += size;
  return bytes;
}

bool isOtherProcessOnThisGPU(CUdeviceptr ptr) {
  Block *b = find(ptr);
  return b->kind == Imported && b->ordinal == currentContext()->ordinal;
}

bool isLostWrite(CUdeviceptr ptr) { return find(ptr)->kind == Imported && setting("DOUBLE_IPC", 1) == 3; }

CUresult cuMemAlloc(CUdeviceptr *ptr, size_t size) {
  IN_CONTEXT;
  if (!size) return violation(CUDA_ERROR_INVALID_VALUE, "cuMemAlloc of nothing");
  if (size > capacity) return CUDA_ERROR_OUT_OF_MEMORY;
  TRY(checkCaptureMode(__func__));
  *ptr = newDevice(Device, size)->start;
  control->allocationCalls++;
  control->allocations++;
  return CUDA_SUCCESS;
}

// The real one may wait for the streams, but need not.
CUresult cuMemFree(CUdeviceptr ptr) {
  IN_CONTEXT;
  Block *b = findStart(ptr, Device, __func__);
  if (!b) return CUDA_ERROR_INVALID_VALUE;
  if (hasImporter(b)) return violation(CUDA_ERROR_INVALID_VALUE, "cuMemFree of memory that another process has open");
  unmapDevice(b);
  control->allocations--;
  return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **ptr, size_t size, unsigned flags) {
  IN_CONTEXT;
  if (flags & ~(CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP)) return violation(CUDA_ERROR_INVALID_VALUE, "host flags %u", flags);
  *ptr = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (*ptr == MAP_FAILED) return CUDA_ERROR_OUT_OF_MEMORY;
  add((Block){.kind = Pinned, .start = (CUdeviceptr)*ptr, .size = size, .bytes = *ptr});
  memset(*ptr, garbage, size < page ? size : page);
  control->allocationCalls++;
  control->pinned++;
  return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void *ptr) {
  IN_CONTEXT;
  Block *b = findStart((CUdeviceptr)ptr, Pinned, __func__);
  if (!b) return CUDA_ERROR_INVALID_VALUE;
  mmap(ptr, b->size, PROT_NONE, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  b->freed = true;
  control->pinned--;
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute which, CUdeviceptr ptr) {
  IN_CONTEXT;
  Block *b = find(ptr);
  if (!b || b->freed) return CUDA_ERROR_INVALID_VALUE;
  switch (which) {
  case CU_POINTER_ATTRIBUTE_MEMORY_TYPE: *(unsigned *)value = b->kind == Pinned ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE; break;
  case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: *(int *)value = b->context->ordinal; break;
  case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: *(CUdeviceptr *)value = b->start; break;
  case CU_POINTER_ATTRIBUTE_RANGE_SIZE: *(size_t *)value = b->size; break;
  default: return violation(CUDA_ERROR_INVALID_VALUE, "pointer attribute %d", which);
  }
  return CUDA_SUCCESS;
}

CUresult cuIpcGetMemHandle(CUipcMemHandle *out, CUdeviceptr ptr) {
  IN_CONTEXT;
  Block *b = findStart(ptr, Device, __func__);
  if (!b) return CUDA_ERROR_INVALID_VALUE;
  // The real driver would share the whole 2 MiB block around it.
  if (b->size % (2 << 20)) return violation(CUDA_ERROR_INVALID_VALUE, "an export of %zu bytes, not a multiple of 2 MiB", b->size);
  Handle h = {getpid(), b->fd, setting("DOUBLE_HOST", 0), b->ordinal, b->inode};
  memset(out, 0, sizeof *out);
  memcpy(out, &h, sizeof h);
  return CUDA_SUCCESS;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *ptr, CUipcMemHandle in, unsigned flags) {
  IN_CONTEXT;
  Handle h;
  memcpy(&h, &in, sizeof h);
  if (flags != CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS) return violation(CUDA_ERROR_INVALID_VALUE, "IPC flags %u", flags);
  if (h.host != setting("DOUBLE_HOST", 0)) return violation(CUDA_ERROR_INVALID_HANDLE, "an import from another host");
  if (h.pid == getpid()) return CUDA_ERROR_INVALID_CONTEXT;
  if (setting("DOUBLE_IPC", 1) == 0) return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;

  Block *b = blocks;
  while (b && (b->kind != Imported || b->freed || b->inode != h.inode || b->context != currentContext())) b = b->next;
  if (!b) {
    char path[64];
    struct stat st;
    snprintf(path, sizeof path, "/proc/%d/fd/%d", h.pid, h.fd);
    if (stat(path, &st) || st.st_ino != h.inode) return CUDA_ERROR_INVALID_HANDLE;
    int fd = open(path, O_RDWR | O_CLOEXEC);
    if (fd < 0) return CUDA_ERROR_INVALID_HANDLE;
    if (setting("DOUBLE_IPC", 1) == 2) {
      close(fd);
      b = newDevice(Imported, st.st_size - page);
    } else {
      b = mapDevice(Imported, fd);
    }
    b->ordinal = h.ordinal;
    replaceImporter(b, 0, getpid());
    control->imports++;
  }
  b->opens++;
  *ptr = b->start;
  return CUDA_SUCCESS;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr ptr) {
  IN_CONTEXT;
  Block *b = findStart(ptr, Imported, __func__);
  if (!b) return CUDA_ERROR_INVALID_VALUE;
  if (--b->opens) return CUDA_SUCCESS;
  replaceImporter(b, getpid(), 0);
  unmapDevice(b);
  control->imports--;
  return CUDA_SUCCESS;
}
