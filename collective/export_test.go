package collective

import "github.com/clusterenv/sdk/internal/cpu"

// WithTuning replaces the sizes at which the engine changes its method.
func WithTuning(tuning cpu.Tuning) Option { return Option{func(c *config) { c.tuning = tuning }} }
