package collective

import (
	"context"

	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/cpu"
)

// WithTuning replaces the sizes at which the engine changes its method.
func WithTuning(tuning cpu.Tuning) Option { return Option{func(c *config) { c.tuning = tuning }} }

// UncountedSum is AllReduce without Stats, the observer and trace regions.
func UncountedSum(ctx context.Context, c *Comm, dst, src []float32) error {
	if err := c.awaitTurn(ctx); err != nil {
		return err
	}
	return c.result(c.engine.Do(ctx, fill(&cpu.Args{Kind: wire.AllReduce}, dst, src)))
}
