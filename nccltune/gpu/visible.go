package gpu

import "github.com/clusterenv/sdk/internal/sys/gpus"

const visibleVar = gpus.VisibleVar

var errOrderUnknown = gpus.ErrOrderUnknown

// A view is what CUDA shows a process of the node's GPUs.
type view struct {
	gpus.View
	devices []Device // by ordinal; a partitioned GPU is there for each of its visible instances
	total   int      // on the node
	guessed bool
}

func visible(all []Device, lookupEnv func(string) (string, bool)) view {
	node := gpus.Node{Driver: gpus.Driver()}
	for _, d := range all {
		g := gpus.GPU{UUID: d.UUID, Model: d.Name, PCIBusID: d.PCIBusID}
		for i, uuid := range d.MIG {
			g.Instances = append(g.Instances, gpus.Instance{UUID: uuid, GPUInstance: i})
		}
		node.GPUs = append(node.GPUs, g)
	}
	v := view{View: gpus.Visible(node, lookupEnv), total: len(all)}
	for _, d := range v.Devices {
		v.devices = append(v.devices, all[d.GPU])
	}
	v.guessed = v.Guessed
	return v
}

func (v view) checkNotEmpty() error { return v.CheckNotEmpty() }

func (v view) ordinal(localRank int) (int, error) { return v.Ordinal(localRank) }
