package collective_test

import (
	"errors"
	"fmt"
	"math/bits"
	"os"
	"runtime"
	"runtime/debug"
	"strings"
	"testing"

	"go.uber.org/goleak"
	"golang.org/x/sys/unix"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/internal/testenv/lab"
)

func descriptors(t testing.TB) int {
	entries, err := os.ReadDir("/proc/self/fd")
	if err != nil {
		t.Fatal(err)
	}
	return len(entries)
}

func procFile(t testing.TB, name string) string {
	text, err := os.ReadFile("/proc/self/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// memoryInUse returns this process's memory, with pages that are mapped several times counted once.
func memoryInUse(t testing.TB) (bytes int) {
	debug.FreeOSMemory()
	_, rest, _ := strings.Cut(procFile(t, "smaps_rollup"), "\nPss:")
	if _, err := fmt.Sscan(rest, &bytes); err != nil {
		t.Fatal(err)
	}
	return bytes << 10
}

// everyCall makes each kind of call that is asked for, on buffers with n elements for each rank.
func everyCall(c *collective.Comm, kinds []string, dst, src []float32, n int) error {
	all := n * c.Size()
	for _, kind := range kinds {
		dst, src := dst[:all], src[:all]
		switch kind {
		case "AllGather", "Gather":
			src = src[:n]
		case "ReduceScatter", "Scatter":
			dst = dst[:n]
		}
		if err := makeCall(c, testCall{Kind: kind, Root: 1}, dst, src); err != nil {
			return err
		}
	}
	return nil
}

func TestCloseLeaksNothing(t *testing.T) {
	newWorld(t, "aa").close() // the runtime opens its poller
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	before := descriptors(t)
	for _, fail := range []bool{false, true} {
		w := newWorld(t, "aabbc")
		w.must(t, func(c *collective.Comm) error {
			buf, err := collective.Alloc[float32](c, 10*10_000)
			if err != nil {
				return err
			}
			part, err := c.Split(t.Context(), c.Rank()%2, 0)
			if err != nil {
				return err
			}
			return errors.Join(everyCall(c, kinds, buf, buf[len(buf)/2:], 10_000), part.Close(), collective.Free(buf), c.Barrier(t.Context()))
		})
		if fail {
			w.must(t, func(c *collective.Comm) error {
				smaller, err := c.Shrink(t.Context())
				if err != nil {
					return err
				}
				return smaller.Close()
			})
		}
		w.close()
	}
	if after := descriptors(t); after > before {
		t.Errorf("%d descriptors before, %d after", before, after)
	}
	if maps := procFile(t, "maps"); strings.Contains(maps, "memfd:clusterenv") {
		t.Errorf("shared memory is still mapped:\n%s", maps)
	}
}

// allocationsInCalls counts the allocations so far that were made under makeCall,
// which leaves out the harness's and the heartbeats'.
func allocationsInCalls() (count int64) {
	for range 3 { // the profile lags by two collections
		runtime.GC()
	}
	n, _ := runtime.MemProfile(nil, true)
	records := make([]runtime.MemProfileRecord, n+1000)
	n, _ = runtime.MemProfile(records, true)
	for _, record := range records[:n] {
		for frames, more := runtime.CallersFrames(record.Stack()), true; more; {
			var frame runtime.Frame
			if frame, more = frames.Next(); strings.Contains(frame.Function, "makeCall") {
				count += record.AllocObjects
				break
			}
		}
	}
	return count
}

func TestSteadyCallsAllocateNothing(t *testing.T) {
	defer func(rate int) { runtime.MemProfileRate = rate }(runtime.MemProfileRate)
	runtime.MemProfileRate = 1
	for _, layout := range []string{"aaa", "abcd", "aabb"} {
		w := newWorld(t, layout)
		const largest, repeats = 30_000, 10
		buffers := [][]float32{alloc[float32](t, w[0], 2*largest*len(w))}
		for range w[1:] {
			buffers = append(buffers, make([]float32, 2*largest*len(w)))
		}
		allocations := func(times int) int64 {
			before := allocationsInCalls()
			w.must(t, func(c *collective.Comm) (err error) {
				for i, buf := 0, buffers[c.Rank()]; i < times && err == nil; i++ {
					for _, n := range []int{1, 500, largest} {
						err = errors.Join(err, everyCall(c, kinds, buf, buf[len(buf)/2:], n))
					}
				}
				return err
			})
			return allocationsInCalls() - before
		}
		// The runtime itself allocates now and then for a goroutine that blocks.
		// So does the first long wait for a peer, which may come in any round. What every call allocates shows in all.
		first, steady := allocations(1), allocations(repeats)
		for try := 0; try < 5 && steady >= repeats; try++ {
			steady = allocations(repeats)
		}
		if first == 0 || steady >= repeats {
			t.Errorf("%s: %d allocations at first, and %d in %d repeats", layout, first, steady, repeats)
		}
	}
}

func TestEngineMemoryIsBounded(t *testing.T) {
	if testing.Short() {
		t.Skip("moves gigabytes")
	}
	const layout, n = "aaaaaaaabbbbbbbb", 600_000 // 37 MiB a buffer, which is more than the bound
	buffers := make([][]float32, len(layout))
	for rank := range buffers {
		buffers[rank] = make([]float32, 2*n*len(layout))
		for i := range buffers[rank] {
			buffers[rank][i] = 1
		}
	}
	before := memoryInUse(t)
	w := newWorld(t, layout)
	w.must(t, func(c *collective.Comm) error {
		buf := buffers[c.Rank()]
		return everyCall(c, kinds, buf, buf[len(buf)/2:], n)
	})
	perRank := (memoryInUse(t) - before) / len(layout)
	runtime.KeepAlive(buffers)
	if t.Logf("%.1f MiB a rank", float64(perRank)/(1<<20)); perRank > 32<<20 {
		t.Error("that is over 32 MiB")
	}
}

func TestConnectionsAreLogarithmic(t *testing.T) {
	const size = 64
	before := descriptors(t)
	w := newWorld(t, strings.Repeat("a", size), collective.WithTransport("tcp"))
	logarithmic := []string{"AllReduce", "Reduce", "ReduceScatter", "AllGather", "Broadcast"}
	for _, n := range []int{1, 1000} {
		w.must(t, func(c *collective.Comm) error {
			return everyCall(c, logarithmic, make([]float32, n*size), make([]float32, n*size), n)
		})
	}
	// Eight or ten edges, up to 7 partners for each power of 8 in small calls, and two for each power of 2 in the rest.
	if perRank, limit := (descriptors(t)-before)/size, 6*bits.Len(size); perRank > limit {
		t.Errorf("%d descriptors a rank, want at most %d", perRank, limit)
	}
}

// The sources are mostly pages that were never written, so only the result takes memory.
func TestLongOver4GiB(t *testing.T) {
	lab.Long(t)
	const n = 4<<30 + 4099
	sparse := func() []byte {
		buf, err := unix.Mmap(-1, 0, n, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_NORESERVE)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = unix.Munmap(buf) })
		_ = unix.Madvise(buf, unix.MADV_HUGEPAGE) // only faster
		return buf
	}
	dst, srcs := sparse(), [][]byte{sparse(), sparse()}
	probes := []int{0, 1<<31 + 1, 1<<32 - 1, 1 << 32, n - 1}
	for _, layout := range []string{"aa", "ab"} {
		for i, at := range probes {
			dst[at], srcs[0][at], srcs[1][at] = 0, byte(i+1), 10
		}
		newWorld(t, layout).must(t, func(c *collective.Comm) error {
			return collective.Reduce(t.Context(), c, dst, srcs[c.Rank()], collective.Sum, 1)
		})
		for i, at := range probes {
			if dst[at] != byte(i+11) {
				t.Errorf("%s: element %d is %d", layout, at, dst[at])
			}
		}
	}
}
