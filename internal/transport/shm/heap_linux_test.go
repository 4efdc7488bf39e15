package shm

import (
	"bytes"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

func bothHeaps(t *testing.T, test func(*testing.T, *Heap)) {
	fd, err := unix.MemfdCreate("heap", unix.MFD_CLOEXEC)
	if err == nil {
		err = unix.Ftruncate(fd, regionSize)
	}
	if err != nil {
		t.Fatal(err)
	}
	shared := newHeap(os.NewFile(uintptr(fd), "heap"), 1, 0)
	defer shared.close()
	t.Run("shared", func(t *testing.T) { test(t, shared) })
	t.Run("private", func(t *testing.T) { test(t, nil) })
}

func countMappings(t *testing.T) int {
	maps, err := os.ReadFile("/proc/self/maps")
	if err != nil {
		t.Fatal(err)
	}
	return bytes.Count(maps, []byte("\n"))
}

func TestSecondFreeReleasesNothing(t *testing.T) {
	bothHeaps(t, func(t *testing.T, h *Heap) {
		before := countMappings(t)
		var freed [][]byte
		for i := range 4*reservationUses + 10 {
			live, err := h.Alloc(1 + i%2*3*os.Getpagesize())
			if err != nil {
				t.Fatal(err)
			}
			if bytes.Count(live, []byte{0}) != len(live) {
				t.Fatalf("buffer %d is not zeroed", i)
			}
			stale := freed[max(0, i-2):]
			if i%500 == 0 {
				stale = freed
			}
			for _, buf := range stale {
				if Free(buf) == nil {
					t.Fatalf("a second Free succeeded while buffer %d was live", i)
				}
			}
			live[0], live[len(live)-1] = 1, 1
			if err := Free(live); err != nil {
				t.Fatal(err)
			}
			freed = append(freed, live)
		}
		if grown := countMappings(t) - before; grown > 40 {
			t.Errorf("%d freed buffers left %d mappings", len(freed), grown)
		}
	})
}

func TestFindWorksWhileAllocZeroes(t *testing.T) {
	bothHeaps(t, func(t *testing.T, h *Heap) {
		if h == nil {
			return
		}
		done := make(chan []byte)
		go func() {
			buf, _ := h.Alloc(64 << 20)
			done <- buf
		}()
		// A block is in the heap's lists before it is zeroed, and in blocks after.
		for seen := false; ; {
			select {
			case buf := <-done:
				if err := Free(buf); err != nil || !seen {
					t.Errorf("the lock was free while Alloc zeroed: %v; Free: %v", seen, err)
				}
				return
			default:
			}
			h.mu.Lock()
			for _, b := range h.byOffset {
				_, given := blocks.Load(address(b.memory))
				seen = seen || !given
			}
			h.mu.Unlock()
		}
	})
}
