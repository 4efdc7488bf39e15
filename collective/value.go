package collective

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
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
	var zero T
	var encoded []byte
	if c.Rank() == root {
		encoded = encodeValue(&v)
	}
	length := []int64{int64(len(encoded))}
	if err := Broadcast(ctx, c, length, root); err != nil {
		return zero, err
	}
	if c.Rank() != root {
		encoded = make([]byte, length[0])
	}
	if err := Broadcast(ctx, c, encoded, root); err != nil {
		return zero, err
	}
	return decodeValue[T]("BroadcastValue", encoded, root)
}

// AllGatherValue returns all ranks' v in rank order, on every rank. The values
// travel as in [BroadcastValue], and may differ in size. If one rank cannot
// encode its value, every rank gets that error and c stays usable.
func AllGatherValue[T any](ctx context.Context, c *Comm, v T) ([]T, error) {
	encoded := encodeValue(&v)
	lengths := make([]int64, c.Size())
	if err := AllGather(ctx, c, lengths, []int64{int64(len(encoded))}); err != nil {
		return nil, err
	}
	longest := int(slices.Max(lengths))
	all := make([]byte, c.Size()*longest)
	own := all[c.Rank()*longest:][:longest]
	copy(own, encoded)
	if err := AllGather(ctx, c, all, own); err != nil {
		return nil, err
	}
	values := make([]T, c.Size())
	for rank, length := range lengths {
		var err error
		if values[rank], err = decodeValue[T]("AllGatherValue", all[rank*longest:][:length], rank); err != nil {
			return nil, err
		}
	}
	return values, nil
}

// encodeValue returns v as JSON or, so that every rank can report it, why that failed.
func encodeValue(v any) []byte {
	text, err := json.Marshal(v)
	if err != nil {
		return append([]byte{encodedError}, err.Error()...)
	}
	return append([]byte{encodedJSON}, text...)
}

func decodeValue[T any](call string, encoded []byte, from int) (T, error) {
	var v, zero T
	if len(encoded) == 0 || encoded[0] > encodedError {
		return zero, fmt.Errorf("collective: %s: rank %d sent no value; ranks must make matching calls, in the same order", call, from)
	}
	if encoded[0] == encodedError {
		return zero, fmt.Errorf("collective: %s: rank %d cannot encode its value: %s", call, from, encoded[1:])
	}
	if err := json.Unmarshal(encoded[1:], &v); err != nil {
		return zero, fmt.Errorf("collective: %s: cannot decode the value of rank %d: %w", call, from, err)
	}
	return v, nil
}
