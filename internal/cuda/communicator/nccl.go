package communicator

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/internal/cuda/driver"
	"github.com/clusterenv/sdk/internal/cuda/nccl"
	"github.com/clusterenv/sdk/internal/cuda/ptx"
)

// ncclBackend drives a non-blocking NCCL communicator with two goroutines.
//
// serve is the only one inside NCCL, as an abort requires, and callers never
// block in C behind it.
//
// confirm exists because a finished kernel proves nothing: when a rank aborts, its
// kernels skip their work but still signal their peers, which finish with garbage.
// So a call counts only once every rank has seen it finish before any failure.
// That is settled in the background, so that Wait is not a collective.
type ncclBackend struct {
	c       *Comm
	witness *collective.Comm // for confirm
	latest  driver.Event     // follows the latest call on the stream
	kernels *ptx.Launcher
	window  Buffer // for an all-to-all in place and some averages; made at the first

	requests chan func(nccl.Comm) error
	results  chan error
	workers  sync.WaitGroup
	abortErr error

	enqueued, confirmed atomic.Int64  // calls
	onEnqueue           chan struct{} // wakes confirm
	onConfirm           chan struct{} // wakes wait
}

var ncclOps = map[collective.Op]nccl.Op{
	collective.Sum: nccl.Sum, collective.Prod: nccl.Prod, collective.Min: nccl.Min, collective.Max: nccl.Max, collective.Avg: nccl.Avg,
}

func (b *ncclBackend) start(ctx context.Context, lib nccl.Library) (err error) {
	c := b.c
	if b.witness, err = c.world.Split(ctx, 0, c.rank); err != nil {
		return err
	}
	if b.latest, err = c.gpu.NewEvent(); err != nil {
		return err
	}
	common, err := c.device.common()
	if err != nil {
		return err
	}
	b.kernels = ptx.NewLauncher(c.gpu, c.device.Device, c.Stream, common, nil)
	id, err := ShareID(ctx, c.world, lib)
	if err != nil {
		return err
	}

	b.requests, b.results = make(chan func(nccl.Comm) error), make(chan error, 1)
	b.onEnqueue, b.onConfirm = make(chan struct{}, 1), make(chan struct{}, 1)
	b.workers.Go(b.confirm)
	b.workers.Go(func() {
		runtime.LockOSThread() // for good: NCCL's state on the thread ends with it
		if err := c.gpu.Enter(); err != nil {
			c.fail(err)
			return
		}
		defer c.gpu.Leave()
		b.serve(lib, id)
	})
	if err := b.result(ctx); err != nil {
		return cause(ctx, fmt.Errorf("%w; NCCL_DEBUG=WARN shows more, and the ring works without NCCL", err))
	}
	return nil
}

// ShareID returns a new id from rank 0.
func ShareID(ctx context.Context, host *collective.Comm, lib nccl.Library) (id nccl.ID, err error) {
	if host.Rank() == 0 {
		if id, err = lib.NewID(); err != nil {
			return id, err
		}
	}
	err = collective.Broadcast(ctx, host, id[:], 0)
	return id, err
}

// serve makes the communicator, runs requests until the Comm ends, and aborts.
// That is the way to close a healthy one too: all of its calls are confirmed by
// then, and an abort stops its kernels whatever the other ranks do.
func (b *ncclBackend) serve(lib nccl.Library, id nccl.ID) {
	c := b.c
	comm, err := lib.Init(id, c.rank, c.size, false)
	if comm != nil {
		defer func() { b.abortErr = comm.Abort() }()
	}
	reply := func(err error) {
		if err == nil {
			err = poll(c.life, comm.Settled)
		}
		b.results <- err
	}
	reply(err)

	tick := time.NewTicker(watchInterval)
	defer tick.Stop()
	for c.life.Err() == nil {
		select {
		case request := <-b.requests:
			reply(request(comm))
		case <-tick.C:
			// With nothing in flight, an error only means that a peer has closed.
			if b.confirmed.Load() < b.enqueued.Load() {
				if _, err := comm.Settled(); err != nil {
					c.fail(cause(c.life, err))
				}
			}
		case <-c.life.Done():
		}
	}
}

// submit returns once a request has reached the stream. If it fails the Comm
// ends, so at most one result is ever left unread.
func (b *ncclBackend) submit(ctx context.Context, request func(nccl.Comm) error) error {
	select {
	case b.requests <- request:
		return b.result(ctx)
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (b *ncclBackend) result(ctx context.Context) error {
	select {
	case err := <-b.results:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (b *ncclBackend) staged(call *Call) bool {
	return call.Kind == AllToAll && call.Dst.Ptr == call.Src.Ptr
}

func (b *ncclBackend) run(ctx context.Context, call *Call, staged bool) (err error) {
	issue := func(call *Call) error {
		return b.submit(ctx, func(comm nccl.Comm) error { return Issue(comm, b.c.Stream, call, b.c.size) })
	}
	averages := call.reduces() && call.Op == collective.Avg
	switch {
	case staged:
		err = b.allToAllStaged(ctx, call)
	case averages && b.c.size == 1: // NCCL 2.19 to 2.29.3 would leave the last elements unwritten
		call.Op = collective.Sum
		err = issue(call)
	case averages && !ncclCanAverage(call.Type, b.c.size):
		err = b.average(call, issue)
	default:
		err = issue(call)
	}
	if err != nil {
		return err
	}
	if err := b.c.gpu.Record(b.latest, b.c.Stream); err != nil {
		return err
	}
	b.enqueued.Add(1)
	wake(b.onEnqueue)
	return nil
}

// Issue passes a call to NCCL as it is. An all-to-all must not be in place.
func Issue(comm nccl.Comm, s driver.Stream, call *Call, ranks int) error {
	dst, src, chunk := call.Dst.Ptr, call.Src.Ptr, call.chunk(ranks)
	count, t := chunk/call.Type.Size(), nccl.TypeOf(call.Type)
	switch call.Kind {
	case AllReduce:
		return comm.AllReduce(s, dst, src, count, t, ncclOps[call.Op])
	case ReduceScatter:
		return comm.ReduceScatter(s, dst, src, count, t, ncclOps[call.Op])
	case AllGather:
		return comm.AllGather(s, dst, src, count, t)
	case Broadcast:
		return comm.Broadcast(s, dst, count, t, call.Root)
	default:
		return comm.AllToAll(s, dst, src, chunk, chunk)
	}
}

func (b *ncclBackend) openWindow() (_ driver.Ptr, err error) {
	if c := b.c; b.window.Size == 0 {
		b.window, err = c.device.Alloc(max(c.cfg.Window, 4*align*c.size), 1)
	}
	return b.window.Ptr, err
}

// allToAllStaged sends from the window, a piece of every chunk at a time.
func (b *ncclBackend) allToAllStaged(ctx context.Context, call *Call) (err error) {
	c := b.c
	chunk, piece := call.chunk(c.size), pieceSize(c.cfg.Window, c.size)
	window, err := b.openWindow()
	if err != nil {
		return err
	}
	for at := 0; at < chunk; at += piece {
		n := min(piece, chunk-at)
		for rank := range c.size {
			if err := c.gpu.Copy(c.Stream, window.Add(rank*n), call.Src.Ptr.Add(rank*chunk+at), n); err != nil {
				return err
			}
		}
		err := b.submit(ctx, func(comm nccl.Comm) error { return comm.AllToAll(c.Stream, call.Dst.Ptr.Add(at), window, n, chunk) })
		if err != nil {
			return err
		}
	}
	return nil
}

// confirm keeps the ranks agreed on how many calls have finished on all of them.
// One round covers all that were enqueued back to back.
func (b *ncclBackend) confirm() {
	c := b.c
	finished := make([]int64, 1)
	for {
		if finished[0] = b.enqueued.Load(); finished[0] == b.confirmed.Load() {
			select {
			case <-b.onEnqueue:
				continue
			case <-c.life.Done():
				return
			}
		}
		err := c.stage.await(c.life, b.latest)
		if err == nil {
			// Life ends before the abort, and this call checks it first.
			err = collective.AllReduce(c.life, b.witness, finished, finished, collective.Min)
		}
		if err != nil {
			c.fail(cause(c.life, err))
			return
		}
		b.confirmed.Store(finished[0])
		wake(b.onConfirm)
	}
}

func wake(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (b *ncclBackend) wait(ctx context.Context) error {
	for b.confirmed.Load() < b.enqueued.Load() {
		select {
		case <-b.onConfirm:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

func (b *ncclBackend) close() error {
	stopped := make(chan struct{})
	go func() {
		b.workers.Wait()
		close(stopped)
	}()
	var err error
	select {
	case <-stopped:
		err = b.abortErr
	case <-time.After(closeGrace):
		// The abort waits for the ranks that are connected to this one's proxy thread.
		// It goes on in the background, and meanwhile NCCL may still use the stream.
		b.c.stage.abandon()
		return b.witness.Close()
	}
	if b.witness != nil {
		err = errors.Join(err, b.witness.Close())
	}
	if b.latest != 0 {
		err = errors.Join(err, b.c.gpu.DestroyEvent(b.latest))
	}
	if b.window.owner != nil && b.c.stage.quiesce() == nil {
		err = errors.Join(err, b.window.owner.release())
	}
	return err
}
