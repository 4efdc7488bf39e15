package collective_test

import (
	"fmt"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/clusterenv/sdk/collective"
)

// BenchmarkSend streams messages through shared memory. The collectives are measured by benchmarks/compare.py.
func BenchmarkSend(b *testing.B) {
	for _, size := range []int{8, 16 << 10, 1 << 20, 16 << 20} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			w, bufs := newWorld(b, "aa"), [2][]byte{make([]byte, size), make([]byte, size)}
			b.SetBytes(int64(size))
			b.ResetTimer()
			w.must(b, func(c *collective.Comm) (err error) {
				move := collective.Recv[byte]
				if c.Rank() == 0 {
					move = collective.Send[byte]
				}
				for i := 0; i < b.N && err == nil; i++ {
					err = move(b.Context(), c, bufs[c.Rank()], 1-c.Rank())
				}
				return err
			})
		})
	}
}

// atDepth calls f below so many frames. Where the stack lies in its cache lines moves a short call's time by several percent.
//
//go:noinline
func atDepth(frames int, f func()) {
	if frames == 0 {
		f()
	} else {
		atDepth(frames-1, f)
	}
	runtime.KeepAlive(frames) // makes a frame an odd number of words
}

// compare times two calls in alternating batches, and reports each one's median and their median ratio.
func compare(b *testing.B, w world, batch int, base, other func(c *collective.Comm) error) {
	var times [2][]float64
	var ratios []float64
	b.ResetTimer()
	w.must(b, func(c *collective.Comm) (err error) {
		for round := 0; round < b.N && err == nil; round++ {
			for which, call := range []func(*collective.Comm) error{base, other} {
				start := time.Now()
				atDepth(round%16, func() {
					for i := 0; i < batch && err == nil; i++ {
						err = call(c)
					}
				})
				if c.Rank() == 0 {
					times[which] = append(times[which], float64(time.Since(start))/float64(batch))
				}
			}
			if c.Rank() == 0 {
				ratios = append(ratios, times[1][round]/times[0][round])
			}
		}
		return err
	})
	for unit, values := range map[string][]float64{"base-ns": times[0], "ns/op": times[1], "ratio": ratios} {
		b.ReportMetric(slices.Sorted(slices.Values(values))[len(values)/2], unit)
	}
}

// BenchmarkStats holds an allreduce of 8 bytes against one that is not counted.
func BenchmarkStats(b *testing.B) {
	for _, layout := range []string{"a", "aa"} {
		b.Run(layout, func(b *testing.B) {
			var bufs [2][64]float32
			ctx := b.Context()
			compare(b, newWorld(b, layout), 128,
				func(c *collective.Comm) error {
					return collective.UncountedAllReduce(ctx, c, bufs[c.Rank()][:2], bufs[c.Rank()][2:4], collective.Sum)
				},
				func(c *collective.Comm) error {
					return collective.AllReduce(ctx, c, bufs[c.Rank()][:2], bufs[c.Rank()][2:4], collective.Sum)
				})
		})
	}
}

// BenchmarkAvg holds Avg against Sum, on float32.
func BenchmarkAvg(b *testing.B) {
	for _, layout := range []string{"aa", "ab"} {
		for _, size := range []int{8, 4 << 10, 8 << 10, 64 << 10, 1 << 20, 16 << 20} {
			b.Run(fmt.Sprint(layout, "/", size), func(b *testing.B) {
				var dst, src [2][]float32
				for rank := range src {
					dst[rank], src[rank] = make([]float32, size/4), slices.Repeat([]float32{1.5}, size/4)
				}
				with := func(op collective.Op) func(*collective.Comm) error {
					return func(c *collective.Comm) error {
						return collective.AllReduce(b.Context(), c, dst[c.Rank()], src[c.Rank()], op)
					}
				}
				compare(b, newWorld(b, layout), min(1+(1<<20)/size, 32), with(collective.Sum), with(collective.Avg))
			})
		}
	}
}

// BenchmarkMessage holds the round trip of RecvMessage, which allocates, against that of RecvMessageInto.
func BenchmarkMessage(b *testing.B) {
	for _, size := range []int{8, 1 << 10, 64 << 10, 1 << 20} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			ctx, bufs := b.Context(), [2][]byte{make([]byte, size), make([]byte, size)}
			into := func(room int) func(*collective.Comm) error {
				return func(c *collective.Comm) (err error) {
					buf, peer := bufs[c.Rank()], 1-c.Rank()
					for sender := 0; sender < 2 && err == nil; sender++ {
						if c.Rank() == sender {
							err = collective.SendMessage(ctx, c, buf, peer, 0)
						} else {
							_, err = collective.RecvMessageInto(ctx, c, buf[:room], peer, 0)
						}
					}
					return err
				}
			}
			// A batch is long enough for several collections.
			compare(b, newWorld(b, "aa"), (16<<20)/max(size, 1<<10), into(size), into(0))
		})
	}
}
