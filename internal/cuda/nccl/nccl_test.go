package nccl_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/clusterenv/sdk/internal/cpu/reduce"
	"github.com/clusterenv/sdk/internal/cuda/nccl"
	"github.com/clusterenv/sdk/internal/testenv/cudatest"
	"github.com/clusterenv/sdk/internal/testenv/lab"
)

func TestDeclarationsMatchTheRealHeader(t *testing.T) {
	source := `
#include <nccl.h>
#include "api.h"

#define CHECK(result, name, params, args) result (*check_##name) params = name;
CALLS(CHECK)

#define SAME(ours, theirs) _Static_assert((ours) == (theirs), #theirs);
#define FIELD(name) SAME(offsetof(config217, name), offsetof(ncclConfig_t, name))
FIELD(size) FIELD(magic) FIELD(version) FIELD(blocking) FIELD(cgaClusterSize) FIELD(minCTAs) FIELD(maxCTAs) FIELD(netName)
SAME(7, ncclInProgress)
`
	for name, ours := range map[string]any{
		"ncclSum": nccl.Sum, "ncclProd": nccl.Prod, "ncclMin": nccl.Min, "ncclMax": nccl.Max, "ncclAvg": nccl.Avg,
		"sizeof(ncclUniqueId)": len(nccl.ID{}),
	} {
		source += fmt.Sprintf("SAME(%d, %s)\n", ours, name)
	}
	for typ := reduce.Int8; typ <= reduce.BFloat16; typ++ {
		name := typ.String()
		source += fmt.Sprintf("SAME(%d, nccl%s)\n", nccl.TypeOf(typ), strings.ToUpper(name[:1])+name[1:])
	}
	cudatest.CheckC(t, source)
}

// realNCCL loads the real library over NVIDIA's stub driver, and keeps it on loopback.
func realNCCL(t *testing.T, more ...string) func() []string {
	return func() []string {
		return append([]string{
			"LD_LIBRARY_PATH=" + cudatest.Stub(t) + ":" + filepath.Join(lab.Peer(t, "nccl"), "lib"),
			"NCCL_SOCKET_IFNAME=lo", "NCCL_RAS_ENABLE=0",
		}, more...)
	}
}

func open(t *testing.T) nccl.Library {
	t.Helper()
	lib, err := nccl.Open()
	if err != nil {
		t.Fatal(err)
	}
	return lib
}

func TestRealLibrary(t *testing.T) {
	cudatest.InChild(t, realNCCL(t), func() {
		lib := open(t)
		header, err := os.ReadFile(filepath.Join(lab.Peer(t, "nccl"), "include", "nccl.h"))
		if err != nil {
			t.Fatal(err)
		}
		var parts []string
		for _, m := range regexp.MustCompile(`#define NCCL_(?:MAJOR|MINOR|PATCH) (\d+)`).FindAllSubmatch(header, -1) {
			parts = append(parts, string(m[1]))
		}
		if got, want := lib.Version().String(), strings.Join(parts, "."); got != want {
			t.Errorf("version %s; the header has %s", got, want)
		}

		first, err1 := lib.NewID()
		second, err2 := lib.NewID()
		if err1 != nil || err2 != nil || first == second || first == (nccl.ID{}) {
			t.Fatalf("ids %x and %x, with errors %v and %v", first, second, err1, err2)
		}

		runtime.LockOSThread()
		comm, err := lib.Init(t.Context(), first, 0, 1)
		const unhandledCUDAError = 1
		if e, ok := errors.AsType[*nccl.Error](err); comm != nil || !ok || e.Code != unhandledCUDAError || e.Detail == "" {
			t.Errorf("Init with no GPU: got %v, %v; want a CUDA error with its cause", comm, err)
		}
	})
}

func TestRealLibraryExplainsItsError(t *testing.T) {
	cudatest.InChild(t, realNCCL(t, "NCCL_SOCKET_IFNAME==nosuchcard"), func() {
		if _, err := open(t).NewID(); err == nil || !strings.Contains(err.Error(), "no socket interface found") {
			t.Errorf("got %v; want NCCL's own warning", err)
		}
	})
}

func TestRealLibraryLogSurvivesAPipe(t *testing.T) {
	if cudatest.IsChild() {
		if _, err := open(t).NewID(); err == nil {
			t.Error("NCCL found an interface")
		}
		return
	}
	out, err := cudatest.Child(t, realNCCL(t, "NCCL_SOCKET_IFNAME==nosuchcard", "NCCL_DEBUG=WARN")()...)
	if err != nil || !strings.Contains(out, "NCCL WARN") {
		t.Errorf("got %v, and no warning in:\n%s", err, out)
	}
}

func TestOldLibraryIsRefused(t *testing.T) {
	cudatest.InChild(t, func() []string { return append(cudatest.Env(t), "DOUBLE_NCCL_VERSION=2708") }, func() {
		if _, err := nccl.Open(); err == nil || !strings.Contains(err.Error(), "2.7.8; install NCCL 2.18.5") {
			t.Errorf("got %v", err)
		}
	})
}
