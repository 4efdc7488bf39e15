//go:build cgo && linux

package mpi

/*
#cgo LDFLAGS: -ldl
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

// A handle is a pointer in Open MPI and the standard ABI, and a 32-bit constant
// in MPICH. A word carries any.
typedef uintptr_t handle;

enum { ANY, OPEN_MPI, MPICH, STANDARD }; // as Family

typedef struct {
	int family;
	handle world, byte;
	int (*Initialized)(int *);
	int (*Finalized)(int *);
	int (*Init)(int *, char ***);
	int (*Finalize)(void);
	int (*Get_library_version)(char *, int *);
	int (*Comm_rank)(handle, int *);
	int (*Comm_size)(handle, int *);
	int (*Allgather)(const void *, int, handle, void *, int, handle, handle);
	int (*Alltoall)(const void *, int, handle, void *, int, handle, handle);
	int (*Barrier)(handle);
	int (*Bcast)(void *, int, handle, int, handle);
} mpi_t;

// A program that links Open MPI holds its own copy of the objects that it
// names, and the library uses that copy.
static handle ompi_object(void *lib, const char *name) {
	void *object = dlsym(RTLD_DEFAULT, name);
	return (handle)(object ? object : dlsym(lib, name));
}

// Only a library of the standard ABI reports a version of it.
static int has_standard_abi(void *lib) {
	int major = -1, minor = -1, (*version)(int *, int *) = dlsym(lib, "MPI_Abi_get_version");
	return version && version(&major, &minor) == 0 && major > 0;
}

static int mpi_bind(mpi_t *m, void *lib) {
	if (has_standard_abi(lib))
		*m = (mpi_t){STANDARD, .world = 0x101, .byte = 0x247};
	else if (dlsym(lib, "ompi_mpi_comm_world"))
		*m = (mpi_t){OPEN_MPI, .world = ompi_object(lib, "ompi_mpi_comm_world"), .byte = ompi_object(lib, "ompi_mpi_byte")};
	else
		*m = (mpi_t){MPICH, .world = 0x44000000, .byte = 0x4c00010d};
#define BIND(name) (m->name = dlsym(lib, "MPI_" #name))
	return BIND(Initialized) && BIND(Finalized) && BIND(Init) && BIND(Finalize) && BIND(Get_library_version) &&
	       BIND(Comm_rank) && BIND(Comm_size) && BIND(Allgather) &&
	       BIND(Alltoall) && BIND(Barrier) && BIND(Bcast);
}

static int mpi_open(mpi_t *m, const char *path, int only_if_loaded, int family, char *why, size_t size) {
	void *lib = dlopen(path, RTLD_LAZY | (only_if_loaded ? RTLD_NOLOAD : 0));
	if (lib && mpi_bind(m, lib) && (family == ANY || family == m->family))
		return dlopen(path, RTLD_LAZY | RTLD_GLOBAL) != NULL; // Open MPI's plugins need its symbols
	if (lib) {
		snprintf(why, size, "%s: not a library of that family", path);
		dlclose(lib);
	} else if (!only_if_loaded) {
		snprintf(why, size, "%s", dlerror());
	}
	return 0;
}

static void mpi_state(mpi_t *m, int *initialised, int *finalised) {
	m->Initialized(initialised);
	m->Finalized(finalised);
}
static int mpi_init(mpi_t *m) { return m->Init(NULL, NULL); }
static int mpi_finalize(mpi_t *m) { return m->Finalize(); }
static int mpi_barrier(mpi_t *m) { return m->Barrier(m->world); }
static int mpi_version(mpi_t *m, char *text) {
	int length;
	return m->Get_library_version(text, &length);
}
static int mpi_place(mpi_t *m, handle comm, int *rank, int *size) {
	int status = m->Comm_rank(comm, rank);
	return status ? status : m->Comm_size(comm, size);
}
static int mpi_allgather(mpi_t *m, void *own, int count, void *all) {
	return m->Allgather(own, count, m->byte, all, count, m->byte, m->world);
}
static int mpi_alltoall(mpi_t *m, void *out, int count, void *in) {
	return m->Alltoall(out, count, m->byte, in, count, m->byte, m->world);
}
static int mpi_bcast(mpi_t *m, void *buf, int count) { return m->Bcast(buf, count, m->byte, 0, m->world); }
*/
import "C"

import (
	"errors"
	"fmt"
	"strings"
	"time"
	"unsafe"
)

// textSize is the largest MPI_MAX_LIBRARY_VERSION_STRING of the three ABIs.
const textSize = 8192

// finalisePause lets every rank leave its last call before any finalises. MPICH
// on UCX's TCP transport hangs in MPI_Finalize if a rank answers a peer's
// disconnect before it has sent its own.
const finalisePause = 150 * time.Millisecond

type library struct{ calls C.mpi_t }

// loaded returns the library that the program has loaded, or nil.
func loaded(sonames []string) *library {
	for _, name := range sonames {
		if lib, err := bind(name, Any, 1); err == nil {
			return lib
		}
	}
	return nil
}

func open(path string, family Family) (*library, error) { return bind(path, family, 0) }

func bind(path string, family Family, onlyIfLoaded C.int) (*library, error) {
	name := C.CString(path)
	defer C.free(unsafe.Pointer(name))
	var (
		lib library
		why [textSize]C.char
	)
	if C.mpi_open(&lib.calls, name, onlyIfLoaded, C.int(family), &why[0], textSize) == 0 {
		return nil, errors.New(C.GoString(&why[0]))
	}
	return &lib, nil
}

func check(call string, status C.int) error {
	if status != 0 {
		return fmt.Errorf("%s failed with code %d", call, status)
	}
	return nil
}

func (lib *library) state() (initialised, finalised bool) {
	var i, f C.int
	C.mpi_state(&lib.calls, &i, &f)
	return i != 0, f != 0
}

func (lib *library) initialise() error { return check("MPI_Init", C.mpi_init(&lib.calls)) }

func (lib *library) barrier() error { return check("MPI_Barrier", C.mpi_barrier(&lib.calls)) }

func (lib *library) finalise() error {
	if lib.calls.family != C.OPEN_MPI {
		if err := errors.Join(lib.connectAll(), lib.barrier()); err != nil {
			return err
		}
		time.Sleep(finalisePause)
	}
	return check("MPI_Finalize", C.mpi_finalize(&lib.calls))
}

// connectAll makes every pair of ranks talk, if the library runs on UCX. Its
// MPI_Finalize disconnects from every rank, and a connection that must first be
// made can come too late, when the peer has stopped answering.
func (lib *library) connectAll() error {
	const block = 512 // MPICH passes shorter ones on through other ranks
	_, size, err := lib.place()
	if err != nil || !strings.Contains(lib.description(), "ch4:ucx") {
		return err
	}
	out, in := make([]byte, block*size), make([]byte, block*size)
	return check("MPI_Alltoall", C.mpi_alltoall(&lib.calls, unsafe.Pointer(&out[0]), block, unsafe.Pointer(&in[0])))
}

func (lib *library) description() string {
	var text [textSize]C.char
	C.mpi_version(&lib.calls, &text[0])
	return C.GoString(&text[0])
}

func (lib *library) version() string {
	line, _, _ := strings.Cut(lib.description(), "\n")
	line, _, _ = strings.Cut(line, ",")
	return strings.Join(strings.Fields(line), " ")
}

func (lib *library) place() (rank, size int, err error) {
	var r, s C.int
	err = check("MPI_Comm_rank", C.mpi_place(&lib.calls, lib.calls.world, &r, &s))
	return int(r), int(s), err
}

func (lib *library) allGather(own, all []byte) error {
	return check("MPI_Allgather", C.mpi_allgather(&lib.calls, unsafe.Pointer(&own[0]), C.int(len(own)), unsafe.Pointer(&all[0])))
}

func (lib *library) broadcast(buf []byte) error {
	return check("MPI_Bcast", C.mpi_bcast(&lib.calls, unsafe.Pointer(&buf[0]), C.int(len(buf))))
}
