//go:build linux && cgo

package gpu

import (
	"fmt"
	"sync"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/clusterenv/sdk/internal/sys/gpus"
)

var (
	// newLibrary is replaced by tests.
	newLibrary = func() nvml.Interface { return nvml.New() }
	// loading guards the globals that go-nvml writes when it opens the library.
	loading sync.Mutex
)

// A driver is NVML, initialised, with the GPUs that it shows.
type driver struct {
	nvml.Interface
	inventory
	handles map[int]nvml.Device // by index
}

func withDriver(f func(*driver) error) error {
	loading.Lock()
	defer loading.Unlock()
	d := &driver{Interface: newLibrary(), handles: map[int]nvml.Device{}}
	d.instances = map[int][]gpus.Instance{}
	switch ret := d.Init(); ret {
	case nvml.SUCCESS:
	case nvml.ERROR_LIBRARY_NOT_FOUND:
		return fmt.Errorf("%w: libnvidia-ml.so.1 was not found; install NVIDIA's driver, or start the container with its GPUs", ErrUnavailable)
	case nvml.ERROR_DRIVER_NOT_LOADED:
		return fmt.Errorf("%w: NVIDIA's kernel module is not loaded; run nvidia-modprobe, if this machine has a GPU", ErrUnavailable)
	case nvml.ERROR_LIB_RM_VERSION_MISMATCH:
		return fmt.Errorf("NVML and the kernel module are of different versions; reboot, or reload the module: %w", ret)
	default:
		return fmt.Errorf("start NVML: %w; see whether nvidia-smi works", ret)
	}
	defer d.Shutdown() //nolint:errcheck // the work is done
	if err := d.scan(); err != nil {
		return err
	}
	return f(d)
}

// has reports whether the driver has a function. To call one that it lacks
// would end the process.
func (d *driver) has(symbol string) bool { return d.Extensions().LookupSymbol(symbol) == nil }

func readInventory() (inv inventory, err error) {
	err = withDriver(func(d *driver) error {
		inv = d.inventory
		return nil
	})
	return inv, err
}

func (d *driver) scan() error {
	count, ret := d.DeviceGetCount()
	if ret != nvml.SUCCESS {
		return fmt.Errorf("count the GPUs: %w", ret)
	}
	if d.has("nvmlSystemGetDriverVersion") {
		d.version, _ = d.SystemGetDriverVersion()
	}
	for i := range count {
		handle, ret := d.DeviceGetHandleByIndex(i)
		if ret == nvml.ERROR_NO_PERMISSION {
			continue // a cgroup keeps it for another job, and CUDA does not count it
		}
		device := Device{Index: i}
		if ret == nvml.SUCCESS {
			ret = d.describe(handle, &device)
		}
		if ret != nvml.SUCCESS {
			device = Device{Index: i, Fault: ret.Error()}
		}
		d.devices, d.handles[i] = append(d.devices, device), handle
	}
	return nil
}

func (d *driver) describe(handle nvml.Device, device *Device) (ret nvml.Return) {
	if device.UUID, ret = handle.GetUUID(); ret != nvml.SUCCESS {
		return ret
	}
	if device.Name, ret = handle.GetName(); ret != nvml.SUCCESS {
		return ret
	}
	// Not every GPU has a PCI address or memory of its own.
	if pci, ret := handle.GetPciInfo(); ret == nvml.SUCCESS {
		device.PCIBusID = fmt.Sprintf("%08X:%02X:%02X.0", pci.Domain, pci.Bus, pci.Device)
	}
	if memory, ret := handle.GetMemoryInfo(); ret == nvml.SUCCESS {
		device.Memory = memory.Total
	}
	if d.has("nvmlDeviceGetMigMode") {
		d.instances[device.Index] = migInstances(handle)
	}
	for _, instance := range d.instances[device.Index] {
		device.MIG = append(device.MIG, instance.UUID)
	}
	return nvml.SUCCESS
}

func migInstances(handle nvml.Device) []gpus.Instance {
	if mode, _, ret := handle.GetMigMode(); ret != nvml.SUCCESS || mode != nvml.DEVICE_MIG_ENABLE {
		return nil
	}
	var instances []gpus.Instance
	slots, _ := handle.GetMaxMigDeviceCount()
	for i := range slots {
		instance, ret := handle.GetMigDeviceHandleByIndex(i)
		if ret != nvml.SUCCESS {
			continue
		}
		id, ret := instance.GetGpuInstanceId()
		if ret != nvml.SUCCESS {
			id = i
		}
		if uuid, ret := instance.GetUUID(); ret == nvml.SUCCESS {
			instances = append(instances, gpus.Instance{UUID: uuid, GPUInstance: id})
		}
	}
	return instances
}
