package collective

import (
	"context"

	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/cpu"
)

// WithTuning replaces the sizes at which the engine changes its method.
func WithTuning(tuning cpu.Tuning) Option { return Option{func(c *config) { c.tuning = tuning }} }

// UncountedAllReduce is AllReduce without Stats, the observer and trace regions.
func UncountedAllReduce[T Number](ctx context.Context, c *Comm, dst, src []T, op Op) error {
	return c.doUncounted(ctx, fill(&cpu.Args{Kind: wire.AllReduce, Op: int(op)}, dst, src))
}

func (c *Comm) doUncounted(ctx context.Context, a *cpu.Args) error {
	if err := c.awaitTurn(ctx); err != nil {
		return err
	}
	if err := c.engine.Do(ctx, a); err != nil {
		return c.result(err)
	}
	return nil
}
