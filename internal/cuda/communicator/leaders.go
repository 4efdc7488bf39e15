package communicator

import (
	"context"
	"errors"
	"slices"

	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/cuda/driver"
)

// runByLeaders completes a collective of one domain. Unless the buffers have to be staged,
// the other ranks give their GPU nothing to do.
func (r *ring) runByLeaders(ctx context.Context, call *Call, staged bool) error {
	if !staged {
		if err := r.lead(call, call.chunk); err != nil {
			return err
		}
		return r.sync(ctx, call)
	}

	for member, data := range r.data {
		r.srcs[member], r.dsts[member] = data, data.Add(r.half)
	}
	piece := pieceSize(r.half, call.mostChunks(r.c.size))
	for at := 0; at < call.chunk; at += piece {
		n := min(piece, call.chunk-at)
		for i := range call.srcChunks() {
			if err := r.c.copy(r.srcs[r.index].Add(i*n), call.Src.Ptr.Add(i*call.chunk+at), n); err != nil {
				return err
			}
		}
		err := r.sync(ctx, call)
		if err == nil {
			err = r.lead(call, n)
		}
		if err == nil {
			err = r.sync(ctx, call)
		}
		for i := 0; i < call.dstChunks() && err == nil; i++ {
			err = r.c.copy(call.Dst.Ptr.Add(i*call.chunk+at), r.dsts[r.index].Add(i*n), n)
		}
		if err != nil {
			return err
		}
	}
	return r.c.drain(ctx)
}

// lead enqueues this rank's work, if it is a leader, on buffers whose chunks have the given
// size. Each leader takes the same part of every chunk.
func (r *ring) lead(call *Call, chunk int) (err error) {
	leader := slices.Index(r.leaders, r.c.rank)
	if leader < 0 {
		return nil
	}
	at, n := divide(chunk, len(r.leaders), leader)
	// move makes one chunk of some ranks' dst from one chunk of some ranks' src.
	move := func(dsts []driver.Ptr, dstChunk int, srcs []driver.Ptr, srcChunk int) {
		r.targets = offset(r.targets, dsts, dstChunk*chunk+at)
		r.operands = offset(r.operands, srcs, srcChunk*chunk+at)
		if call.Kind.Reduces() {
			err = errors.Join(err, r.kernels.Reduce(r.targets, r.operands, n, call.Type, call.Op))
		} else {
			err = errors.Join(err, r.kernels.Copy(r.targets, r.operands[0], n))
		}
	}
	one := func(all []driver.Ptr, rank int) []driver.Ptr { return all[rank : rank+1] }
	dsts, srcs := r.dsts, r.srcs
	switch call.Kind {
	case wire.Reduce, wire.Gather:
		dsts = one(dsts, call.Root)
	case wire.Broadcast, wire.Scatter:
		srcs = one(srcs, call.Root)
	}

	for rank := range call.mostChunks(r.c.size) {
		switch call.Kind {
		case wire.ReduceScatter, wire.Scatter:
			move(one(dsts, rank), 0, srcs, rank)
		case wire.AllGather, wire.Gather:
			move(dsts, rank, one(srcs, rank), 0)
		case wire.AllToAll:
			for sender := range srcs {
				move(one(dsts, rank), sender, one(srcs, sender), rank)
			}
		default:
			move(dsts, 0, srcs, 0)
		}
	}
	return err
}

// offset fills buf with the addresses n bytes past each of all.
func offset(buf, all []driver.Ptr, n int) []driver.Ptr {
	buf = buf[:0]
	for _, p := range all {
		buf = append(buf, p.Add(n))
	}
	return buf
}

// stopLeaders enqueues the setting of the word that makes each leader's kernels do nothing.
// A leader that froze before its launch can then no longer reach this rank's buffers.
func (r *ring) stopLeaders() {
	one := r.network.slots[0].out
	view[uint64](one.Bytes)[0] = 1
	for _, leader := range r.leaders {
		_ = r.c.copy(r.windows[leader], one.Ptr, 8) // if the GPU has failed, so will quiesce
	}
}
