//go:build cgo && linux

package pmix

/*
#cgo LDFLAGS: -ldl
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

// The PMIx standard fixes these layouts and numbers.
typedef struct { char nspace[256]; uint32_t rank; } proc_t;
typedef struct { uint16_t type; union { char *string; _Bool flag; char room[24]; } data; } value_t;
typedef struct { char key[512]; uint32_t flags; value_t value; } info_t;
enum { BOOL = 1, STRING = 3, SCOPE_GLOBAL = 3, ERR_TIMEOUT = -24, ERR_NOT_FOUND = -46 };

typedef struct {
	int (*init)(proc_t *, info_t *, size_t);
	int (*put)(uint8_t, const char *, value_t *);
	int (*commit)(void);
	int (*get)(const proc_t *, const char *, const info_t *, size_t, value_t **);
	int (*finalize)(const void *, size_t);
	const char *(*error_string)(int);
	proc_t self;
} pmix_t;

static int pmix_open(pmix_t *p, const char *path, char *why, size_t size) {
	void *lib = dlopen(path, RTLD_LAZY | RTLD_GLOBAL);
	if (lib && (p->init = dlsym(lib, "PMIx_Init")) && (p->get = dlsym(lib, "PMIx_Get")) &&
	    (p->put = dlsym(lib, "PMIx_Put")) && (p->commit = dlsym(lib, "PMIx_Commit")) &&
	    (p->finalize = dlsym(lib, "PMIx_Finalize")) && (p->error_string = dlsym(lib, "PMIx_Error_string")))
		return 1;
	snprintf(why, size, "%s", dlerror());
	if (lib) dlclose(lib);
	return 0;
}

static int pmix_init(pmix_t *p, char *uri) {
	info_t server = {.key = "pmix.srvr.uri", .value = {.type = STRING, .data.string = uri}};
	return p->init(&p->self, &server, 1);
}

static int pmix_put(pmix_t *p, const char *key, char *text) {
	value_t value = {.type = STRING, .data.string = text};
	int status = p->put(SCOPE_GLOBAL, key, &value);
	return status != 0 ? status : p->commit();
}

// pmix_get reads a string of a rank's. directive is the name of a flag, or empty.
static int pmix_get(pmix_t *p, uint32_t rank, const char *key, const char *directive, char *text, size_t size) {
	proc_t proc = p->self;
	info_t info = {.value = {.type = BOOL, .data.flag = 1}};
	value_t *value = NULL;
	proc.rank = rank;
	snprintf(info.key, sizeof info.key, "%s", directive);
	int status = p->get(&proc, key, *directive ? &info : NULL, *directive ? 1 : 0, &value);
	if (status != 0) return status;
	if (!value || value->type != STRING || !value->data.string) return ERR_NOT_FOUND;
	snprintf(text, size, "%s", value->data.string);
	free(value->data.string);
	free(value);
	return 0;
}

static void pmix_finalize(pmix_t *p) { p->finalize(NULL, 0); }
static const char *pmix_error(pmix_t *p, int status) { return p->error_string(status); }
*/
import "C"

import (
	"fmt"
	"unsafe"
)

// textSize holds a host name, a key or the loader's complaint.
const textSize = 512

type library struct{ calls C.pmix_t }

func open(path string) (*library, error) {
	var (
		lib library
		why [textSize]C.char
	)
	if C.pmix_open(&lib.calls, cString(path), &why[0], textSize) == 0 {
		return nil, fmt.Errorf("libpmix cannot be opened (%s)", C.GoString(&why[0]))
	}
	return &lib, nil
}

// cString is for an argument that the library does not keep.
func cString(text string) *C.char { return (*C.char)(unsafe.Pointer(&append([]byte(text), 0)[0])) }

func (lib *library) check(status C.int) error {
	switch status {
	case 0:
		return nil
	case C.ERR_NOT_FOUND, C.ERR_TIMEOUT:
		return errNotFound
	}
	return fmt.Errorf("libpmix failed (%s)", C.GoString(C.pmix_error(&lib.calls, status)))
}

func (lib *library) init(uri string) error { return lib.check(C.pmix_init(&lib.calls, cString(uri))) }
func (lib *library) finalize()             { C.pmix_finalize(&lib.calls) }

func (lib *library) put(key, value string) error {
	return lib.check(C.pmix_put(&lib.calls, cString(key), cString(value)))
}

func (lib *library) get(rank int, key, directive string) (string, error) {
	var text [textSize]C.char
	err := lib.check(C.pmix_get(&lib.calls, C.uint32_t(rank), cString(key), cString(directive), &text[0], textSize))
	return C.GoString(&text[0]), err
}
