//go:build linux && cgo

package nccl

/*
#cgo CFLAGS: -D_GNU_SOURCE
#cgo LDFLAGS: -ldl
#include <dlfcn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include "api.h"

#define POINTER(result, name, params, args) result (*name) params;
static struct { CALLS(POINTER) } api;

enum { loaded, absent, incomplete };

// The message is the library's path, or else why it did not load. It is copied here because
// dlerror's belongs to the thread.
static int load(const char *name, char *message, size_t size) {
	void *library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
	if (!library) {
		snprintf(message, size, "%s", dlerror());
		return absent;
	}
#define RESOLVE(result, name, params, args) \
	if (!(api.name = dlsym(library, #name))) { \
		snprintf(message, size, "%s", #name); \
		return incomplete; \
	}
	CALLS(RESOLVE)
	Dl_info info;
	snprintf(message, size, "%s", dladdr(api.ncclGetVersion, &info) ? info.dli_fname : name);
	return loaded;
}

#define WRAPPER(result, name, params, args) static result name params { return api.name args; }
CALLS(WRAPPER)

// NCCL is done with all of its arguments when it returns, even if it does not block.
static ncclResult_t initRank(ncclComm_t *comm, int size, ncclUniqueId *id, int rank) {
	ncclConfig_t config = CONFIG_217(1);
	return ncclCommInitRankConfig(comm, size, *id, rank, &config);
}

static int failed(ncclResult_t code) { return code != ncclSuccess && code != ncclInProgress; }

// It must match Message in nccl.go.
typedef struct {
	uint64_t ptr;
	int64_t size, peer;
	bool send;
} message;

// A group belongs to the thread, so it is one call from Go.
static ncclResult_t exchange(const message *messages, int count, ncclComm_t comm, cudaStream_t stream) {
	ncclResult_t code = ncclGroupStart();
	if (failed(code)) return code;
	for (const message *m = messages; m < messages + count && !failed(code); m++)
		code = (m->send ? ncclSend : ncclRecv)(m->ptr, m->size, ncclUint8, m->peer, comm, stream);
	ncclResult_t end = ncclGroupEnd();
	return failed(code) ? code : end;
}

static ncclResult_t state(ncclComm_t comm) {
	ncclResult_t state, code = ncclCommGetAsyncError(comm, &state);
	return code ? code : state;
}

// Puts another entry in the place of one in C's copy of the environment, and returns the one
// that was there. Unlike setenv, it is safe beside another thread's getenv.
static char *replaceEntry(const char *prefix, char *replacement) {
	for (char **entry = environ; entry && *entry; entry++)
		if (!strncmp(*entry, prefix, strlen(prefix))) return __atomic_exchange_n(entry, replacement, __ATOMIC_SEQ_CST);
	return NULL;
}

static char *hideCommID(void) { return replaceEntry("NCCL_COMM_ID=", "HIDDEN_NCCL_COMM_ID="); }
static void restoreCommID(char *entry) { replaceEntry("HIDDEN_NCCL_COMM_ID=", entry); }
*/
import "C"

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"
	"sync"
	"unsafe"

	"github.com/clusterenv/sdk/internal/cuda/driver"
)

type libnccl struct {
	version Version
	path    string
}

// open leaves the first choice to the dynamic loader, which prefers a copy that the process
// has loaded already, and then heeds LD_LIBRARY_PATH.
func open() (Library, error) {
	lib, err := load(soname)
	if err == nil {
		return lib, nil
	}
	problems := []string{err.Error()}
	for _, path := range installed(os.Getenv) {
		if err = checkTrusted(path); err == nil {
			lib, err = load(path)
		}
		if err == nil {
			return lib, nil
		}
		problems = append(problems, err.Error())
	}
	return nil, fmt.Errorf("%s; install NCCL %v or later, and activate its Python or conda environment or put its directory in LD_LIBRARY_PATH",
		strings.Join(problems, "; "), oldest)
}

func load(name string) (Library, error) {
	var message [4096]C.char
	cName := C.CString(name)
	defer C.free(unsafe.Pointer(cName))
	result := C.load(cName, &message[0], C.size_t(len(message)))
	text := C.GoString(&message[0])
	switch result {
	case C.absent:
		return nil, fmt.Errorf("cannot load libnccl (%s)", text)
	case C.incomplete:
		return nil, fmt.Errorf("%s has no %s", name, text)
	}
	var version C.int
	if err := check("ncclGetVersion", C.ncclGetVersion(&version)); err != nil {
		return nil, err
	}
	if Version(version) < oldest {
		return nil, fmt.Errorf("%s is version %v", text, Version(version))
	}
	return libnccl{Version(version), text}, nil
}

var commID struct {
	sync.Mutex
	hiders int
	entry  *C.char
}

// hideCommID keeps NCCL_COMM_ID from C code until the result is called. Go's copy of the
// environment, which is the one that child processes get, stays as it is.
func hideCommID() (wasSet bool, restore func()) {
	commID.Lock()
	defer commID.Unlock()
	commID.hiders++
	entry := C.hideCommID()
	if entry != nil {
		commID.entry = entry
	}
	return entry != nil, func() {
		commID.Lock()
		defer commID.Unlock()
		if commID.hiders--; commID.hiders == 0 && commID.entry != nil {
			C.restoreCommID(commID.entry)
			commID.entry = nil
		}
	}
}

func check(call string, code C.ncclResult_t) error {
	if code == C.ncclSuccess || code == C.ncclInProgress {
		return nil
	}
	flushLog()
	return &Error{
		Call:   call,
		Code:   int(code),
		Text:   C.GoString(C.ncclGetErrorString(code)),
		Detail: strings.TrimSpace(C.GoString(C.ncclGetLastError(0))),
	}
}

// flushLog saves the lines of NCCL_DEBUG: Go exits without flushing C's streams.
func flushLog() { C.fflush(C.stdout) }

func (l libnccl) Version() Version { return l.version }

func (l libnccl) Path() string { return l.path }

func (l libnccl) NewID() (id ID, err error) {
	_, restore := hideCommID()
	defer restore()
	err = check("ncclGetUniqueId", C.ncclGetUniqueId((*C.ncclUniqueId)(unsafe.Pointer(&id))))
	// NCCL's first call copies its configuration files into the environment.
	appeared, restoreAgain := hideCommID()
	defer restoreAgain()
	if appeared {
		return l.NewID()
	}
	return id, err
}

func (libnccl) Init(life context.Context, id ID, rank, size int) (Comm, error) {
	_, restore := hideCommID()
	defer restore()
	var raw C.ncclComm_t
	code := C.initRank(&raw, C.int(size), (*C.ncclUniqueId)(unsafe.Pointer(&id)), C.int(rank))
	c := comm{raw, life}
	if err := c.settle("ncclCommInitRankConfig", code); err != nil {
		if raw != 0 {
			err = errors.Join(err, c.Abort())
		}
		return nil, err
	}
	return c, nil
}

type comm struct {
	raw  C.ncclComm_t
	life context.Context
}

// settle waits for a call that NCCL goes on with in the background.
func (c comm) settle(call string, code C.ncclResult_t) error {
	for ; code == C.ncclInProgress; code = C.state(c.raw) {
		if c.life.Err() != nil {
			return context.Cause(c.life)
		}
		runtime.Gosched()
	}
	return check(call, code)
}

func (c comm) AllReduce(s driver.Stream, dst, src driver.Ptr, count int, t Type, op Op) error {
	return c.settle("ncclAllReduce", C.ncclAllReduce(C.constAddress(src), C.address(dst), C.size_t(count),
		C.ncclDataType_t(t), C.ncclRedOp_t(op), c.raw, C.cudaStream_t(s)))
}

func (c comm) Reduce(s driver.Stream, dst, src driver.Ptr, count int, t Type, op Op, root int) error {
	return c.settle("ncclReduce", C.ncclReduce(C.constAddress(src), C.address(dst), C.size_t(count),
		C.ncclDataType_t(t), C.ncclRedOp_t(op), C.int(root), c.raw, C.cudaStream_t(s)))
}

func (c comm) ReduceScatter(s driver.Stream, dst, src driver.Ptr, count int, t Type, op Op) error {
	return c.settle("ncclReduceScatter", C.ncclReduceScatter(C.constAddress(src), C.address(dst), C.size_t(count),
		C.ncclDataType_t(t), C.ncclRedOp_t(op), c.raw, C.cudaStream_t(s)))
}

func (c comm) AllGather(s driver.Stream, dst, src driver.Ptr, count int, t Type) error {
	return c.settle("ncclAllGather", C.ncclAllGather(C.constAddress(src), C.address(dst), C.size_t(count),
		C.ncclDataType_t(t), c.raw, C.cudaStream_t(s)))
}

func (c comm) Broadcast(s driver.Stream, buf driver.Ptr, count int, t Type, root int) error {
	return c.settle("ncclBroadcast", C.ncclBroadcast(C.constAddress(buf), C.address(buf), C.size_t(count),
		C.ncclDataType_t(t), C.int(root), c.raw, C.cudaStream_t(s)))
}

func (c comm) Exchange(s driver.Stream, messages []Message) error {
	if len(messages) == 0 {
		return nil
	}
	return c.settle("ncclSend and ncclRecv", C.exchange((*C.message)(unsafe.Pointer(&messages[0])), C.int(len(messages)), c.raw, C.cudaStream_t(s)))
}

func (c comm) Err() error { return check("in the background", C.state(c.raw)) }

func (c comm) Destroy() error {
	defer flushLog()
	return check("ncclCommDestroy", C.ncclCommDestroy(c.raw))
}

func (c comm) Abort() error {
	defer flushLog()
	return check("ncclCommAbort", C.ncclCommAbort(c.raw))
}
