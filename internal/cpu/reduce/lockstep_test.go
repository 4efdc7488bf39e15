package reduce

import (
	"bytes"
	"math/rand/v2"
	"testing"
)

// The loops are those of a pair's window: reduce from a buffer, copy the result, and refill the buffer.
func TestLockstepHasTheResultOfRunningInOrder(t *testing.T) {
	forEachReducer(t, func(t *testing.T, r *Reducer, rng *rand.Rand) {
		for range 20 {
			size := r.typ.Size()
			n, stream, misalign := rng.IntN(700/size), rng.IntN(2) == 0, size*rng.IntN(2)
			divisors := divisorsFor(r, 3)
			content, divisor, refilled := randomSources(rng, r.typ, 3, n), divisors[rng.IntN(len(divisors))], rng.IntN(n*size+1)
			run := func(how func([]Loop)) []guarded {
				own, shared, next := content[0], guard(content[1], 0), content[2]
				result, second := guard(own, misalign), guard(own, 0)
				how([]Loop{
					{Dst: result.data, Srcs: [][]byte{own, shared.data}, Reducer: r, Divisor: divisor, Stream: stream},
					{Dst: second.data, Srcs: [][]byte{shared.data}, Stream: stream},
					{Dst: shared.data[:refilled], Srcs: [][]byte{next[:refilled]}},
				})
				return []guarded{result, second, shared}
			}
			want := run(func(loops []Loop) {
				for _, l := range loops {
					l.Run()
				}
			})
			for i, got := range run(func(loops []Loop) { RunInLockstep(loops, 128) }) {
				if !bytes.Equal(got.data, want[i].data) || !got.intact() {
					t.Fatalf("loop %d over %d elements at +%d, streaming %v, divisor %d, differs", i, n, misalign, stream, divisor)
				}
			}
		}
	})
}
