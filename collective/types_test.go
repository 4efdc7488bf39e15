package collective_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"
	"unsafe"

	"github.com/clusterenv/sdk/collective"
)

// A particle has padding, and a size that is no power of two.
type particle struct {
	ID       int32
	Position [3]float32
	Alive    bool
}

// moveEveryWay passes elements that value makes through each even call that only moves data.
func moveEveryWay[T comparable](t *testing.T, w world, value func(rank, i int) T) {
	t.Helper()
	for _, n := range []int{1, 1 + 2000/max(int(unsafe.Sizeof(value(0, 0))), 1)} {
		w.must(t, func(c *collective.Comm) error {
			ctx, rank, size := t.Context(), c.Rank(), c.Size()
			part := func(rank, index int) (values []T) {
				for i := range n {
					values = append(values, value(rank, index*n+i))
				}
				return values
			}
			var own, firsts, mine []T
			for other := range size {
				own, firsts, mine = append(own, part(rank, other)...), append(firsts, part(other, 0)...), append(mine, part(other, rank)...)
			}
			all, err := collective.Alloc[T](c, size*n)
			if err != nil {
				return err
			}
			one, previous := make([]T, n), (rank+size-1)%size
			check := func(name string, callErr error, got, want []T) {
				if err = errors.Join(err, callErr); !slices.Equal(got, want) {
					err = errors.Join(err, fmt.Errorf("%s of %d %T is wrong", name, n, got))
				}
			}
			check("AllGather", collective.AllGather(ctx, c, all, own[:n]), all, firsts)
			check("AllToAll", collective.AllToAll(ctx, c, all, own), all, mine)
			check("Gather", collective.Gather(ctx, c, all, own[:n], 1), all, [][]T{mine, firsts, mine}[rank])
			check("Scatter", collective.Scatter(ctx, c, one, own, 2), one, part(2, rank))
			check("Broadcast", collective.Broadcast(ctx, c, one, 0), one, part(2, 0))
			check("SendRecv", collective.SendRecv(ctx, c, one, previous, own[:n], (rank+1)%size), one, part(previous, 0))
			err = errors.Join(err, collective.SendMessage(ctx, c, own[:n], (rank+1)%size, 0))
			m, recvErr := collective.RecvMessage[T](ctx, c, previous, 0)
			check("RecvMessage", recvErr, m.Data, one)
			return errors.Join(err, collective.Free(all))
		})
	}
}

func TestCallsMoveAnyTypeWithoutPointers(t *testing.T) {
	for _, layout := range []string{"aaa", "abc", "aab"} {
		w := newWorld(t, layout, collective.WithTuning(tiny))
		moveEveryWay(t, w, func(rank, i int) particle { return particle{int32(i), [3]float32{2: float32(rank)}, i%2 == 0} })
		moveEveryWay(t, w, func(rank, i int) [3]byte { return [3]byte{byte(rank), byte(i), byte(i >> 8)} })
		moveEveryWay(t, w, func(rank, i int) [100]int { return [100]int{rank, 99: i} })
		moveEveryWay(t, w, func(rank, i int) uint16 { return uint16(rank<<12 + i) })
		moveEveryWay(t, w, func(rank, i int) complex128 { return complex(float64(rank), float64(i)) })
		moveEveryWay(t, w, func(rank, i int) time.Duration { return time.Duration(rank<<40 + i) })
		moveEveryWay(t, w, func(int, int) struct{} { return struct{}{} })
	}
}

func refusesPointers[T any](t *testing.T, w world, want string) {
	t.Helper()
	w.must(t, func(c *collective.Comm) error {
		buf := make([]T, 2)
		_, err := collective.Alloc[T](c, 1)
		for _, err := range []error{
			err, collective.Broadcast(t.Context(), c, buf, 0), collective.AllToAll(t.Context(), c, buf, buf),
			collective.Send(t.Context(), c, buf, 1-c.Rank()), collective.Recv(t.Context(), c, buf, 1-c.Rank()),
		} {
			mustContain(t, err, want, "use a type without pointers")
		}
		return c.Barrier(t.Context())
	})
}

func TestTypesWithPointersAreRefused(t *testing.T) {
	type named struct {
		ID   int
		Tags [2]struct{ name string }
	}
	w := newWorld(t, "aa")
	refusesPointers[named](t, w, "named holds a pointer (.Tags[0].name is a string)")
	refusesPointers[time.Time](t, w, ".loc is a *time.Location")
	refusesPointers[*int](t, w, "*int holds a pointer")
	refusesPointers[[]byte](t, w, "[]uint8 holds")
	refusesPointers[any](t, w, "interface {} holds")
	refusesPointers[map[int]int](t, w, "map[int]int holds")
	refusesPointers[chan int](t, w, "chan int holds")
	refusesPointers[func()](t, w, "func() holds")
	refusesPointers[unsafe.Pointer](t, w, "unsafe.Pointer holds")
}

func TestBitwiseOperationsRefuseFloats(t *testing.T) {
	newWorld(t, "ab").must(t, func(c *collective.Comm) error {
		floats, halves := []float64{1}, []collective.BFloat16{1}
		mustContain(t, collective.AllReduce(t.Context(), c, floats, floats, collective.Xor), "Xor takes only integers, not float64")
		mustContain(t, collective.Reduce(t.Context(), c, halves, halves, collective.And, 0), "And takes only integers, not bfloat16")
		return c.Barrier(t.Context())
	})
}

func TestNewCallsAreCompared(t *testing.T) {
	for name, calls := range map[string][2]func(c *collective.Comm) error{
		"sizes of structs": {
			func(c *collective.Comm) error { return collective.Broadcast(t.Context(), c, make([][3]byte, 4), 0) },
			func(c *collective.Comm) error { return collective.Broadcast(t.Context(), c, make([][4]byte, 3), 0) },
		},
		"a value and its length": {
			func(c *collective.Comm) error {
				_, err := collective.BroadcastValue(t.Context(), c, "x", 0)
				return err
			},
			func(c *collective.Comm) error { return collective.Broadcast(t.Context(), c, []int{0}, 0) },
		},
		"roots of a value": {
			func(c *collective.Comm) error { _, err := collective.BroadcastValue(t.Context(), c, 1, 0); return err },
			func(c *collective.Comm) error { _, err := collective.BroadcastValue(t.Context(), c, 1, 2); return err },
		},
	} {
		t.Run(name, func(t *testing.T) {
			onEveryTransport(t, func(t *testing.T, w world) { mustMismatch(t, w, calls) })
		})
	}
}

// mustMismatch has the last rank make the second call, and the others the first.
// Every rank must have the error by its next call.
func mustMismatch(t *testing.T, w world, calls [2]func(c *collective.Comm) error) {
	t.Helper()
	_ = mustBe[*collective.MismatchError](t, w.each(func(c *collective.Comm) error {
		if err := calls[c.Rank()/(len(w)-1)](c); err != nil {
			return err
		}
		return c.Barrier(patient(t))
	})...)
}
