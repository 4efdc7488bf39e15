package cuda_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"unsafe"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/collective/cuda"
	"github.com/clusterenv/sdk/internal/cpu/reduce"
)

var ops = []collective.Op{collective.Sum, collective.Prod, collective.Min, collective.Max, collective.Avg}

// A placement is where a test's buffers lie.
type placement struct {
	wrapped bool // other processes cannot be given them
	offset  int  // in elements; 1 defeats the 16-byte path
	inPlace bool
}

// A suite checks collectives of one type against the host's portable kernels.
type suite[T collective.Elem] struct {
	*rank
	comm     *cuda.Comm
	typ      reduce.Type
	from     func(float32) T
	to       func(T) float32 // nil for integers
	a, b     cuda.Buffer[T]
	sequence uint64 // makes each call's inputs new
}

func newSuite[T collective.Elem](r *rank, c *cuda.Comm, typ reduce.Type, from func(float32) T, to func(T) float32) *suite[T] {
	return &suite[T]{rank: r, comm: c, typ: typ, from: from, to: to, a: alloc[T](r, large), b: alloc[T](r, large)}
}

func integers[T collective.Elem](r *rank, c *cuda.Comm, typ reduce.Type) *suite[T] {
	return newSuite(r, c, typ, func(f float32) T { return T(int64(f)) }, nil)
}

func floats[T float32 | float64](r *rank, c *cuda.Comm, typ reduce.Type) *suite[T] {
	return newSuite(r, c, typ, func(f float32) T { return T(f) }, func(v T) float32 { return float32(v) })
}

type anySuite interface {
	everyOp()
	everyBitPattern()
	extremes(seed uint64)
	free()
}

func everyType(r *rank, c *cuda.Comm, test func(anySuite)) {
	for _, s := range []anySuite{
		integers[int8](r, c, reduce.Int8), integers[uint8](r, c, reduce.Uint8),
		integers[int32](r, c, reduce.Int32), integers[uint32](r, c, reduce.Uint32),
		integers[int64](r, c, reduce.Int64), integers[uint64](r, c, reduce.Uint64),
		floats[float32](r, c, reduce.Float32), floats[float64](r, c, reduce.Float64),
		newSuite(r, c, reduce.Float16, collective.NewFloat16, collective.Float16.Float32),
		newSuite(r, c, reduce.BFloat16, collective.NewBFloat16, collective.BFloat16.Float32),
	} {
		test(s)
		s.free()
	}
}

func (s *suite[T]) free() {
	s.must(cuda.Free(s.a))
	s.must(cuda.Free(s.b))
}

func bytesOf[T any](s []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(s))), len(s)*int(unsafe.Sizeof(*new(T))))
}

// inputs returns every rank's, which are small enough to reduce exactly in any order.
func (s *suite[T]) inputs(n int, op collective.Op) [][]T {
	s.sequence++
	random, span := rand.New(rand.NewPCG(s.sequence, 0)), 20
	if op == collective.Prod {
		span = 2
	}
	all := make([][]T, s.size)
	for rank := range all {
		all[rank] = make([]T, n)
		for i := range n {
			all[rank][i] = s.from(float32(random.IntN(2*span+1) - span))
		}
	}
	return all
}

func (s *suite[T]) reduced(all [][]T, op collective.Op) []T {
	var srcs [][]byte
	for _, values := range all {
		srcs = append(srcs, bytesOf(values))
	}
	divisor := 1
	if op == collective.Avg {
		divisor = s.size
	}
	fold := map[collective.Op]reduce.Op{collective.Prod: reduce.Prod, collective.Min: reduce.Min, collective.Max: reduce.Max}[op]
	want := make([]T, len(all[0]))
	reduce.For(s.typ, fold).Reduce(bytesOf(want), srcs, divisor)
	return want
}

// check runs a collective, and compares all that lies in and around its buffers.
func (s *suite[T]) check(name string, at placement, op collective.Op, input, want []T, call func(dst, src cuda.Buffer[T]) error) {
	s.Helper()
	const margin = 16
	ctx, longest := s.Context(), max(len(input), len(want))
	type arena struct {
		buf   cuda.Buffer[T]
		image []T
	}
	newArena := func(buf cuda.Buffer[T]) *arena {
		a := &arena{buf.Slice(0, longest+2*margin), slices.Repeat([]T{s.from(77)}, longest+2*margin)}
		if at.wrapped {
			var err error
			a.buf, err = cuda.Wrap[T](s.device, a.buf.Ptr(), a.buf.Len())
			s.must(err)
		}
		return a
	}
	in, out := newArena(s.a), newArena(s.b)
	arenas := []*arena{in, out}
	if at.inPlace {
		out, arenas = in, arenas[:1]
	}
	start := func(n int) int {
		if at.inPlace && n < longest && n > 0 {
			return margin + at.offset + s.id*n
		}
		return margin + at.offset
	}
	srcAt, dstAt := start(len(input)), start(len(want))

	copy(in.image[srcAt:], input)
	for _, a := range arenas {
		s.must(cuda.CopyIn(ctx, s.comm, a.buf, a.image))
	}
	s.must(call(out.buf.Slice(dstAt, dstAt+len(want)), in.buf.Slice(srcAt, srcAt+len(input))))
	copy(out.image[dstAt:], want)
	for _, a := range arenas {
		got := make([]T, len(a.image))
		s.must(cuda.CopyOut(ctx, s.comm, got, a.buf))
		for i := range got {
			if got[i] != a.image[i] && !s.alike(got[i], a.image[i]) {
				s.Fatalf("%s of %d %v, %v, %+v: element %d is %v; want %v", name, len(input), s.typ, op, at, i-dstAt, got[i], a.image[i])
			}
		}
	}
}

// alike allows any NaN for another.
func (s *suite[T]) alike(got, want T) bool {
	return s.to != nil && math.IsNaN(float64(s.to(got))) && math.IsNaN(float64(s.to(want)))
}

func (s *suite[T]) allReduce(all [][]T, op collective.Op, at placement) {
	s.check("AllReduce", at, op, all[s.id], s.reduced(all, op), func(dst, src cuda.Buffer[T]) error {
		return cuda.AllReduce(s.Context(), s.comm, dst, src, op)
	})
}

func (s *suite[T]) reductions(n, root int, op collective.Op, at placement) {
	all := s.inputs(n, op)
	s.allReduce(all, op, at)
	s.check(fmt.Sprint("Reduce to ", root), at, op, all[s.id], onlyIf(s.id == root, s.reduced(all, op)), func(dst, src cuda.Buffer[T]) error {
		return cuda.Reduce(s.Context(), s.comm, dst, src, op, root)
	})
	all = s.inputs(n*s.size, op)
	s.check("ReduceScatter", at, op, all[s.id], s.reduced(all, op)[s.id*n:][:n], func(dst, src cuda.Buffer[T]) error {
		return cuda.ReduceScatter(s.Context(), s.comm, dst, src, op)
	})
}

func onlyIf[T any](condition bool, values []T) []T {
	if !condition {
		return nil
	}
	return values
}

// moves checks the calls that do not reduce.
func (s *suite[T]) moves(n, root int, at placement) {
	ctx, none := s.Context(), collective.Sum
	all := s.inputs(n, none)
	s.check("AllGather", at, none, all[s.id], slices.Concat(all...), func(dst, src cuda.Buffer[T]) error {
		return cuda.AllGather(ctx, s.comm, dst, src)
	})

	s.check(fmt.Sprint("Gather to ", root), at, none, all[s.id], onlyIf(s.id == root, slices.Concat(all...)), func(dst, src cuda.Buffer[T]) error {
		return cuda.Gather(ctx, s.comm, dst, src, root)
	})
	s.messages(n, root, at)

	all = s.inputs(n*s.size, none)
	s.check(fmt.Sprint("Scatter from ", root), at, none, onlyIf(s.id == root, all[root]), all[root][s.id*n:][:n], func(dst, src cuda.Buffer[T]) error {
		return cuda.Scatter(ctx, s.comm, dst, src, root)
	})
	var want []T
	for _, values := range all {
		want = append(want, values[s.id*n:][:n]...)
	}
	s.check("AllToAll", at, none, all[s.id], want, func(dst, src cuda.Buffer[T]) error {
		return cuda.AllToAll(ctx, s.comm, dst, src)
	})

	all, at.inPlace = s.inputs(n, none), true
	s.check(fmt.Sprint("Broadcast from ", root), at, none, all[s.id], all[root], func(dst, _ cuda.Buffer[T]) error {
		return cuda.Broadcast(ctx, s.comm, dst, root)
	})
}

// messages checks a shift by some ranks, in which each sends a length of its own, and then
// a chain of single messages.
func (s *suite[T]) messages(n, shift int, at placement) {
	ctx, none := s.Context(), collective.Sum
	all, to, from := s.inputs(n+s.size, none), (s.id+shift)%s.size, (s.id+s.size-shift)%s.size
	at.inPlace = false
	s.check(fmt.Sprint("SendRecv by ", shift), at, none, all[s.id][:n+s.id], all[from][:n+from], func(dst, src cuda.Buffer[T]) error {
		return cuda.SendRecv(ctx, s.comm, dst, from, src, to)
	})
	s.check("Send and Recv", at, none, all[s.id][:n], onlyIf(s.id > 0, all[0][:n]), func(dst, src cuda.Buffer[T]) (err error) {
		if s.id > 0 {
			src, err = dst, cuda.Recv(ctx, s.comm, dst, s.id-1)
		}
		if err == nil && s.id < s.size-1 {
			err = cuda.Send(ctx, s.comm, src, s.id+1)
		}
		return err
	})
}

func (s *suite[T]) everyOp() {
	for i, op := range ops {
		s.reductions(83, i%s.size, op, placement{wrapped: i%2 == 1})
	}
	s.moves(83, 0, placement{})
}

// everyBitPattern reduces random bits, and every pairing of some special values.
func (s *suite[T]) everyBitPattern() {
	special := []float32{0, float32(math.Copysign(0, -1)), 1, -1}
	if s.to != nil {
		special = append(special, float32(math.Inf(1)), float32(math.Inf(-1)), float32(math.NaN()), 65504, 1e-40, 6e-8)
	}
	random := rand.NewChaCha8([32]byte{})
	all := make([][]T, s.size)
	for rank := range all {
		all[rank] = make([]T, 4_009)
		_, _ = random.Read(bytesOf(all[rank]))
		for i := range len(special) * len(special) {
			all[rank][i] = s.from(special[[]int{i / len(special), i % len(special)}[rank%2]])
		}
	}
	for _, op := range ops {
		want := s.reduced(all, op)
		for offset := range 2 {
			buf, got := s.a.Slice(offset, offset+len(want)), make([]T, len(want))
			s.must(cuda.CopyIn(s.Context(), s.comm, buf, all[s.id]))
			s.must(cuda.AllReduce(s.Context(), s.comm, buf, buf, op))
			s.must(cuda.CopyOut(s.Context(), s.comm, got, buf))
			for i := range got { // by bits, to tell -0 from 0
				if !slices.Equal(bytesOf(got[i:i+1]), bytesOf(want[i:i+1])) && !s.alike(got[i], want[i]) {
					s.Fatalf("%v of %v at offset %d: element %d is %v; want %v", op, s.typ, offset, i, got[i], want[i])
				}
			}
		}
	}
}

// everyPath has a job for each way in which a call can run, and what Backend must say of it.
var everyPath = []struct {
	job
	says string
}{
	{job{backend: cuda.Ring, hosts: "0"}, "asked for"},
	{job{backend: cuda.Ring, hosts: "00"}, "meet on the GPUs"},
	{job{backend: cuda.Ring, hosts: "000"}, "meet on the GPUs"},
	{job{backend: cuda.Ring, hosts: "00000", goroutines: true, gpus: 2}, "meet on the GPUs"},
	{job{backend: cuda.Ring, hosts: "001", goroutines: true}, "meet on the GPUs"},
	{job{backend: cuda.Ring, hosts: "012"}, "meet on the GPUs"},
	{job{backend: cuda.Ring, hosts: "010211"}, "meet on the GPUs"}, // uneven and interleaved
	{job{backend: cuda.Ring, hosts: "00", gpus: 1}, "works for all"},
	{job{backend: cuda.Ring, hosts: "000", gpus: 2}, "works for all"},
	{job{backend: cuda.Ring, hosts: "00101", gpus: 1}, "meet on the host"},
	{job{backend: cuda.NCCL, hosts: "0"}, "asked for"},
	{job{backend: cuda.NCCL, hosts: "001"}, "asked for"},
	{job{backend: cuda.NCCL, hosts: "00", goroutines: true}, "asked for"},
}

func TestConformance(t *testing.T) {
	for _, j := range everyPath {
		t.Run(j.String(), func(t *testing.T) {
			j.run(t, func(r *rank) {
				c := r.join(cuda.WithPieces(512, 1024))
				b, reason := c.Backend()
				if b != j.backend || c.Rank() != r.id || c.Size() != r.size {
					r.Fatalf("rank %d of %d on %s (%s)", c.Rank(), c.Size(), b, reason)
				}
				r.mustRunAs(c, j.says)
				s, turn := floats[float32](r, c, reduce.Float32), 0
				for _, n := range []int{0, 1, 5, 331} {
					for _, at := range []placement{
						{}, {inPlace: true}, {offset: 1}, {wrapped: true, offset: 1}, {wrapped: true, inPlace: true},
						{wrapped: r.id == r.size-1, offset: r.id % 2, inPlace: r.id == 0}, // each rank has its own way
					} {
						if turn++; (testing.Short() || r.size > 3) && (turn+n)%3 > 0 {
							continue
						}
						r.control.Eager.Store(int64((r.id + turn + n/2) % 2))
						s.reductions(n, turn%r.size, collective.Sum, at)
						s.moves(n, turn%r.size, at)
					}
				}
				s.free()
				r.control.Eager.Store(0)
				if r.size == 3 && !testing.Short() { // every mode has such a job
					everyType(r, c, anySuite.everyOp)
				}
				r.must(c.Close())
				r.mustHold(0)
			})
		})
	}
}

// With the default sizes, this takes several blocks, two passes, and several segments between hosts.
func TestLargeBuffers(t *testing.T) {
	if testing.Short() {
		t.Skip("it is slow under the race detector")
	}
	for j, n := range map[*job]int{
		{backend: cuda.Ring, hosts: "01"}:                    550_001,
		{backend: cuda.Ring, hosts: "000", goroutines: true}: 200_001,
		{backend: cuda.Ring, hosts: "00", gpus: 1}:           100_001,
		{backend: cuda.NCCL, hosts: "00"}:                    100_001,
	} {
		each(t, []job{*j}, func(r *rank) {
			c := r.join()
			s := integers[int64](r, c, reduce.Int64)
			s.reductions(n, 0, collective.Avg, placement{})
			s.moves(n, r.size-1, placement{wrapped: true})
			r.must(c.Close())
		})
	}
}

// On one host the ring folds from the left and rounds once, as the host's kernels do.
func TestKernelsMatchTheHost(t *testing.T) {
	each(t, []job{{backend: cuda.Ring, hosts: "000", goroutines: true}, {backend: cuda.Ring, hosts: "000", gpus: 1}}, func(r *rank) {
		c := r.join()
		everyType(r, c, anySuite.everyBitPattern)
		r.must(c.Close())
	})
}

// Each call reads what the last one wrote, with no wait between them.
func TestCallsKeepTheirOrder(t *testing.T) {
	each(t, append(eachMode("000"), job{backend: cuda.Ring, hosts: "001"}), func(r *rank) {
		c, ctx := r.join(cuda.WithStream(0)), r.Context()
		if c.Stream() != 0 {
			r.Fatalf("the stream is %#x; want the default stream", c.Stream())
		}
		a, b := alloc[int64](r, 3), alloc[int64](r, 3)
		values, scale := []int64{1, 2, 3}, int64(1)
		r.must(cuda.CopyIn(ctx, c, a, values))
		clear(values)
		for range 40 {
			r.must(cuda.AllReduce(ctx, c, b, a, collective.Sum))
			r.must(cuda.SendRecv(ctx, c, a, (r.id+1)%r.size, b, (r.id+r.size-1)%r.size))
			scale *= int64(r.size)
		}
		if r.id == 0 { // no other rank has to wait
			r.must(cuda.Copy(ctx, c, b, a))
			r.must(cuda.CopyOut(ctx, c, values, b))
			if want := []int64{scale, 2 * scale, 3 * scale}; !slices.Equal(values, want) {
				r.Fatalf("got %v; want %v", values, want)
			}
		}
		r.must(c.Close())
	})
}

func TestGroups(t *testing.T) {
	each(t, eachMode("0101"), func(r *rank) {
		whole, buf := r.join(), alloc[int32](r, 100)
		for _, color := range []int{r.id % 2, r.id / 2} { // within hosts, and across them
			group, err := r.host.Split(r.Context(), color, -r.id)
			r.must(err)
			c, err := cuda.Join(r.Context(), group, r.device, cuda.WithBackend(r.backend))
			r.must(err)
			if c.Rank() != group.Rank() || c.Size() != 2 {
				r.Fatalf("rank %d of %d; want %d of 2", c.Rank(), c.Size(), group.Rank())
			}
			r.must(group.Close())
			r.sumRanks(c, buf)
			s := floats[float32](r, c, reduce.Float32)
			s.rank = &rank{T: r.T, job: r.job, id: c.Rank(), size: 2, device: r.device}
			s.reductions(9, 1, collective.Sum, placement{})
			s.moves(9, 1, placement{})
			r.sumRanks(whole, buf)
			r.must(c.Close())
		}
		r.must(whole.Close())
	})
}
