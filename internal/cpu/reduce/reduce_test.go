package reduce

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"unsafe"
)

const (
	guardBytes = 64
	guardValue = 0xa5
)

// A guarded buffer lies at a chosen distance from the start of a cache line,
// between bytes that must not change.
type guarded struct {
	data, before, after []byte
}

func guard(content []byte, misalign int) guarded {
	all := bytes.Repeat([]byte{guardValue}, len(content)+4*guardBytes)
	start := guardBytes + int(-uintptr(unsafe.Pointer(&all[0]))%64) + misalign%64
	end := start + copy(all[start:], content)
	return guarded{all[start:end:end], all[:start], all[end:]}
}

func (g guarded) intact() bool {
	value := []byte{guardValue}
	return bytes.Count(g.before, value)+bytes.Count(g.after, value) == len(g.before)+len(g.after)
}

// difference describes the first element that differs, counting all NaNs as one.
func difference(t Type, got, want []byte) string {
	if bytes.Equal(got, want) {
		return ""
	}
	for i := range len(want) / t.Size() {
		g, w := element(t, got, i), element(t, want, i)
		if g != w && (!isFloat(t) || !math.IsNaN(floatValue(t, g)) || !math.IsNaN(floatValue(t, w))) {
			return fmt.Sprintf("element %d is %#x, want %#x", i, g, w)
		}
	}
	return ""
}

func forEachReducer(t *testing.T, test func(*testing.T, *Reducer, *rand.Rand)) {
	for typ := range numTypes {
		for op := range numOps {
			if !op.AppliesTo(typ) || op == Avg {
				continue
			}
			t.Run(fmt.Sprint(typ, "/", op), func(t *testing.T) {
				test(t, For(typ, op), rand.New(rand.NewPCG(uint64(typ), uint64(op))))
			})
		}
	}
}

var entryPoints = map[string]func(*Reducer, []byte, [][]byte, int){
	"Reduce":       (*Reducer).Reduce,
	"ReduceStream": (*Reducer).ReduceStream,
	"portable":     func(r *Reducer, dst []byte, srcs [][]byte, d int) { r.portable(dst, srcs, 0, d) },
}

const noAlias = -1

// check runs every entry point on guarded copies of srcs, and compares the
// first len(want) bytes. dst is source number alias, if there is one.
func check(t *testing.T, r *Reducer, want []byte, srcs [][]byte, divisor, misalign, alias int) {
	t.Helper()
	for name, reduce := range entryPoints {
		dst := guard(bytes.Repeat([]byte{0x3c}, len(want)), misalign)
		args := make([][]byte, len(srcs))
		for s, src := range srcs {
			if args[s] = dst.data; s == alias {
				copy(dst.data, src)
			} else {
				args[s] = guard(src, misalign*(s+2)+s).data
			}
		}
		reduce(r, dst.data, args, divisor)
		problem := difference(r.typ, dst.data, want)
		if !dst.intact() {
			problem = "wrote outside dst"
		}
		for s, src := range srcs {
			if s != alias && !bytes.Equal(args[s], src) {
				problem = fmt.Sprint("changed source ", s)
			}
		}
		if problem != "" {
			t.Fatalf("%s of %d sources, %d bytes at +%d, alias %d, divisor %d: %s",
				name, len(srcs), len(want), misalign, alias, divisor, problem)
		}
	}
}

func randomSources(rng *rand.Rand, t Type, count, n int) [][]byte {
	srcs := make([][]byte, count)
	for s := range srcs {
		srcs[s] = randomElements(rng, t, n, count)
	}
	return srcs
}

// divisorsFor returns 1 and, if r takes one, the given divisors.
func divisorsFor(r *Reducer, divisors ...int) []int {
	if r.op != Sum {
		return []int{1}
	}
	return append(divisors, 1)
}

func TestEveryPairOfEdgeValues(t *testing.T) {
	forEachReducer(t, func(t *testing.T, r *Reducer, _ *rand.Rand) {
		edges := edgeValues(r.typ)
		n := len(edges)*len(edges) + 32 // so that each pair is in a whole vector
		a, b := make([]byte, n*r.typ.Size()), make([]byte, n*r.typ.Size())
		for i := range n {
			setElement(r.typ, a, i, edges[i%len(edges)])
			setElement(r.typ, b, i, edges[i/len(edges)%len(edges)])
		}
		for _, srcs := range [][][]byte{{a}, {a, b}, {a, b, b}, {b, a, b}} {
			for _, divisor := range divisorsFor(r, max(len(srcs), 2), 3, 7, 127, 128, 255, 256, 1000, 1<<24+1, math.MaxInt32) {
				check(t, r, reference(r.typ, r.op, srcs, divisor), srcs, divisor, 0, noAlias)
			}
		}
	})
}

func TestSourcesAndAliasing(t *testing.T) {
	forEachReducer(t, func(t *testing.T, r *Reducer, rng *rand.Rand) {
		for _, count := range []int{1, 2, 3, 4, 5, 8, 63, 64} {
			srcs := randomSources(rng, r.typ, count, 171)
			for _, divisor := range divisorsFor(r, count, count+1) {
				want := reference(r.typ, r.op, srcs, divisor)
				for _, alias := range []int{noAlias, 0, count / 2, count - 1} {
					check(t, r, want, srcs, divisor, 8*rng.IntN(8), alias)
				}
			}
		}
	})
}

func TestEveryLengthAndAlignment(t *testing.T) {
	const longest = 360 // bytes: a head, two unrolled steps, a vector and a tail
	forEachReducer(t, func(t *testing.T, r *Reducer, rng *rand.Rand) {
		for _, c := range []struct{ sources, divisor int }{{2, 1}, {3, divisorsFor(r, 3)[0]}} {
			srcs := randomSources(rng, r.typ, c.sources, longest/r.typ.Size())
			want := reference(r.typ, r.op, srcs, c.divisor)
			for n := 0; n <= longest; n += r.typ.Size() {
				// The loops around the arithmetic are the same for every operation.
				for misalign := range 64 {
					if r.op == Sum && !testing.Short() || misalign == n%61 {
						check(t, r, want[:n], srcs, c.divisor, misalign, rng.IntN(c.sources+1)-1)
					}
				}
			}
		}
	})
}

func TestLongerThanOnePiece(t *testing.T) {
	for typ := range Opaque {
		rng := rand.New(rand.NewPCG(1, uint64(typ)))
		for _, c := range []struct{ sources, divisor int }{{2, 1}, {5, 5}} {
			const period, repeats = 1009, 540 // a prime, so that pieces differ
			srcs := randomSources(rng, typ, c.sources, period)
			want := bytes.Repeat(reference(typ, Sum, srcs, c.divisor), repeats/typ.Size())
			for s := range srcs {
				srcs[s] = bytes.Repeat(srcs[s], repeats/typ.Size())
			}
			check(t, For(typ, Sum), want, srcs, c.divisor, 24, 1)
		}
	}
}

func TestEveryQuotientOfBytes(t *testing.T) {
	srcs := [][]byte{make([]byte, 256)}
	for i := range srcs[0] {
		srcs[0][i] = byte(i)
	}
	for _, typ := range []Type{Int8, Uint8} {
		for divisor := 1; divisor <= 260; divisor++ {
			check(t, For(typ, Sum), reference(typ, Sum, srcs, divisor), srcs, divisor, 0, noAlias)
		}
	}
}

func TestHalvesAreRoundedOnce(t *testing.T) {
	// Rounding after each step would lose both ones.
	for typ, large := range map[Type]float64{Float16: 2048, BFloat16: 256} {
		repeat := func(v float64) []byte {
			bits := floatBits(typ, v)
			return bytes.Repeat([]byte{byte(bits), byte(bits >> 8)}, 57)
		}
		check(t, For(typ, Sum), repeat(large+2), [][]byte{repeat(large), repeat(1), repeat(1)}, 1, 0, noAlias)
	}
}

func TestShortSourceIsCaught(t *testing.T) {
	for name, reduce := range entryPoints {
		for _, typ := range []Type{Float32, Int32} {
			func() {
				defer func() {
					if recover() == nil {
						t.Errorf("%s of %v read past a source", name, typ)
					}
				}()
				reduce(For(typ, Sum), make([]byte, 256), [][]byte{make([]byte, 256), make([]byte, 128)}, 1)
			}()
		}
	}
}

func TestCopies(t *testing.T) {
	content := make([]byte, 600<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	lengths := []int{256<<10 - 1, 256 << 10, 256<<10 + 1, 256<<10 + 300, len(content)}
	for n := range 520 {
		lengths = append(lengths, n)
	}
	for name, copyBytes := range map[string]func(dst, src []byte){"Copy": Copy, "CopyStream": CopyStream} {
		for _, n := range lengths {
			for misalign := range 64 {
				dst := guard(make([]byte, n), misalign)
				copyBytes(dst.data, guard(content[:min(n+misalign%2, len(content))], 3*misalign).data)
				if !bytes.Equal(dst.data, content[:n]) || !dst.intact() {
					t.Fatalf("%s of %d bytes to +%d is wrong", name, n, misalign)
				}
			}
		}
		dst := make([]byte, 1000)
		copyBytes(dst, content[:700])
		if !bytes.Equal(dst, slices.Concat(content[:700], make([]byte, 300))) {
			t.Errorf("%s from a shorter source is wrong", name)
		}
	}
}

func TestNothingEscapes(t *testing.T) {
	forEachReducer(t, func(t *testing.T, r *Reducer, _ *rand.Rand) {
		divisor := divisorsFor(r, 3)[0]
		allocs := testing.AllocsPerRun(10, func() {
			var dst, a, b [328]byte
			var wide [40]float32
			var half [40]uint16
			r.Reduce(dst[:], [][]byte{a[:], b[:]}, 1)
			r.ReduceStream(dst[:], [][]byte{a[:], b[:], dst[:]}, divisor)
			Copy(a[:], b[:])
			CopyStream(a[:], b[:])
			Narrow(Float16, half[:], wide[:])
			Widen(BFloat16, wide[:], half[:])
			Pause()
		})
		if allocs != 0 {
			t.Errorf("%v allocations, want none", allocs)
		}
	})
}

func TestNames(t *testing.T) {
	got := fmt.Sprint(Int8, BFloat16, numTypes, Sum, Max, numOps)
	if want := "int8 bfloat16 Type(12) sum max Op(8)"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
