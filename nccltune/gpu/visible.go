package gpu

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/clusterenv/sdk/internal/sys/gpus"
)

// An inventory is what the driver says of the node.
type inventory struct {
	devices   []Device
	instances map[int][]gpus.Instance // by the Index of a partitioned GPU
	version   string                  // of the driver, or ""
}

// visible returns what CUDA shows this process. It is an error if the process
// was given a GPU that has failed.
func (inv inventory) visible() (gpus.View, error) {
	node := gpus.Node{Driver: inv.version}
	working := slices.IndexFunc(inv.devices, func(d Device) bool { return d.Fault == "" })
	for i, d := range inv.devices {
		g := gpus.GPU{UUID: d.UUID, Model: d.Name, PCIBusID: d.PCIBusID, Instances: inv.instances[d.Index]}
		// A failed GPU keeps its place, and does not count as another model.
		if d.Fault != "" && i > 0 {
			g.PCIBusID = node.GPUs[i-1].PCIBusID
		}
		if d.Fault != "" && working >= 0 {
			g.Model = inv.devices[working].Name
		}
		node.GPUs = append(node.GPUs, g)
	}
	v := gpus.Visible(node, os.LookupEnv)
	// A UUID that matches nothing may be that of a GPU which cannot tell its own.
	unmatched := strings.Count(os.Getenv(gpus.VisibleVar), "GPU-") > len(v.Devices)
	for i, d := range inv.devices {
		given := slices.ContainsFunc(v.Devices, func(shown gpus.Device) bool { return shown.GPU == i })
		if d.Fault != "" && (given || unmatched) {
			return gpus.View{}, fmt.Errorf("GPU %d: %s; see nvidia-smi and the kernel's log, or leave it out of %s", d.Index, d.Fault, gpus.VisibleVar)
		}
	}
	return v, nil
}
