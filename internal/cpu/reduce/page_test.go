package reduce

import (
	"math/rand/v2"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

// Guard bytes cannot show a stray read, which would fault at the edge of a
// shared mapping. Here it does.
func TestNoReadPastAPage(t *testing.T) {
	size := os.Getpagesize()
	pages, err := unix.Mmap(-1, 0, 3*size, unix.PROT_NONE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = unix.Munmap(pages) }()
	page := pages[size : 2*size]
	if err := unix.Mprotect(page, unix.PROT_READ); err != nil {
		t.Fatal(err)
	}
	forEachReducer(t, func(t *testing.T, r *Reducer, _ *rand.Rand) {
		for n := r.typ.Size(); n < 600; n += r.typ.Size() {
			dst, first, last := make([]byte, n), page[:n], page[size-n:]
			for _, src := range [][]byte{first, last} {
				r.Reduce(dst, [][]byte{src, src}, 1)
				r.ReduceStream(dst, [][]byte{src, src, src}, divisorsFor(r, 3)[0])
				Copy(dst, src)
				CopyStream(dst, src)
			}
			Narrow(Float16+r.typ%2, make([]uint16, n/4), elements[float32](last))
			Widen(Float16+r.typ%2, make([]float32, n/2), elements[uint16](last))
			if difference(Uint8, dst, last) != "" {
				t.Fatalf("%d zero bytes became %x", n, dst)
			}
		}
	})
}
