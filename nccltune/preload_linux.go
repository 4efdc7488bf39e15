//go:build cgo

package nccltune

/*
#cgo LDFLAGS: -ldl
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

// dlerror belongs to the thread, so it is read in the same call.
static char *open_library(const char *file) {
	return dlopen(file, RTLD_LAZY | RTLD_LOCAL) ? NULL : strdup(dlerror());
}
*/
import "C"

import (
	"errors"
	"unsafe"
)

// preload opens a library for the life of the process.
func preload(file string) error {
	name := C.CString(file)
	defer C.free(unsafe.Pointer(name))
	if message := C.open_library(name); message != nil {
		defer C.free(unsafe.Pointer(message))
		return errors.New(C.GoString(message))
	}
	return nil
}
