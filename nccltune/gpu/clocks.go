//go:build linux && cgo

package gpu

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/clusterenv/sdk/internal/sys/gpus"
)

// clocks are in MHz; 0 is unknown.
type clocks struct{ memory, graphics uint32 }

func topClocks(handle nvml.Device) clocks {
	top := func(clock nvml.ClockType) uint32 {
		if mhz, ret := handle.GetMaxClockInfo(clock); ret == nvml.SUCCESS {
			return mhz
		}
		return 0
	}
	return clocks{top(nvml.CLOCK_MEM), top(nvml.CLOCK_GRAPHICS)}
}

func boost(opts Options) ([]Change, error) {
	return changeEach(opts, func(c *changer, handle nvml.Device) {
		c.try("turn on persistence mode", "nvmlDeviceSetPersistenceMode",
			func() nvml.Return { return handle.SetPersistenceMode(nvml.FEATURE_ENABLED) })
		top := topClocks(handle)
		if top.memory == 0 || top.graphics == 0 {
			c.record("find the top clocks", false)
			return
		}
		memory := c.try(fmt.Sprintf("lock the memory clock at %d MHz", top.memory), "nvmlDeviceSetMemoryLockedClocks",
			func() nvml.Return { return handle.SetMemoryLockedClocks(top.memory, top.memory) })
		graphics := c.try(fmt.Sprintf("lock the graphics clock at %d MHz", top.graphics), "nvmlDeviceSetGpuLockedClocks",
			func() nvml.Return { return handle.SetGpuLockedClocks(top.graphics, top.graphics) })
		if !memory || !graphics { // older GPUs have only this, which CUDA 14 drops
			c.try(fmt.Sprintf("set application clocks to %d,%d MHz", top.memory, top.graphics), "nvmlDeviceSetApplicationsClocks",
				func() nvml.Return { return handle.SetApplicationsClocks(top.memory, top.graphics) })
		}
	})
}

func reset(opts Options) ([]Change, error) {
	return changeEach(opts, func(c *changer, handle nvml.Device) {
		c.try("unlock the memory clock", "nvmlDeviceResetMemoryLockedClocks", handle.ResetMemoryLockedClocks)
		c.try("unlock the graphics clock", "nvmlDeviceResetGpuLockedClocks", handle.ResetGpuLockedClocks)
		c.try("reset application clocks", "nvmlDeviceResetApplicationsClocks", handle.ResetApplicationsClocks)
		c.try("turn off persistence mode", "nvmlDeviceSetPersistenceMode",
			func() nvml.Return { return handle.SetPersistenceMode(nvml.FEATURE_DISABLED) })
	})
}

// changeEach calls change for each visible GPU: the others may be another job's.
func changeEach(opts Options, change func(*changer, nvml.Device)) ([]Change, error) {
	c := changer{Options: opts}
	err := withDriver(func(d *driver) error {
		devices, err := d.ownGPUs()
		if err != nil {
			return err
		}
		c.driver = d
		for _, c.device = range devices {
			change(&c, d.handles[c.device.Index])
		}
		return c.err
	})
	if err != nil {
		err = fmt.Errorf("gpu: %w", err)
	}
	return c.changes, err
}

// ownGPUs returns the visible GPUs, or an error unless it is certain that they
// are this process's, and whole.
func (inv inventory) ownGPUs() ([]Device, error) {
	v, err := inv.visible()
	if err != nil {
		return nil, err
	}
	if v.Guessed && len(v.Devices) < len(inv.devices) {
		return nil, gpus.ErrOrderUnknown
	}
	byUUID := strings.HasPrefix(os.Getenv(gpus.VisibleVar), "GPU-")
	var devices []Device
	for _, shown := range v.Devices {
		d := inv.devices[shown.GPU]
		if shown.IsInstance() {
			return nil, fmt.Errorf("GPU %d is partitioned by MIG, and a change would reach every instance of it; "+
				"leave it out of %s, or change the whole GPU with nvidia-smi", d.Index, gpus.VisibleVar)
		}
		if !byUUID && slices.ContainsFunc(inv.devices[:shown.GPU], func(d Device) bool { return d.Fault != "" }) {
			return nil, fmt.Errorf("a GPU before GPU %d has failed, so the numbers may have moved; list UUIDs in %s", d.Index, gpus.VisibleVar)
		}
		devices = append(devices, d)
	}
	return devices, v.CheckNotEmpty()
}

// A changer makes and records changes, and makes no more after an error.
type changer struct {
	Options
	driver  *driver
	device  Device
	changes []Change
	err     error
}

// try makes the change that text describes by a call of the function symbol, and
// reports whether the GPU supports it.
func (c *changer) try(text, symbol string, call func() nvml.Return) bool {
	ret := nvml.SUCCESS
	switch {
	case c.err != nil:
		return false
	case !c.driver.has(symbol):
		ret = nvml.ERROR_FUNCTION_NOT_FOUND
	case !c.DryRun:
		ret = call()
	}
	switch ret {
	case nvml.SUCCESS, nvml.ERROR_NOT_SUPPORTED, nvml.ERROR_FUNCTION_NOT_FOUND, nvml.ERROR_DEPRECATED:
	case nvml.ERROR_NO_PERMISSION:
		c.err = fmt.Errorf("GPU %d: %s: %w; run as root, on the host or in a privileged container", c.device.Index, text, ret)
	default:
		c.err = fmt.Errorf("GPU %d: %s: %w", c.device.Index, text, ret)
	}
	c.record(text, ret == nvml.SUCCESS)
	return ret == nvml.SUCCESS
}

func (c *changer) record(text string, supported bool) {
	if c.err == nil {
		c.changes = append(c.changes, Change{Index: c.device.Index, Text: text, Unsupported: !supported})
	}
}
