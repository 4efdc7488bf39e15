package cpu

import "github.com/clusterenv/sdk/internal/control"

// World returns the engine's control plane.
func (e *Engine) World() *control.World { return e.mesh }
