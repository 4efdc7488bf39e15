// Package cpu runs collectives on untyped buffers in host memory. Package
// schedule says what to do, and the executor here does it: through shared memory
// within a host, and over a transport between hosts.
//
// Every collective begins the same way, whatever its kind and size: the ranks
// of a host compare signatures in one barrier, and then the hosts do. Small data
// goes with them. So ranks that disagree always find out, and none finishes the call.
package cpu

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/clusterenv/sdk/internal/control"
	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/schedule"
	"github.com/clusterenv/sdk/internal/sys"
)

// ErrClosed is the error of a call on an engine that has been closed.
var ErrClosed = errors.New("the communicator is closed")

// An Engine is one rank of a world. It makes one call at a time.
type Engine struct {
	world      *control.World
	layout     *schedule.Layout
	tuning     Tuning
	rank, size int

	closed  atomic.Bool
	shrunk  atomic.Bool
	outcome atomic.Pointer[wire.Fault] // the fault as the caller first saw it

	busy    sync.Mutex // held during a call; it guards what follows
	monitor monitor
	host    host
	exec    executor
	plan    *schedule.Plan
	offsets [2][]int // of the uneven blocks of the source and of the destination
}

// Rank returns this rank.
func (e *Engine) Rank() int { return e.rank }

// Size returns the number of ranks.
func (e *Engine) Size() int { return e.size }

// World returns the engine's control plane.
func (e *Engine) World() *control.World { return e.world }

// Peer describes rank, and reports whether it shares memory with this one.
func (e *Engine) Peer(rank int) (member control.Member, local bool) {
	return e.world.Member(rank), e.layout.HostOf(rank) == e.layout.HostOf(e.rank)
}

// ReducesInOneStep reports whether every reduction folds all ranks' operands in one pass of the kernel.
func (e *Engine) ReducesInOneStep() bool { return e.layout.Hosts() == 1 }

// Oversubscribed reports whether this rank competes with others for a CPU or a thread.
func (e *Engine) Oversubscribed() bool { return e.monitor.ranksPerCPU > 1 }

// Waited returns how long this rank has waited for each other. A wait for several counts for each.
func (e *Engine) Waited() []time.Duration {
	waited := make([]time.Duration, e.size)
	for rank := range waited {
		waited[rank] = time.Duration(e.monitor.waitedFor[rank].Load())
	}
	return waited
}

// WaitedIn returns how long this rank has waited in calls whose signature has the given kind.
func (e *Engine) WaitedIn(kind wire.CallKind) time.Duration {
	return time.Duration(e.monitor.waitedIn[kind].Load())
}

// Alloc returns size > 0 bytes that this host's ranks can read in place. See shm.Free.
func (e *Engine) Alloc(size int) ([]byte, error) {
	if e.closed.Load() {
		return nil, ErrClosed
	}
	buf, err := e.host.Heap.Alloc(size)
	return buf, sys.ExplainLimit(err)
}

// Do makes a collective call.
//
// Invalid arguments leave the world intact, but the call counts as made: if the
// other ranks make it in earnest, they learn of the mismatch.
func (e *Engine) Do(ctx context.Context, a *Args) error {
	if err := e.acquire(ctx); err != nil {
		return err
	}
	m := &e.monitor
	var shape schedule.Shape
	invalid := a.prepare(&shape, e.rank, e.size)
	a.sign(&m.call, &shape)
	m.call.Seq = m.status.entered.Add(1)
	if invalid != nil {
		m.status.refuse(m.call)
		_ = e.release(nil)
		return e.errInvalid(m.call.Kind, invalid)
	}
	if ctx.Err() != nil {
		return e.release(m.interrupted())
	}

	if shape.Uneven {
		return e.release(e.doUneven(a, &shape))
	}
	length := shape.Len // of the source, also on a rank that has none
	if shape.Kind.SplitsSrc() {
		length *= e.size
	}
	if e.exec.oneHost && length <= e.tuning.Short {
		return e.release(e.host.inOneBarrier(a, &shape, length))
	}
	return e.release(e.bySchedule(a, &shape, 0))
}

func (e *Engine) errInvalid(kind wire.CallKind, err error) error {
	return fmt.Errorf("%v on rank %d: %w", kind, e.rank, err)
}

func (e *Engine) doUneven(a *Args, shape *schedule.Shape) (err error) {
	e.offsets[0], e.offsets[1] = a.offsets(e.offsets[0], a.SrcCounts), a.offsets(e.offsets[1], a.DstCounts)
	shape.SrcOffsets, shape.DstOffsets = e.offsets[0], e.offsets[1]
	checksum := e.checksum(shape, 0, e.size)
	if e.exec.oneHost && max(len(a.Src), len(a.Dst)) <= e.tuning.Short {
		err = e.host.unevenInOneBarrier(a, shape, checksum)
	} else {
		err = e.bySchedule(a, shape, checksum)
	}
	if errors.Is(err, errUnlike) {
		err = e.bySchedule(a, shape, checksum)
	}
	if errors.Is(err, errCounts) {
		return e.findDisagreement(shape, a.elemSize())
	}
	return err
}

func (e *Engine) bySchedule(a *Args, shape *schedule.Shape, checksum uint64) error {
	e.exec.reducer, e.exec.divisor = a.arithmetic(shape.Kind.Terms(e.rank, e.size))
	sharedSrc, sharedDst := e.host.locate(a.Src, a.Dst, checksum)
	e.plan.Start(shape, sharedSrc, sharedDst)
	return e.exec.runPlan(e.plan, a.Dst, a.Src)
}

// Err returns the world's first fault, ErrClosed, or nil.
func (e *Engine) Err() error { return e.errFor(context.Background()) }

func (e *Engine) errFor(ctx context.Context) error {
	if e.world.Fault() == nil {
		if e.closed.Load() {
			return ErrClosed
		}
		return nil
	}
	if e.outcome.Load() == nil {
		fault := e.world.Settle()
		if fault.Cause == nil { // of ranks that are cancelled together, each should hear of its own context
			fault.Cause = ctx.Err()
		}
		e.outcome.CompareAndSwap(nil, fault)
	}
	return e.outcome.Load()
}

// Abort fails the world for a reason of this rank's own, and returns Err.
func (e *Engine) Abort(what string, cause error) error {
	if !e.closed.Load() {
		_ = e.world.Quit(what, cause)
	}
	return e.Err()
}

// acquire begins a call, which release must end.
func (e *Engine) acquire(ctx context.Context) error {
	if !e.busy.TryLock() {
		// Their order could differ between ranks, which no signature would show.
		return e.Abort("was called from two goroutines at once; make one call at a time, or queue them with Go", nil)
	}
	if e.world.Fault() != nil || e.closed.Load() {
		e.busy.Unlock()
		return e.errFor(ctx)
	}
	e.monitor.ctx = ctx
	return nil
}

// release ends a call. An error at this point has always failed the world.
func (e *Engine) release(err error) error {
	m := &e.monitor
	ctx := m.ctx
	m.ctx = nil
	if m.status.blocked.Kind != wire.NoCall {
		m.status.block(wire.Call{})
	}
	if err != nil {
		e.host.Abandon()
		err = e.errFor(ctx)
	}
	e.busy.Unlock()
	return err
}

// Close leaves the world and releases everything but the buffers from Alloc.
func (e *Engine) Close() {
	if e.closed.Swap(true) {
		return
	}
	if !e.busy.TryLock() {
		_ = e.world.Leave(ErrClosed)
		e.busy.Lock()
	}
	defer e.busy.Unlock()
	e.world.Close()
	e.exec.conns.close()
	e.host.Close()
}
