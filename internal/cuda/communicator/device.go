package communicator

import (
	"fmt"
	"sync"

	"github.com/clusterenv/sdk/internal/cuda/driver"
	"github.com/clusterenv/sdk/internal/cuda/ptx"
	"github.com/clusterenv/sdk/internal/sys/gpus"
)

// A Device is a GPU with its primary context. It lasts as long as the process.
type Device struct {
	driver.Device
	GPU          driver.Context
	common, ring func() (ptx.Module, error) // compiled when first needed

	mu   sync.Mutex // guards slab, and its blocks' counts of buffers
	slab *block     // where small buffers go
}

var picked struct {
	sync.Mutex
	byOrdinal map[int]*Device
}

// Pick returns the GPU of a local rank.
func Pick(localRank int) (*Device, error) {
	lib, err := driver.Open()
	if err != nil {
		return nil, err
	}
	ordinal, err := gpus.Ordinal(localRank, len(lib.Devices()))
	if err != nil {
		return nil, err
	}
	return open(lib, lib.Devices()[ordinal])
}

func open(lib driver.Driver, info driver.Device) (*Device, error) {
	picked.Lock()
	defer picked.Unlock()
	if d := picked.byOrdinal[info.Ordinal]; d != nil {
		return d, nil
	}
	gpu, err := lib.Retain(info.Ordinal)
	if err != nil {
		return nil, fmt.Errorf("GPU %d: %w", info.Ordinal, err)
	}
	d := &Device{Device: info, GPU: gpu}
	d.common = sync.OnceValues(func() (ptx.Module, error) { return ptx.LoadCommon(gpu) })
	d.ring = sync.OnceValues(func() (ptx.Module, error) { return ptx.LoadRing(gpu) })
	if picked.byOrdinal == nil {
		picked.byOrdinal = map[int]*Device{}
	}
	picked.byOrdinal[info.Ordinal] = d
	return d, nil
}
