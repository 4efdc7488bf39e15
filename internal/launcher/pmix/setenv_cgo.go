//go:build cgo && linux

package pmix

// #include <stdlib.h>
import "C"

import "unsafe"

// setLibraryVariable changes a variable that is set, for C code only: Go, and so
// any child that it starts, goes by a copy. The C library only swaps a pointer
// for this, which other threads may read meanwhile.
func setLibraryVariable(name, value string) {
	cName, cValue := C.CString(name), C.CString(value)
	defer C.free(unsafe.Pointer(cName))
	defer C.free(unsafe.Pointer(cValue))
	C.setenv(cName, cValue, 1)
}
