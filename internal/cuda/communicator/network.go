package communicator

import (
	"context"
	"slices"

	"github.com/clusterenv/sdk/internal/cuda/driver"
	"github.com/clusterenv/sdk/internal/cuda/ptx"
)

// A network takes segments from the stream through the CPU and back. Its pinned memory has
// two slots: while the CPU exchanges one segment, the GPU uploads the last and downloads
// the next.
//
// In mode onDevice the proxy is the CPU's side. It and the stream wait for each other on
// flags, and it never calls CUDA, which may hold a lock until the stream is idle.
type network struct {
	r        *ring
	slots    [2]networkSlot
	segments uint64 // so far
	outgoing []byte // whole messages; only the CPU's side uses them
	incoming []byte
}

type networkSlot struct {
	out, in driver.Pinned
	filled  driver.Event // follows the latest download, unless flags do
}

func (n *network) open(r *ring) error {
	if n.r != nil {
		return nil
	}
	n.r = r
	// An all-to-all needs room for the least piece from each sender to each domain.
	resources, size := &r.c.resources, max(r.c.cfg.Segment, align*r.c.size*ptx.MaxRanks)
	for i := range n.slots {
		n.slots[i] = networkSlot{resources.pinned(size), resources.pinned(size), resources.event()}
	}
	return resources.err
}

// A pipeline is size bytes that go through the CPU, a piece at a time. Its functions get
// the piece's offset and length.
type pipeline struct {
	size, piece int
	download    func(out driver.Ptr, at, n int) error // enqueues the work that fills out
	exchange    func(ctx context.Context, in, out []byte, at, n int) error
	upload      func(in driver.Ptr, at, n int) error // enqueues the work that empties in
}

// run enqueues a pipeline. The stream's order keeps a slot from being used too early: the
// download into it follows the upload of the segment that had it before.
func (n *network) run(ctx context.Context, p pipeline) error {
	pieces, first := (p.size+p.piece-1)/p.piece, n.segments
	n.segments += uint64(pieces)
	locate := func(i int) (_ *networkSlot, at, size int) {
		return &n.slots[(first+uint64(i))%2], i * p.piece, min(p.piece, p.size-i*p.piece)
	}
	c, flags := n.r.c, n.r.mode == onDevice

	for i := 0; i <= pieces && pieces > 0; i++ {
		if i < pieces {
			slot, at, size := locate(i)
			err := p.download(slot.out.Ptr, at, size)
			if err == nil && !flags {
				err = c.gpu.Record(slot.filled, c.Stream)
			}
			if err != nil {
				return err
			}
		}
		if flags {
			if err := n.r.kernels.Proxy(first+uint64(min(i+1, pieces)), first+uint64(i)); err != nil {
				return err
			}
		}
		if i == 0 {
			continue
		}
		slot, at, size := locate(i - 1)
		err := n.onCPU(ctx, func(ctx context.Context) error {
			return n.exchange(ctx, slot, first+uint64(i), flags, func() error { return p.exchange(ctx, slot.in.Bytes, slot.out.Bytes, at, size) })
		})
		if err == nil {
			err = p.upload(slot.in.Ptr, at, size)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// onCPU runs work after that of the segments so far.
func (n *network) onCPU(ctx context.Context, work func(context.Context) error) error {
	if n.r.mode == onDevice {
		return n.r.c.submit(ctx, task{work: work})
	}
	return work(ctx)
}

// exchange runs f once a segment, counted from 1, is in its slot.
func (n *network) exchange(ctx context.Context, slot *networkSlot, segment uint64, flags bool, f func() error) error {
	c, status := n.r.c, n.r.status
	err := c.poll(ctx, func() (bool, error) {
		if !flags {
			return c.gpu.Reached(slot.filled)
		}
		// After a failed self-test the rails must still keep in step.
		return status.Filled() >= segment || status.Aborted() && c.life.Err() == nil, nil
	})
	if err == nil {
		err = f()
	}
	if err == nil {
		status.SetExchanged(segment)
	}
	return err
}

// messageThroughHost sends and receives with the host's own call, which also compares the
// two ends. It is one call for the whole message, since the directions of a SendRecv could
// not go in pieces without each waiting for the other.
func (r *ring) messageThroughHost(ctx context.Context, call *Call) error {
	c, n := r.c, &r.network
	dst, src, host := call.Dst, call.Src, hostCall{kind: call.Kind, typ: call.Type, to: call.To, from: call.From}
	nothing := func(driver.Ptr, int, int) error { return nil }
	err := n.run(ctx, pipeline{
		size: src.Size, piece: c.cfg.Segment, upload: nothing,
		download: func(out driver.Ptr, at, size int) error { return r.copy(out, src.Ptr.Add(at), size) },
		exchange: func(_ context.Context, _, out []byte, at, size int) error {
			n.outgoing = append(slices.Grow(n.outgoing[:at], src.Size-at), out[:size]...)
			return nil
		},
	})
	if err == nil {
		err = n.onCPU(ctx, func(ctx context.Context) error {
			n.incoming = slices.Grow(n.incoming[:0], dst.Size)[:dst.Size]
			return host.run(ctx, c.world, n.incoming, n.outgoing[:src.Size])
		})
	}
	if err != nil {
		return err
	}
	return n.run(ctx, pipeline{
		size: dst.Size, piece: c.cfg.Segment, download: nothing,
		exchange: func(_ context.Context, in, _ []byte, at, size int) error {
			copy(in[:size], n.incoming[at:])
			return nil
		},
		upload: func(in driver.Ptr, at, size int) error { return r.copy(dst.Ptr.Add(at), in, size) },
	})
}
