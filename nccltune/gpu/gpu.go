// Package gpu lists a node's NVIDIA GPUs, picks the one for a rank, and on
// request raises their clocks.
//
// It opens the driver's NVML library at run time, which takes Linux and cgo.
// Elsewhere it builds, and every call returns [ErrUnavailable].
package gpu

import (
	"errors"
	"fmt"

	"github.com/clusterenv/sdk/detectors"
	"github.com/clusterenv/sdk/internal/sys/gpus"
)

// ErrUnavailable reports that there is no NVIDIA driver to ask, or that this
// build cannot ask one. The error that wraps it says which.
var ErrUnavailable = errors.New("NVML is unavailable")

// A Device is one GPU. Later releases may add fields.
type Device struct {
	// Index is the number that nvidia-smi shows, which need not be CUDA's.
	Index    int    `json:"index"`
	UUID     string `json:"uuid"`
	Name     string `json:"name"`
	PCIBusID string `json:"pci_bus_id"`
	// Memory is in bytes, or 0 if the GPU does not say.
	Memory uint64 `json:"memory"`
	// MIG holds the UUIDs of the GPU's instances, if it is partitioned.
	MIG []string `json:"mig,omitempty"`
	// Fault is the driver's error for a GPU that does not answer, such as one
	// that has fallen off the bus. Only Index is then known.
	Fault string `json:"fault,omitempty"`
}

// List returns the GPUs that this process may open, by index, whatever
// CUDA_VISIBLE_DEVICES says.
func List() ([]Device, error) {
	inv, err := readInventory()
	if err != nil {
		return nil, fmt.Errorf("gpu: %w", err)
	}
	return inv.devices, nil
}

// Visible returns the GPUs that CUDA_VISIBLE_DEVICES leaves, in the order in
// which CUDA numbers them. A partitioned GPU is there once for each instance that
// CUDA shows. It is an error if one of them, but not if another, has a Fault.
//
// On a node with several models, CUDA has an order of its own that cannot be
// asked of NVML. The count is then right, but the rest only if the variable
// lists UUIDs or CUDA_DEVICE_ORDER is PCI_BUS_ID.
func Visible() ([]Device, error) {
	devices, _, err := visible()
	return devices, err
}

func visible() ([]Device, gpus.View, error) {
	inv, err := readInventory()
	var v gpus.View
	if err == nil {
		v, err = inv.visible()
	}
	if err != nil {
		return nil, v, fmt.Errorf("gpu: %w", err)
	}
	var devices []Device
	for _, d := range v.Devices {
		devices = append(devices, inv.devices[d.GPU])
	}
	return devices, v, nil
}

// ForRank returns the GPU for this rank, and its ordinal: the number that CUDA
// and frameworks know it by in this process.
//
// Local ranks take the visible GPUs in turn. So a rank that a launcher gave one
// GPU gets ordinal 0, and ranks share GPUs when there are too few. Where
// [Visible] could not be sure which GPU it is, ForRank returns an error.
func ForRank(info detectors.ClusterInfo) (ordinal int, device Device, err error) {
	devices, v, err := visible()
	if err != nil {
		return 0, Device{}, err
	}
	if ordinal, err = v.Ordinal(info.LocalRank); err != nil {
		return 0, Device{}, fmt.Errorf("gpu: %w", err)
	}
	return ordinal, devices[ordinal], nil
}

// Options governs [Boost] and [Reset].
type Options struct {
	// DryRun returns the changes without making them.
	DryRun bool
}

// A Change is one thing done to a GPU.
type Change struct {
	// Index is that of the [Device].
	Index int `json:"index"`
	// Text is for people; its wording may change.
	Text string `json:"text"`
	// Unsupported is true if the GPU or its driver cannot make the change.
	Unsupported bool `json:"unsupported"`
}

// Boost turns on persistence mode and fixes the clocks at their highest, on the
// visible GPUs. It needs root, and lasts until [Reset] or a reboot. With an
// error, it returns the changes made before it.
//
// It refuses a MIG instance, whose clocks are those of other jobs' instances too.
func Boost(opts Options) ([]Change, error) { return boost(opts) }

// Reset returns the visible GPUs to the driver's defaults: free clocks and no
// persistence mode. It is otherwise like [Boost].
func Reset(opts Options) ([]Change, error) { return reset(opts) }
