package communicator

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/clusterenv/sdk/internal/cuda/driver"
	"github.com/clusterenv/sdk/internal/cuda/ptx"
)

// align is what the kernels read at a time. Pieces and chunks start at multiples of it.
const align = 16

// pieceSize returns the bytes that each of n blocks may have of a room.
func pieceSize(room, n int) int { return max(room/n&^(align-1), align) }

// A stage is a Comm's streams, and the pinned memory between them and the CPU.
// There are two slots, so that the GPU can work on one and the CPU on the other.
type stage struct {
	gpu     driver.Context
	segment int
	main    driver.Stream // the Comm's
	upload  driver.Stream // for what arrives from the network
	idle    driver.Event  // for drain
	slots   [2]slot

	streams []driver.Stream // those that are in use
	undo    []func() error
}

type slot struct {
	out, in driver.Pinned // out is used on the main stream, in on upload
	filled  driver.Event  // follows the main stream's latest use of out
	emptied driver.Event  // follows upload's latest use of in
}

func (s *stage) open(gpu driver.Context, cfg Config, ranks int) (err error) {
	s.gpu, s.segment = gpu, cfg.Segment
	if cfg.Stream != nil {
		if s.main = *cfg.Stream; s.main == driver.PerThreadStream {
			return errors.New("the per-thread default stream cannot be used, since goroutines move between threads")
		}
		if owned, err := gpu.Owns(s.main); err != nil {
			return err
		} else if !owned {
			return fmt.Errorf("stream %#x is not in the primary context of this GPU; pick the GPU that the framework uses", s.main)
		}
	} else {
		s.main = acquire(s, &err, gpu.NewStream, gpu.DestroyStream)
	}
	s.upload = acquire(s, &err, gpu.NewStream, gpu.DestroyStream)
	s.idle = acquire(s, &err, gpu.NewEvent, gpu.DestroyEvent)

	// An all-to-all needs room for the least piece from each sender to each island.
	size := max(s.segment, align*ranks*ptx.MaxRanks)
	pin := func() (driver.Pinned, error) { return gpu.AllocPinned(size) }
	for i := range s.slots {
		s.slots[i] = slot{
			out:     acquire(s, &err, pin, gpu.FreePinned),
			in:      acquire(s, &err, pin, gpu.FreePinned),
			filled:  acquire(s, &err, gpu.NewEvent, gpu.DestroyEvent),
			emptied: acquire(s, &err, gpu.NewEvent, gpu.DestroyEvent),
		}
	}
	if err == nil {
		s.streams = []driver.Stream{s.main, s.upload}
	}
	return err
}

// acquire makes something that close will release, unless *err is already set.
func acquire[T any](s *stage, err *error, create func() (T, error), release func(T) error) (v T) {
	if *err != nil {
		return v
	}
	if v, *err = create(); *err == nil {
		s.undo = append(s.undo, func() error { return release(v) })
	}
	return v
}

// quiesce waits a while for both streams. If it fails, the GPU may yet touch what
// they were given, and leaking that is the safe choice.
func (s *stage) quiesce() error {
	ctx, cancel := context.WithTimeout(context.Background(), closeGrace)
	defer cancel()
	for len(s.streams) > 0 {
		if err := s.drain(ctx, s.streams[0]); err != nil {
			s.abandon()
			return fmt.Errorf("waiting for the stream: %w", err)
		}
		s.streams = s.streams[1:]
	}
	return nil
}

// abandon leaves close nothing to do.
func (s *stage) abandon() { s.streams, s.undo = nil, nil }

func (s *stage) close() error {
	err := s.quiesce()
	if err != nil {
		return err
	}
	for _, release := range s.undo {
		err = errors.Join(err, release())
	}
	return err
}

// drain waits for the work that is now on a stream.
func (s *stage) drain(ctx context.Context, stream driver.Stream) error {
	if err := s.gpu.Record(s.idle, stream); err != nil {
		return err
	}
	return s.await(ctx, s.idle)
}

func (s *stage) await(ctx context.Context, e driver.Event) error {
	return poll(ctx, func() (bool, error) { return s.gpu.Reached(e) })
}

// poll waits until done is true, since a context cannot interrupt a call that
// blocks in C. It spins at first, then naps for a small part of the time so far.
func poll(ctx context.Context, done func() (bool, error)) error {
	const (
		spinFor    = 200 * time.Microsecond
		napDivisor = 32
		longestNap = time.Millisecond
	)
	for start := time.Now(); ; {
		if ok, err := done(); ok || err != nil {
			return err
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if waited := time.Since(start); waited < spinFor {
			runtime.Gosched()
		} else {
			// time.Sleep would round a short nap up to a millisecond.
			nap := unix.NsecToTimeval(int64(min(waited/napDivisor, longestNap)))
			_, _ = unix.Select(0, nil, nil, nil, &nap)
		}
	}
}

// A relay takes size bytes through the CPU, a piece at a time. Its functions get
// the piece's offset and length.
type relay struct {
	size, piece int
	// download enqueues, on the main stream, the work that fills out.
	download func(out driver.Ptr, at, n int) error
	// exchange reads out and writes in.
	exchange func(in, out []byte, at, n int) error
	// upload, if there is one, enqueues on the upload stream the work that empties in.
	upload func(in driver.Ptr, at, n int) error
}

// run completes a relay. While the CPU exchanges one piece, the GPU downloads the
// next and uploads the last. An upload starts only after its piece's download,
// and so after whatever was on the main stream before.
func (s *stage) run(ctx context.Context, r relay) error {
	pieces := (r.size + r.piece - 1) / r.piece
	locate := func(i int) (_ *slot, at, n int) {
		return &s.slots[i%len(s.slots)], i * r.piece, min(r.piece, r.size-i*r.piece)
	}
	download := func(i int) error {
		if i >= pieces {
			return nil
		}
		slot, at, n := locate(i)
		if err := r.download(slot.out.Ptr, at, n); err != nil {
			return err
		}
		return s.gpu.Record(slot.filled, s.main)
	}

	if err := download(0); err != nil {
		return err
	}
	for i := range pieces {
		slot, at, n := locate(i)
		if err := download(i + 1); err != nil {
			return err
		}
		if err := s.await(ctx, slot.filled); err != nil {
			return err
		}
		if err := s.await(ctx, slot.emptied); err != nil {
			return err
		}
		if err := r.exchange(slot.in.Bytes, slot.out.Bytes, at, n); err != nil {
			return err
		}
		if r.upload == nil {
			continue
		}
		if err := r.upload(slot.in.Ptr, at, n); err != nil {
			return err
		}
		if err := s.gpu.Record(slot.emptied, s.upload); err != nil {
			return err
		}
	}
	return s.drain(ctx, s.upload)
}

// copyIn enqueues a copy from ordinary memory, which it is done with on return.
func (s *stage) copyIn(ctx context.Context, dst driver.Ptr, src []byte) error {
	for i := 0; len(src) > 0; i++ {
		slot := &s.slots[i%len(s.slots)]
		if err := s.await(ctx, slot.filled); err != nil {
			return err
		}
		n := copy(slot.out.Bytes[:s.segment], src)
		if err := s.gpu.Copy(s.main, dst, slot.out.Ptr, n); err != nil {
			return err
		}
		if err := s.gpu.Record(slot.filled, s.main); err != nil {
			return err
		}
		dst, src = dst.Add(n), src[n:]
	}
	return nil
}

// copyOut copies to ordinary memory, after the work on the main stream.
func (s *stage) copyOut(ctx context.Context, dst []byte, src driver.Ptr) error {
	return s.run(ctx, relay{
		size: len(dst), piece: s.segment,
		download: func(out driver.Ptr, at, n int) error { return s.gpu.Copy(s.main, out, src.Add(at), n) },
		exchange: func(_, out []byte, at, n int) error {
			copy(dst[at:], out[:n])
			return nil
		},
	})
}
