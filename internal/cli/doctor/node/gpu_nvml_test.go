//go:build linux && cgo

package node

import (
	"errors"
	"fmt"
	"os"
	"testing"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"github.com/NVIDIA/go-nvml/pkg/nvml/mock/dgxa100"
)

type device = dgxa100.Device

func nvlinks(up, down int) func(int) (nvml.EnableState, nvml.Return) {
	return func(link int) (nvml.EnableState, nvml.Return) {
		switch {
		case link < up:
			return nvml.FEATURE_ENABLED, nvml.SUCCESS
		case link < up+down:
			return nvml.FEATURE_DISABLED, nvml.SUCCESS
		}
		return 0, nvml.ERROR_INVALID_ARGUMENT
	}
}

// healthyServer installs go-nvml's mock DGX. Any call that is not set here, as
// one that changes a GPU, panics.
func healthyServer(t *testing.T) *dgxa100.Server {
	server := dgxa100.New()
	for _, handle := range server.Devices {
		d := handle.(*device)
		d.GetTotalEccErrorsFunc = func(nvml.MemoryErrorType, nvml.EccCounterType) (uint64, nvml.Return) { return 0, nvml.SUCCESS }
		d.GetRemappedRowsFunc = func() (int, int, bool, bool, nvml.Return) { return 3, 1, false, false, nvml.SUCCESS }
		d.GetRetiredPagesPendingStatusFunc = func() (nvml.EnableState, nvml.Return) { return 0, nvml.ERROR_NOT_SUPPORTED }
		d.GetFieldValuesFunc = func([]nvml.FieldValue) nvml.Return { return nvml.SUCCESS }
		d.GetCurrentClocksEventReasonsFunc = func() (uint64, nvml.Return) { return 0x1 | 0x4, nvml.SUCCESS }
		d.GetCurrPcieLinkWidthFunc = func() (int, nvml.Return) { return 16, nvml.SUCCESS }
		d.GetMaxPcieLinkWidthFunc = d.GetCurrPcieLinkWidthFunc
		d.GetNvLinkStateFunc = nvlinks(12, 0)
		d.GetGpuFabricInfoFunc = func() (nvml.GpuFabricInfo, nvml.Return) { return nvml.GpuFabricInfo{}, nvml.ERROR_NOT_SUPPORTED }
		d.GetComputeRunningProcessesFunc = func() ([]nvml.ProcessInfo, nvml.Return) {
			return []nvml.ProcessInfo{{Pid: uint32(os.Getpid())}}, nvml.SUCCESS
		}
	}
	original := newLibrary
	newLibrary = func() nvml.Interface { return server }
	t.Cleanup(func() { newLibrary = original })
	return server
}

func TestGPUFaults(t *testing.T) {
	for want, plant := range map[string]func(*device){
		"": func(*device) {},
		"error: GPU 5 has uncorrected ECC errors: 2": func(d *device) {
			d.GetTotalEccErrorsFunc = func(kind nvml.MemoryErrorType, counter nvml.EccCounterType) (uint64, nvml.Return) {
				if kind == nvml.MEMORY_ERROR_TYPE_UNCORRECTED && counter == nvml.VOLATILE_ECC {
					return 2, nvml.SUCCESS
				}
				return 99, nvml.SUCCESS
			}
		},
		"error: GPU 5 has a row remap pending": func(d *device) {
			d.GetRemappedRowsFunc = func() (int, int, bool, bool, nvml.Return) { return 0, 1, true, false, nvml.SUCCESS }
		},
		"error: GPU 5 failed to remap": func(d *device) {
			d.GetRemappedRowsFunc = func() (int, int, bool, bool, nvml.Return) { return 0, 9, false, true, nvml.SUCCESS }
		},
		"error: GPU 5 has a page": func(d *device) {
			d.GetRetiredPagesPendingStatusFunc = func() (nvml.EnableState, nvml.Return) { return nvml.FEATURE_ENABLED, nvml.SUCCESS }
		},
		"error: the driver asks for GPU 5": func(d *device) {
			d.GetFieldValuesFunc = func(fields []nvml.FieldValue) nvml.Return { fields[0].Value[0] = 1; return nvml.SUCCESS }
		},
		"error: GPU 5 is in hardware slowdown": func(d *device) {
			d.GetCurrentClocksEventReasonsFunc = func() (uint64, nvml.Return) { return 0x48, nvml.SUCCESS }
		},
		"warning: the PCIe link of GPU 5 is x4": func(d *device) {
			d.GetCurrPcieLinkWidthFunc = func() (int, nvml.Return) { return 4, nvml.SUCCESS }
		},
		"error: GPU 5 has NVLinks down: 10 are up, and 12": func(d *device) { d.GetNvLinkStateFunc = nvlinks(10, 2) },
		"error: GPU 5 has not joined": func(d *device) {
			d.GetGpuFabricInfoFunc = func() (nvml.GpuFabricInfo, nvml.Return) {
				return nvml.GpuFabricInfo{State: nvml.GPU_FABRIC_STATE_IN_PROGRESS}, nvml.SUCCESS
			}
		},
		"warning: GPU 5 is in use by another process (pid 0)": func(d *device) {
			d.GetComputeRunningProcessesFunc = func() ([]nvml.ProcessInfo, nvml.Return) { return make([]nvml.ProcessInfo, 1), nvml.SUCCESS }
		},
		"error: GPU 5 does not answer": func(d *device) {
			d.GetFieldValuesFunc = func([]nvml.FieldValue) nvml.Return { return nvml.ERROR_GPU_IS_LOST }
		},
	} {
		plant(healthyServer(t).Devices[5].(*device))
		r := CheckGPUs(t.Context())
		if wantProblem(t, r, want); fmt.Sprint(r.Parts) != "[{GPUs true 8 read}]" {
			t.Errorf("with %q the parts are %v", want, r.Parts)
		}
	}
}

func TestCardsWithNoBridgesPass(t *testing.T) {
	for _, d := range healthyServer(t).Devices {
		d.(*device).GetNvLinkStateFunc = nvlinks(0, 12)
	}
	wantProblem(t, CheckGPUs(t.Context()), "")
}

func TestWhatTheDriverLacksIsNotChecked(t *testing.T) {
	server := healthyServer(t)
	server.LookupSymbolFunc = func(symbol string) error {
		if symbol == "nvmlDeviceGetGpuFabricInfo" {
			return errors.New("undefined symbol")
		}
		return nil
	}
	d := server.Devices[0].(*device)
	d.GetGpuFabricInfoFunc = nil
	d.GetTotalEccErrorsFunc = func(nvml.MemoryErrorType, nvml.EccCounterType) (uint64, nvml.Return) {
		return 7, nvml.ERROR_NOT_SUPPORTED
	}
	r := CheckGPUs(t.Context())
	if wantProblem(t, r, ""); len(r.Parts) != 2 || r.Parts[1].Checked || r.Parts[1].Text != "ECC, fabric" {
		t.Errorf("the parts are %v", r.Parts)
	}

	for ret, want := range map[nvml.Return]string{nvml.ERROR_LIBRARY_NOT_FOUND: "", nvml.ERROR_LIB_RM_VERSION_MISMATCH: "error: NVML does not start"} {
		server.InitFunc = func() nvml.Return { return ret }
		r := CheckGPUs(t.Context())
		if wantProblem(t, r, want); r.Parts[0].Checked {
			t.Errorf("with %v the parts are %v", ret, r.Parts)
		}
	}
}
