package communicator

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"unsafe"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/internal/cpu/reduce"
)

// Gather returns every rank's value, by rank. It is for set-up and for errors.
func Gather[T any](ctx context.Context, c *collective.Comm, value T) ([]T, error) {
	mine, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	longest := []int64{int64(len(mine))}
	if err := collective.AllReduce(ctx, c, longest, longest, collective.Max); err != nil {
		return nil, err
	}
	n := int(longest[0])
	all := make([]byte, n*c.Size())
	mine = append(mine, bytes.Repeat([]byte{' '}, n-len(mine))...)
	if err := collective.AllGather(ctx, c, all, mine); err != nil {
		return nil, err
	}
	values := make([]T, c.Size())
	for rank := range values {
		if err := json.Unmarshal(all[rank*n:][:n], &values[rank]); err != nil {
			return nil, err
		}
	}
	return values, nil
}

// A team is a host communicator of some of the ranks.
type team struct {
	*collective.Comm
	ranks []int // each member's rank in the world
}

// blame gives a member at fault its rank in the world.
func (t team) blame(err error) error {
	if e, ok := errors.AsType[*collective.RankError](err); ok && e.Rank >= 0 {
		return &collective.RankError{Rank: t.ranks[e.Rank], Host: e.Host, Err: e.Err}
	}
	return err
}

// A hostReducer is the host's AllReduce or ReduceScatter for one type, on bytes.
type hostReducer func(ctx context.Context, c *collective.Comm, kind Kind, dst, src []byte, op collective.Op) error

var hostReducers = [...]hostReducer{
	reduce.Int8: reduceOnHost[int8], reduce.Uint8: reduceOnHost[uint8],
	reduce.Int32: reduceOnHost[int32], reduce.Uint32: reduceOnHost[uint32],
	reduce.Int64: reduceOnHost[int64], reduce.Uint64: reduceOnHost[uint64],
	reduce.Float32: reduceOnHost[float32], reduce.Float64: reduceOnHost[float64],
	reduce.Float16: reduceOnHost[collective.Float16], reduce.BFloat16: reduceOnHost[collective.BFloat16],
}

func reduceOnHost[T collective.Elem](ctx context.Context, c *collective.Comm, kind Kind, dst, src []byte, op collective.Op) error {
	if kind == AllReduce {
		return collective.AllReduce(ctx, c, view[T](dst), view[T](src), op)
	}
	return collective.ReduceScatter(ctx, c, view[T](dst), view[T](src), op)
}

// view returns the memory of s as elements of another type, which has no pointers.
func view[To, From any](s []From) []To {
	var (
		to   To
		from From
	)
	return unsafe.Slice((*To)(unsafe.Pointer(unsafe.SliceData(s))), uintptr(len(s))*unsafe.Sizeof(from)/unsafe.Sizeof(to))
}
