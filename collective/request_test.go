package collective_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/internal/cpu/hostcomm"
)

func TestGoFunctionMayUseTheOuterCommAndContext(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	newWorld(t, "aab").must(t, func(c *collective.Comm) error {
		var order []int32
		step := func(n int32) error {
			sum := []int32{n}
			err := collective.AllReduce(ctx, c, sum, sum, collective.Sum)
			order = append(order, sum[0]/3)
			return err
		}
		first := c.Go(ctx, func(context.Context, *collective.Comm) error {
			waited := c.Go(ctx, func(context.Context, *collective.Comm) error { return step(1) }).Wait()
			left := c.Go(ctx, func(context.Context, *collective.Comm) error { return step(2) })
			return errors.Join(waited, c.Barrier(ctx), step(3), left.Wait())
		})
		second := c.Go(ctx, func(context.Context, *collective.Comm) error { return step(4) })
		if err := errors.Join(step(5), first.Wait(), second.Wait()); err != nil || !slices.Equal(order, []int32{1, 2, 3, 4, 5}) {
			return fmt.Errorf("the calls took effect in the order %v: %w", order, err)
		}
		return nil
	})
}

func TestSettingsReachWhatBuildsOnAComm(t *testing.T) {
	newWorld(t, "aa", collective.WithTimeout(77*time.Second)).must(t, func(c *collective.Comm) error {
		group, err := c.Split(t.Context(), 0, 0)
		if err != nil {
			return err
		}
		if got := hostcomm.Settings(group).Timeout; got != 77*time.Second {
			t.Errorf("a group's timeout is %v; want its parent's 77s", got)
		}
		return errors.Join(group.Barrier(t.Context()), group.Close())
	})
}
