package communicator

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/cuda/driver"
	"github.com/clusterenv/sdk/internal/cuda/nccl"
	"github.com/clusterenv/sdk/internal/cuda/ptx"
)

// abortGrace is how long an abort waits for a call to come back out of NCCL. One that takes
// longer is waiting for a peer, and only the abort will end it.
const abortGrace = time.Second

// ncclBackend calls NCCL on the caller's own thread. Its communicator is a blocking one,
// as PyTorch's is, since NCCL starts a thread for every call on the other kind.
type ncclBackend struct {
	c *Comm

	inside   sync.Mutex // held in NCCL; nobody enters once the Comm has ended
	comm     nccl.Comm
	freed    chan error // gets the result of its Destroy or Abort; nil if there is no communicator
	messages []nccl.Message

	kernels   *ptx.Launcher
	scratch   Buffer // for an all-to-all in place and some averages; made at the first
	confirmer *confirmer
}

var ncclOps = [...]nccl.Op{
	collective.Sum: nccl.Sum, collective.Prod: nccl.Prod, collective.Min: nccl.Min, collective.Max: nccl.Max, collective.Avg: nccl.Avg,
}

func (b *ncclBackend) start(ctx context.Context, lib nccl.Library, hellos []hello) error {
	c := b.c
	if c.size > 1 {
		common, err := c.device.common()
		if err != nil {
			return err
		}
		b.kernels = ptx.NewLauncher(c.gpu, c.device.Device, c.Stream, common, nil)
		if b.confirmer, err = newConfirmer(ctx, c, b.kernels); err != nil {
			return err
		}
	}
	test, err := c.newSelfTest(ctx)
	if err != nil {
		return err
	}
	// This comes last, so that no rank enters NCCL to wait for one that has failed already.
	id, err := nccl.ShareID(ctx, c.world, lib)
	if err != nil {
		return err
	}
	if err := b.connect(ctx, lib, id); err != nil {
		return fmt.Errorf("%w; NCCL_DEBUG=WARN shows more, and the ring works without NCCL", err)
	}
	c.health.Store(new(b.health))
	siblings.willWait(c, hellos)
	c.Reason += "; rank 0 has it from " + hellos[0].NCCLPath

	siblings.launching.RLock()
	err = b.run(ctx, test.allReduce(0))
	siblings.launching.RUnlock()
	if err != nil {
		return err
	}
	if err := c.wait(ctx); err != nil {
		return err
	}
	return test.verify(ctx)
}

// connect makes the communicator, on a goroutine that frees it when the Comm ends. A healthy
// one is not aborted, since that stops its proxy thread, through which a neighbour may be
// sending to other hosts (PXN). Nothing can interrupt the initialisation, so if the caller
// gives up, the goroutine stays until NCCL returns.
func (b *ncclBackend) connect(ctx context.Context, lib nccl.Library, id nccl.ID) error {
	c := b.c
	type result struct {
		comm nccl.Comm
		err  error
	}
	started, freed := make(chan result, 1), make(chan error, 1)
	go func() {
		if err := c.gpu.Enter(); err != nil {
			started <- result{nil, err}
			return
		}
		defer c.gpu.Leave()
		comm, err := lib.Init(c.life, id, c.rank, c.size)
		if started <- (result{comm, err}); err != nil {
			return
		}
		<-c.life.Done()
		if pollBriefly(abortGrace, func() (bool, error) { return b.inside.TryLock(), nil }) == nil {
			defer b.inside.Unlock()
		}
		if c.closedHealthy.Load() {
			freed <- comm.Destroy()
		} else {
			freed <- comm.Abort()
		}
	}()
	select {
	case r := <-started:
		if r.err == nil {
			b.comm, b.freed = r.comm, freed
		}
		return r.err
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-c.life.Done():
		return c.Err()
	}
}

// health returns the error that NCCL has met in the background, if it may have work.
func (b *ncclBackend) health() error {
	if b.confirmer == nil || !b.confirmer.inFlight() || !b.inside.TryLock() {
		return nil
	}
	defer b.inside.Unlock()
	if err := b.enter(); err != nil {
		return err
	}
	defer b.c.gpu.Leave()
	return b.comm.Err()
}

// enter must be called with inside held.
func (b *ncclBackend) enter() error {
	if b.c.life.Err() != nil {
		return b.c.Err()
	}
	return b.c.gpu.Enter()
}

func (b *ncclBackend) run(ctx context.Context, call *Call) error {
	c := b.c
	if c.size == 1 {
		call.Op = collective.Sum // a copy; NCCL 2.19 to 2.29.3 would leave the end of an average unwritten
		return b.issue(call)
	}
	if err := b.confirmer.before(ctx, call); err != nil {
		return err
	}
	if err := c.compareBeside(ctx, call); err != nil {
		return err
	}
	var err error
	switch {
	case call.swapsInPlace():
		err = b.allToAllInPlace(call)
	case call.averages() && !ncclCanAverage(call.Type, c.size):
		err = b.average(call)
	default:
		err = b.issue(call)
	}
	if err != nil {
		return err
	}
	return b.confirmer.after(ctx, call)
}

// issue passes a call to NCCL as it is.
func (b *ncclBackend) issue(call *Call) error {
	b.inside.Lock()
	defer b.inside.Unlock()
	if err := b.enter(); err != nil {
		return err
	}
	defer b.c.gpu.Leave()

	s, dst, src := b.c.Stream, call.Dst.Ptr, call.Src.Ptr
	count, t, op := call.chunk/call.Type.Size(), nccl.TypeOf(call.Type), ncclOps[call.Op]
	switch call.Kind {
	case wire.AllReduce:
		return b.comm.AllReduce(s, dst, src, count, t, op)
	case wire.Reduce:
		return b.comm.Reduce(s, dst, src, count, t, op, call.Root)
	case wire.ReduceScatter:
		return b.comm.ReduceScatter(s, dst, src, count, t, op)
	case wire.AllGather:
		return b.comm.AllGather(s, dst, src, count, t)
	case wire.Broadcast:
		return b.comm.Broadcast(s, dst, count, t, call.Root)
	default:
		return b.comm.Exchange(s, b.asMessages(call))
	}
}

// asMessages spells out a call that NCCL lacks before 2.28.
func (b *ncclBackend) asMessages(call *Call) []nccl.Message {
	rank, chunk, all := b.c.rank, call.chunk, b.messages[:0]
	add := func(peer int, out, in driver.Ptr, size int) {
		if peer == rank && out == in || size == 0 {
			return
		}
		if out != 0 {
			all = append(all, nccl.Message{Ptr: out, Size: size, Peer: peer, Send: true})
		}
		if in != 0 {
			all = append(all, nccl.Message{Ptr: in, Size: size, Peer: peer})
		}
	}
	// chunkFor returns the chunk of buf that concerns a peer, or 0 if there is none.
	chunkFor := func(peer int, buf Buffer, onlyRoot bool) driver.Ptr {
		switch {
		case buf.Size == 0 || onlyRoot && peer != call.Root:
			return 0
		case onlyRoot:
			return buf.Ptr
		}
		return buf.Ptr.Add(peer * chunk)
	}
	if call.Kind.Collective() {
		for peer := range b.c.size {
			add(peer, chunkFor(peer, call.Src, call.Kind == wire.Gather), chunkFor(peer, call.Dst, call.Kind == wire.Scatter), chunk)
		}
	} else {
		add(call.To, call.Src.Ptr, 0, call.Src.Size)
		add(call.From, 0, call.Dst.Ptr, call.Dst.Size)
	}
	b.messages = all
	return all
}

// allToAllInPlace sends from a copy. It takes one exchange, as on the ranks that are not in place.
func (b *ncclBackend) allToAllInPlace(call *Call) error {
	scratch, err := b.reserve(call.Src.Size)
	if err == nil {
		err = b.c.copy(scratch, call.Src.Ptr, call.Src.Size)
	}
	if err != nil {
		return err
	}
	call.Src.Ptr = scratch
	return b.issue(call)
}

// reserve returns scratch memory. What it outgrows stays until Close, since a graph may use it.
func (b *ncclBackend) reserve(size int) (driver.Ptr, error) {
	if size > b.scratch.Size {
		b.scratch = b.c.resources.memory(max(size, 2*b.scratch.Size))
	}
	return b.scratch.Ptr, b.c.resources.err
}

func (b *ncclBackend) confirm(ctx context.Context) error {
	if b.confirmer == nil {
		return nil
	}
	return b.confirmer.wait(ctx)
}

// flush has nothing to do, since a send is confirmed only once it has been received.
func (b *ncclBackend) flush() error { return nil }

func (b *ncclBackend) close() (err error) {
	// This comes first, so that a peer in a replay learns of it while NCCL waits for that peer.
	if b.confirmer != nil {
		err = b.confirmer.comm.Close()
	}
	if b.freed != nil {
		select {
		case freed := <-b.freed:
			err = errors.Join(err, freed)
		case <-time.After(closeGrace):
			// NCCL waits for the ranks that are connected to this one, and for graphs.
			// It goes on in the background, and meanwhile may still use the stream.
			b.c.resources.abandoned = true
		}
	}
	return errors.Join(err, b.c.quiesce())
}
