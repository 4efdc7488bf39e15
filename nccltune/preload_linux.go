//go:build cgo

package nccltune

/*
#cgo LDFLAGS: -ldl
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

// dlerror belongs to the thread, so it is read in the same call.
static char *open_library(const char *file, int flags) {
	if (dlopen(file, RTLD_LAZY | RTLD_LOCAL | flags)) return NULL;
	const char *message = dlerror();
	return strdup(message ? message : "not loaded");
}
*/
import "C"

import (
	"errors"
	"fmt"
	"os"
	"path"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/clusterenv/sdk/internal/sys/soname"
)

// preload opens a library for the life of the process, so that the loader knows it by its base name.
func preload(file string) error {
	if err := dlopen(file, 0); err != nil {
		return err
	}
	if dlopen(path.Base(file), C.RTLD_NOLOAD) == nil {
		return nil
	}
	// The descriptor stays open: another library under its number would be taken for this one.
	fd, err := unix.MemfdCreate(path.Base(file), unix.MFD_CLOEXEC)
	if err == nil {
		_, err = unix.Write(fd, soname.Alias(file))
	}
	if err != nil {
		return fmt.Errorf("load %s by name: %w", file, os.NewSyscallError("memfd", err))
	}
	return dlopen(fmt.Sprint("/proc/self/fd/", fd), 0)
}

func dlopen(file string, flags C.int) error {
	name := C.CString(file)
	defer C.free(unsafe.Pointer(name))
	if message := C.open_library(name, flags); message != nil {
		defer C.free(unsafe.Pointer(message))
		return errors.New(C.GoString(message))
	}
	return nil
}
