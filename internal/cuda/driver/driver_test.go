package driver_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/clusterenv/sdk/internal/cuda/driver"
	"github.com/clusterenv/sdk/internal/testenv/cudatest"
)

// In cuda.h a bare name is a macro for the current version of its call, so a
// missing suffix turns the symbol's spelling into another.
func TestDeclarationsMatchTheRealHeader(t *testing.T) {
	cudatest.CheckC(t, `
#include <cuda.h>
#include "api.h"

#define SPELLING(name) #name
#define CHECK(name, params, args) \
	CUresult (*check_##name) params = name; \
	_Static_assert(sizeof #name == sizeof SPELLING(name), #name " lacks its suffix");
GLOBAL_CALLS(CHECK) CONTEXT_CALLS(CHECK)

#define SAME(ours, theirs) _Static_assert((ours) == (theirs), #ours);
SAME(streamNonBlocking, CU_STREAM_NON_BLOCKING)
SAME(eventDisableTiming, CU_EVENT_DISABLE_TIMING)
SAME(hostAllocDeviceMap, CU_MEMHOSTALLOC_DEVICEMAP)
SAME(ipcLazyEnablePeerAccess, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS)
SAME(memoryTypeDevice, CU_MEMORYTYPE_DEVICE)
SAME(captureGlobal, CU_STREAM_CAPTURE_MODE_GLOBAL)
SAME(captureRelaxed, CU_STREAM_CAPTURE_MODE_RELAXED)
SAME(deviceMultiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)
SAME(devicePCIBus, CU_DEVICE_ATTRIBUTE_PCI_BUS_ID)
SAME(devicePCIDevice, CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID)
SAME(devicePCIDomain, CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID)
SAME(deviceMajor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)
SAME(deviceMinor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)
SAME(pointerMemoryType, CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
SAME(pointerOrdinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
SAME(pointerRangeStart, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR)
SAME(pointerRangeSize, CU_POINTER_ATTRIBUTE_RANGE_SIZE)
SAME(64, sizeof(CUipcMemHandle))
SAME(16, sizeof(CUuuid))
`)
}

func TestOpenSaysWhatToDo(t *testing.T) {
	for name, tc := range map[string]struct {
		env  func(*testing.T) []string
		want []string
	}{
		"no driver": {
			func(t *testing.T) []string { return []string{cudatest.Unloadable(t, "libcuda.so.1")} },
			[]string{"cannot load libcuda", "install the NVIDIA driver"},
		},
		// To get as far as cuInit, every symbol has to resolve in NVIDIA's library.
		"NVIDIA's stub": {
			func(t *testing.T) []string { return []string{"LD_LIBRARY_PATH=" + cudatest.Stub(t)} },
			[]string{"cuInit", "CUDA error 34", "LD_LIBRARY_PATH"},
		},
		"hidden devices": {
			func(t *testing.T) []string {
				return append(cudatest.Env(t), "DOUBLE_DEVICES=0", "CUDA_VISIBLE_DEVICES=")
			},
			[]string{"no CUDA-capable device", `CUDA_VISIBLE_DEVICES is ""`},
		},
	} {
		t.Run(name, func(t *testing.T) {
			cudatest.InChild(t, func() []string { return tc.env(t) }, func() {
				_, err := driver.Open()
				if !errors.Is(err, driver.ErrNoGPU) {
					t.Fatalf("got %v; want ErrNoGPU", err)
				}
				for _, want := range tc.want {
					if !strings.Contains(err.Error(), want) {
						t.Errorf("%q does not say %q", err, want)
					}
				}
			})
		})
	}
}
