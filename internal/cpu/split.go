package cpu

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/clusterenv/sdk/internal/control"
	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/cpu/reduce"
)

// Split returns the world of the ranks that give the same color, ordered by key
// and then by rank, or nil for a negative color.
func (e *Engine) Split(ctx context.Context, color, key int) (*Engine, error) {
	child, err := e.split(ctx, color, key)
	if err == nil {
		// A new world that failed while one of its ranks was still forming it would fail this one.
		err = e.Do(ctx, &Args{Kind: wire.Split})
	}
	if err != nil && child != nil {
		child.Close()
		return nil, err
	}
	return child, err
}

func (e *Engine) split(ctx context.Context, color, key int) (*Engine, error) {
	if err := e.errFor(ctx); err != nil {
		return nil, err
	}
	member, err := e.world.NewChild()
	if err != nil {
		return nil, e.Abort("cannot listen for Split", err)
	}
	const colorField, keyField, portField, fields = 0, 1, 2, 3
	own, all := make([]byte, 0, 8*fields), make([]byte, 8*fields*e.size)
	for _, value := range [fields]int{color, key, member.Port()} {
		own = binary.LittleEndian.AppendUint64(own, uint64(value))
	}
	if err := e.Do(ctx, &Args{Kind: wire.Split, Type: reduce.Int64, Dst: all, Src: own}); err != nil || color < 0 {
		member.Close()
		return nil, err
	}
	field := func(rank, which int) int { return int(binary.LittleEndian.Uint64(all[8*(fields*rank+which):])) }

	var ranks, ports []int
	for rank := range e.size {
		if field(rank, colorField) == color {
			ranks = append(ranks, rank)
		}
	}
	slices.SortStableFunc(ranks, func(a, b int) int { return cmp.Compare(field(a, keyField), field(b, keyField)) })
	for _, rank := range ranks {
		ports = append(ports, field(rank, portField))
	}
	ctx, cancel := context.WithTimeout(ctx, e.world.Settings().Timeout)
	defer cancel()
	generation := hashOf(fmt.Sprint(e.world.Generation(), e.monitor.status.entered.Load(), color))
	world, err := member.Join(ctx, generation, ranks, ports)
	var child *Engine
	if err == nil {
		child, err = form(ctx, world, e.tuning)
	}
	if err != nil {
		_ = e.world.Abort(err)
		return nil, e.Err()
	}
	return child, nil
}

// Shrink returns the world of the ranks that are left. It fails this one, if nothing else has.
func (e *Engine) Shrink(ctx context.Context) (survivors *Engine, err error) {
	if e.closed.Load() || e.shrunk.Swap(true) {
		return nil, fmt.Errorf("rank %d cannot shrink: %w, or has been shrunk before", e.rank, ErrClosed)
	}
	_ = e.world.Quit("called Shrink", nil)
	ctx, cancel := context.WithTimeout(ctx, e.world.Settings().Timeout)
	defer cancel()
	err = e.world.Shrink(ctx, func(world *control.World) (err error) {
		survivors, err = form(ctx, world, e.tuning)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("rank %d cannot shrink: %w", e.rank, err)
	}
	return survivors, nil
}
