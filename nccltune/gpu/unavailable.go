//go:build !linux || !cgo

package gpu

import (
	"fmt"
	"runtime"
)

func unavailable() error {
	if runtime.GOOS != "linux" {
		return fmt.Errorf("%w: NVIDIA's driver is supported on Linux, not on %s", ErrUnavailable, runtime.GOOS)
	}
	return fmt.Errorf("%w: this program was built without cgo; build it with CGO_ENABLED=1 and a C compiler", ErrUnavailable)
}

func readInventory() (inventory, error) { return inventory{}, unavailable() }
func boost(Options) ([]Change, error)   { return nil, fmt.Errorf("gpu: %w", unavailable()) }
func reset(Options) ([]Change, error)   { return nil, fmt.Errorf("gpu: %w", unavailable()) }
