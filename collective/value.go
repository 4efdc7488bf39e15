package collective

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/cpu"
)

// The first byte of an encoded value says what follows.
const (
	encodedJSON byte = iota
	encodedError
)

// BroadcastValue returns root's v on every rank. Elsewhere v is ignored.
//
// The value travels as encoding/json encodes it, and every rank, root too, gets
// a decoded copy. If root cannot encode it, every rank gets that error and c
// stays usable.
func BroadcastValue[T any](ctx context.Context, c *Comm, v T, root int) (T, error) {
	var result T
	err := c.doValue(ctx, wire.BroadcastValue, root, func(as *wire.Call) (int, error) {
		var encoded []byte
		if c.Rank() == root {
			encoded = encodeValue(&v)
		}
		length := []int{len(encoded)}
		if err := c.engine.Do(ctx, fill(&cpu.Args{Kind: wire.Broadcast, Root: root, As: as}, length, length)); err != nil {
			return 0, err
		}
		if c.Rank() != root {
			encoded = make([]byte, length[0])
		}
		err := c.engine.Do(ctx, fill(&cpu.Args{Kind: wire.Broadcast, Root: root, As: as}, encoded, encoded))
		if err == nil {
			result, err = decodeValue[T](as.Kind, encoded, root)
		}
		return len(encoded), err
	})
	return result, err
}

// AllGatherValue returns all ranks' v in rank order, on every rank. The values
// travel as in [BroadcastValue], and may differ in size. If one rank cannot
// encode its value, every rank gets that error and c stays usable.
func AllGatherValue[T any](ctx context.Context, c *Comm, v T) ([]T, error) {
	values := make([]T, c.Size())
	err := c.doValue(ctx, wire.AllGatherValue, 0, func(as *wire.Call) (int, error) {
		encoded, lengths := encodeValue(&v), make([]int, c.Size())
		if err := c.engine.Do(ctx, fill(&cpu.Args{Kind: wire.AllGather, As: as}, lengths, []int{len(encoded)})); err != nil {
			return 0, err
		}
		total := 0
		for _, length := range lengths {
			total += length
		}
		all := make([]byte, total)
		err := c.engine.Do(ctx, fill(&cpu.Args{Kind: wire.AllGatherV, DstCounts: lengths, As: as}, all, encoded))
		for rank := 0; rank < len(values) && err == nil; rank++ {
			values[rank], err = decodeValue[T](as.Kind, all[:lengths[rank]], rank)
			all = all[lengths[rank]:]
		}
		return total, err
	})
	if err != nil {
		return nil, err
	}
	return values, nil
}

// doValue counts as one call of the given kind all that f does under that call's
// signature. F returns the bytes that it moved.
func (c *Comm) doValue(ctx context.Context, kind wire.CallKind, root int, f func(as *wire.Call) (int, error)) error {
	if err := c.awaitTurn(ctx); err != nil {
		return err
	}
	t := c.beginClocked(ctx, callKind(kind))
	bytes, err := 0, c.lockSteps()
	if err == nil {
		bytes, err = f(&wire.Call{Kind: kind, Root: int32(root)})
		c.steps.Unlock()
	}
	return c.end(t, callKind(kind), bytes, c.result(err))
}

// encodeValue returns v as JSON or, so that every rank can report it, why that failed.
func encodeValue(v any) []byte {
	text, err := json.Marshal(v)
	if err != nil {
		return append([]byte{encodedError}, err.Error()...)
	}
	return append([]byte{encodedJSON}, text...)
}

func decodeValue[T any](call wire.CallKind, encoded []byte, from int) (T, error) {
	var v, zero T
	if encoded[0] == encodedError {
		return zero, fmt.Errorf("%v: rank %d cannot encode its value: %s", call, from, encoded[1:])
	}
	if err := json.Unmarshal(encoded[1:], &v); err != nil {
		return zero, fmt.Errorf("%v: cannot decode the value of rank %d: %w", call, from, err)
	}
	return v, nil
}
