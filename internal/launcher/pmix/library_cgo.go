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
typedef struct { uint16_t type; char *string; char rest_of_union[16]; } value_t;
typedef struct { char key[512]; uint32_t flags; value_t value; } info_t;
enum { STRING = 3, ERR_NOT_FOUND = -46 };

typedef struct {
	int (*init)(proc_t *, info_t *, size_t);
	int (*get)(const proc_t *, const char *, const void *, size_t, value_t **);
	int (*finalize)(const void *, size_t);
	const char *(*error_string)(int);
} pmix_t;

static int pmix_open(pmix_t *p, const char *path, char *why, size_t size) {
	void *lib = dlopen(path, RTLD_LAZY | RTLD_GLOBAL);
	if (lib && (p->init = dlsym(lib, "PMIx_Init")) && (p->get = dlsym(lib, "PMIx_Get")) &&
	    (p->finalize = dlsym(lib, "PMIx_Finalize")) && (p->error_string = dlsym(lib, "PMIx_Error_string")))
		return 1;
	snprintf(why, size, "%s", dlerror());
	if (lib) dlclose(lib);
	return 0;
}

// pmix_hostname returns NULL, or what went wrong.
static const char *pmix_hostname(pmix_t *p, char *uri, uint32_t rank, char *host, size_t size) {
	proc_t proc;
	value_t *value = NULL;
	info_t server = {.key = "pmix.srvr.uri", .value = {.type = STRING, .string = uri}};
	int status = p->init(&proc, &server, 1);
	if (status != 0) return p->error_string(status);
	proc.rank = rank;
	status = p->get(&proc, "pmix.hname", NULL, 0, &value);
	if (status == 0 && value && value->type == STRING && value->string) {
		snprintf(host, size, "%s", value->string);
		free(value->string);
		free(value);
	} else if (status == 0) {
		status = ERR_NOT_FOUND;
	}
	p->finalize(NULL, 0);
	return status == 0 ? NULL : p->error_string(status);
}
*/
import "C"

import (
	"fmt"
	"unsafe"
)

// textSize holds a host name or the loader's complaint.
const textSize = 512

type library struct{ calls C.pmix_t }

func open(path string) (library, error) {
	name := C.CString(path)
	defer C.free(unsafe.Pointer(name))
	var (
		lib library
		why [textSize]C.char
	)
	if C.pmix_open(&lib.calls, name, &why[0], textSize) == 0 {
		return lib, fmt.Errorf("libpmix cannot be opened (%s)", C.GoString(&why[0]))
	}
	return lib, nil
}

func (lib library) hostname(uri string, rank int) (string, error) {
	server := C.CString(uri)
	defer C.free(unsafe.Pointer(server))
	var host [textSize]C.char
	if why := C.pmix_hostname(&lib.calls, server, C.uint32_t(rank), &host[0], textSize); why != nil {
		return "", fmt.Errorf("libpmix failed (%s)", C.GoString(why))
	}
	return C.GoString(&host[0]), nil
}
