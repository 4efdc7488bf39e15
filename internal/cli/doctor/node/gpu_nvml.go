//go:build linux && cgo

package node

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/clusterenv/sdk/internal/cli/doctor/problem"
)

const (
	resetRemedy  = "reset the GPU (nvidia-smi -r) or reboot; if it comes back, have the GPU replaced"
	rebootRemedy = "reboot the node; if it comes back, have the hardware repaired"

	// hardwareSlowdown holds the clock event reasons that cut the clocks by half
	// or more: the slowdown itself, heat and the power brake.
	hardwareSlowdown = 0x8 | 0x40 | 0x80
	// slowdownPause outlasts a change of power state, which can show as a slowdown.
	slowdownPause = 100 * time.Millisecond
)

var (
	// newLibrary is replaced by tests.
	newLibrary = func() nvml.Interface { return nvml.New() }
	// loading guards the globals that go-nvml writes when it opens the library.
	loading sync.Mutex
)

// gpuChecks lists what is asked of each GPU, with the function that the driver
// must have for it: to call one that is absent would end the process.
var gpuChecks = []struct {
	name, symbol string
	run          func(*gpu) nvml.Return
}{
	{"ECC", "nvmlDeviceGetTotalEccErrors", (*gpu).checkECC},
	{"row remaps", "nvmlDeviceGetRemappedRows", (*gpu).checkRemaps},
	{"retired pages", "nvmlDeviceGetRetiredPagesPendingStatus", (*gpu).checkRetiredPages},
	{"recovery action", "nvmlDeviceGetFieldValues", (*gpu).checkRecoveryAction},
	{"slowdown", "", (*gpu).checkSlowdown},
	{"PCIe width", "nvmlDeviceGetCurrPcieLinkWidth", (*gpu).checkPCIe},
	{"NVLink", "nvmlDeviceGetNvLinkState", (*gpu).countNVLinks},
	{"fabric", "nvmlDeviceGetGpuFabricInfo", (*gpu).checkFabric},
	{"processes", "", (*gpu).checkProcesses},
}

// A gpu is a device under examination.
type gpu struct {
	nvml.Device
	*Result
	has                func(symbol string) bool
	index              int
	model              string
	linksUp, linksDown float64
	linksRead          bool
}

func checkGPUs(_ string, r *Result) (string, error) {
	loading.Lock()
	defer loading.Unlock()
	lib := newLibrary()
	switch ret := lib.Init(); ret {
	case nvml.SUCCESS:
	case nvml.ERROR_LIBRARY_NOT_FOUND:
		return "", errors.New("no NVML")
	case nvml.ERROR_DRIVER_NOT_LOADED, nvml.ERROR_NO_PERMISSION:
		return "", fmt.Errorf("NVML: %w", ret)
	default:
		r.report(problem.Error, "see whether nvidia-smi works; after an update of the driver, reboot", "NVML does not start: %v", ret)
		return "", errors.New("NVML does not start")
	}
	defer lib.Shutdown() //nolint:errcheck // the work is done
	count, ret := lib.DeviceGetCount()
	if ret != nvml.SUCCESS {
		r.report(problem.Error, rebootRemedy, "NVML cannot count the GPUs: %v", ret)
		return "", errors.New("NVML cannot count them")
	}

	var gpus []*gpu
	skipped := map[string]bool{}
	for index := range count {
		g := &gpu{Result: r, index: index, has: func(symbol string) bool { return lib.Extensions().LookupSymbol(symbol) == nil }}
		switch g.Device, ret = lib.DeviceGetHandleByIndex(index); ret {
		case nvml.SUCCESS:
			g.examine(skipped)
			gpus = append(gpus, g)
		case nvml.ERROR_NO_PERMISSION:
			skipped["those of other jobs or ranks"] = true
		default:
			r.report(problem.Error, rebootRemedy, "GPU %d does not answer: %v", index, ret)
		}
	}
	if len(skipped) > 0 {
		r.skip("some of the GPUs' state", errors.New(strings.Join(slices.Sorted(maps.Keys(skipped)), ", ")))
	}
	r.compareNVLinks(gpus)
	// A scheduler may give a job more GPUs on one host than on another, so fewer is no error.
	r.Traits["the number of GPUs"] = Trait{Value: strconv.Itoa(count)}
	return fmt.Sprintf("%d read", len(gpus)), nil
}

// examine runs the checks, and adds those that the GPU cannot answer to skipped.
func (g *gpu) examine(skipped map[string]bool) {
	if g.has("nvmlDeviceGetName") {
		g.model, _ = g.GetName()
	}
	answered := map[string]bool{}
	for _, c := range gpuChecks {
		ret := nvml.ERROR_FUNCTION_NOT_FOUND
		if c.symbol == "" || g.has(c.symbol) {
			ret = c.run(g)
		}
		if ret == nvml.ERROR_GPU_IS_LOST || ret == nvml.ERROR_RESET_REQUIRED {
			g.report(problem.Error, rebootRemedy, "GPU %d does not answer: %v", g.index, ret)
			return
		}
		answered[c.name] = ret == nvml.SUCCESS
	}
	// A GPU either remaps rows or retires pages.
	if answered["row remaps"] || answered["retired pages"] {
		answered["row remaps"], answered["retired pages"] = true, true
	}
	for name, ok := range answered {
		if !ok {
			skipped[name] = true
		}
	}
}

func (g *gpu) checkECC() nvml.Return {
	n, ret := g.GetTotalEccErrors(nvml.MEMORY_ERROR_TYPE_UNCORRECTED, nvml.VOLATILE_ECC)
	if ret == nvml.SUCCESS && n > 0 {
		g.report(problem.Error, resetRemedy, "GPU %d has uncorrected ECC errors: %d since its last reset", g.index, n)
	}
	return ret
}

func (g *gpu) checkRemaps() nvml.Return {
	_, _, pending, failed, ret := g.GetRemappedRows()
	switch {
	case ret != nvml.SUCCESS:
	case failed:
		g.report(problem.Error, "have the GPU replaced", "GPU %d failed to remap a row of its memory", g.index)
	case pending:
		g.report(problem.Error, resetRemedy, "GPU %d has a row remap pending", g.index)
	}
	return ret
}

func (g *gpu) checkRetiredPages() nvml.Return {
	pending, ret := g.GetRetiredPagesPendingStatus()
	if ret == nvml.SUCCESS && pending == nvml.FEATURE_ENABLED {
		g.report(problem.Error, resetRemedy, "GPU %d has a page of memory waiting to be retired", g.index)
	}
	return ret
}

func (g *gpu) checkRecoveryAction() nvml.Return {
	fields := []nvml.FieldValue{{FieldId: nvml.FI_DEV_GET_GPU_RECOVERY_ACTION}}
	if ret := g.GetFieldValues(fields); ret != nvml.SUCCESS {
		return ret
	}
	ret := nvml.Return(fields[0].NvmlReturn)
	if action := binary.NativeEndian.Uint32(fields[0].Value[:]); ret == nvml.SUCCESS && action != 0 {
		g.report(problem.Error, resetRemedy, "the driver asks for GPU %d to be recovered (action %d)", g.index, action)
	}
	return ret
}

func (g *gpu) checkSlowdown() nvml.Return {
	read := g.GetCurrentClocksEventReasons
	if !g.has("nvmlDeviceGetCurrentClocksEventReasons") {
		if read = g.GetCurrentClocksThrottleReasons; !g.has("nvmlDeviceGetCurrentClocksThrottleReasons") {
			return nvml.ERROR_FUNCTION_NOT_FOUND
		}
	}
	reasons, ret := read()
	if ret == nvml.SUCCESS && reasons&hardwareSlowdown != 0 {
		time.Sleep(slowdownPause)
		if reasons, ret = read(); ret == nvml.SUCCESS && reasons&hardwareSlowdown != 0 {
			g.report(problem.Error, "check its cooling and its power supply (nvidia-smi -q -d PERFORMANCE)",
				"GPU %d is in hardware slowdown (reasons %#x)", g.index, reasons&hardwareSlowdown)
		}
	}
	return ret
}

// checkPCIe only warns, since an idle GPU may narrow its link to save power.
func (g *gpu) checkPCIe() nvml.Return {
	now, ret := g.GetCurrPcieLinkWidth()
	if ret != nvml.SUCCESS {
		return ret
	}
	most, ret := g.GetMaxPcieLinkWidth()
	if ret == nvml.SUCCESS && now < most {
		g.reportOdd(problem.Warning, "if it stays so under load, reseat the GPU", "the PCIe link of GPU %d is x%d, and could be x%d", g.index, now, most)
	}
	return ret
}

func (g *gpu) countNVLinks() nvml.Return {
	for link := range nvml.NVLINK_MAX_LINKS {
		switch state, ret := g.GetNvLinkState(link); {
		case ret == nvml.ERROR_NOT_SUPPORTED || ret == nvml.ERROR_INVALID_ARGUMENT: // it has no such link
		case ret != nvml.SUCCESS:
			return ret
		case state == nvml.FEATURE_ENABLED:
			g.linksUp++
		default:
			g.linksDown++
		}
	}
	g.linksRead = true
	return nvml.SUCCESS
}

// compareNVLinks passes a host on which no link is up: its cards have no bridges.
func (r *Result) compareNVLinks(gpus []*gpu) {
	const remedy = "see nvidia-smi nvlink -s and the fabric manager's log, then reset the GPUs"
	gpus = slices.DeleteFunc(slices.Clone(gpus), func(g *gpu) bool { return !g.linksRead })
	up := map[string][]float64{}
	for _, g := range gpus {
		up[g.model] = append(up[g.model], g.linksUp)
	}
	for _, g := range gpus {
		switch {
		case g.linksUp < usual(up[g.model]):
			r.reportOdd(problem.Error, remedy, "GPU %d has NVLinks down: %g are up, and %g on the other GPUs", g.index, g.linksUp, usual(up[g.model]))
		case g.linksDown > 0 && slices.Max(up[g.model]) > 0:
			r.reportOdd(problem.Warning, remedy, "GPU %d has %g of its %g NVLinks down", g.index, g.linksDown, g.linksUp+g.linksDown)
		}
	}
	if len(gpus) > 0 {
		r.amount("the number of active NVLinks for each GPU", usual(up[gpus[0].model]))
	}
}

func (g *gpu) checkFabric() nvml.Return {
	info, ret := g.GetGpuFabricInfo()
	if ret == nvml.ERROR_NOT_SUPPORTED || ret == nvml.SUCCESS && info.State == nvml.GPU_FABRIC_STATE_NOT_SUPPORTED {
		return nvml.SUCCESS // it has no NVSwitch
	}
	if ret == nvml.SUCCESS && (info.State != nvml.GPU_FABRIC_STATE_COMPLETED || nvml.Return(info.Status) != nvml.SUCCESS) {
		g.report(problem.Error, "check that nvidia-fabricmanager is running, and see its log", "GPU %d has not joined the NVLink fabric", g.index)
	}
	return ret
}

func (g *gpu) checkProcesses() nvml.Return {
	const symbol = "nvmlDeviceGetComputeRunningProcesses"
	if !slices.ContainsFunc([]string{symbol, symbol + "_v2", symbol + "_v3"}, g.has) {
		return nvml.ERROR_FUNCTION_NOT_FOUND
	}
	processes, ret := g.GetComputeRunningProcesses()
	var others []string
	for _, p := range processes {
		if int(p.Pid) != os.Getpid() {
			others = append(others, fmt.Sprint(p.Pid))
		}
	}
	if ret == nvml.SUCCESS && others != nil {
		g.report(problem.Warning, "unless the GPU is meant to be shared, see whose it is with nvidia-smi and have it ended",
			"GPU %d is in use by another process (pid %s)", g.index, strings.Join(others, ", "))
	}
	return ret
}
