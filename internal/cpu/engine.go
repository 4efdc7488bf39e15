// Package cpu runs collectives on untyped buffers: through shared memory
// within a host, and over TCP between hosts.
//
// Every collective begins the same way, whatever its kind and size: the ranks
// of a host compare signatures in one step, then the hosts do by recursive
// doubling. Small data rides along. So ranks that disagree always find out,
// and none of them finishes the call.
//
// A block is the part of a buffer that belongs to one rank, a chunk the part
// that belongs to one host, and a segment what moves in one go.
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
	"github.com/clusterenv/sdk/internal/cpu/reduce"
	"github.com/clusterenv/sdk/internal/sys"
	"github.com/clusterenv/sdk/internal/transport/shm"
	"github.com/clusterenv/sdk/internal/transport/tcp"
)

// ErrClosed is the error of a call on an engine that has been closed.
var ErrClosed = errors.New("the communicator is closed")

// An Engine is one rank of a world. It makes one call at a time.
type Engine struct {
	mesh   *control.World
	tuning Tuning
	topology
	group *shm.Group

	perCPU     float64 // ranks for each CPU that they may use
	goroutines bool    // more ranks are in this process than it has threads

	// The call in progress, and the memory that it may use, belong to whoever holds busy.
	busy       sync.Mutex
	ctx        context.Context
	call       wire.Call
	expected   wire.Call // the signature of the message being received
	reducer    *reduce.Reducer
	divisor    int
	unchecked  bool // this host's ranks have yet to compare signatures
	streaming  bool // results go past the cache
	graceEnd   time.Time
	yieldAgain time.Duration // since epoch
	terms      uint32        // of all the loans together
	loans      []loan
	operands   [][]byte
	legs       []leg
	bounds     []int
	frames     [2][]byte // outgoing and incoming: a signature and small data
	scratch    []byte
	packed     []byte
	links      map[int]*tcp.Link

	entered atomic.Uint64 // the number of collectives begun
	closed  atomic.Bool
	shrunk  atomic.Bool
	outcome atomic.Pointer[wire.Fault] // the fault as the caller first saw it

	// What heartbeats report. The holder of busy writes it, and may read it unlocked.
	reportMu         sync.Mutex
	blocked, refused wire.Call
	refusedSince     uint64
	partners         map[int]*partner
}

// Rank returns this rank.
func (e *Engine) Rank() int { return e.rank }

// Size returns the number of ranks.
func (e *Engine) Size() int { return e.size }

// Peer describes rank, and reports whether it shares memory with this one.
func (e *Engine) Peer(rank int) (member control.Member, local bool) {
	return e.mesh.Member(rank), int(e.hostOf[rank]) == e.host
}

// Alloc returns size > 0 bytes that this host's ranks can read in place. See shm.Free.
func (e *Engine) Alloc(size int) ([]byte, error) {
	if e.closed.Load() {
		return nil, ErrClosed
	}
	buf, err := e.group.Heap.Alloc(size)
	return buf, sys.ExplainLimit(err)
}

// Err returns the world's first fault, ErrClosed, or nil.
func (e *Engine) Err() error { return e.errFor(context.Background()) }

func (e *Engine) errFor(ctx context.Context) error {
	if e.mesh.Fault() == nil {
		if e.closed.Load() {
			return ErrClosed
		}
		return nil
	}
	if e.outcome.Load() == nil {
		fault := e.mesh.Settle()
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
		_ = e.mesh.Quit(what, cause)
	}
	return e.Err()
}

// acquire begins a call, which release must end.
func (e *Engine) acquire(ctx context.Context) error {
	if !e.busy.TryLock() {
		// Their order could differ between ranks, which no signature would show.
		return e.Abort("was called from two goroutines at once; make one call at a time, or queue them with Go", nil)
	}
	if e.mesh.Fault() != nil || e.closed.Load() {
		e.busy.Unlock()
		return e.errFor(ctx)
	}
	e.ctx = ctx
	return nil
}

// release ends a call. An error at this point has always failed the world.
func (e *Engine) release(err error) error {
	ctx := e.ctx
	e.ctx = nil
	if e.blocked.Kind != wire.NoCall {
		e.reportBlocked(wire.Call{})
	}
	if err != nil {
		e.group.Abandon()
		clear(e.operands)
		err = e.errFor(ctx)
	}
	e.busy.Unlock()
	return err
}

// interrupted fails the world, unless it has failed, because the call's context has ended.
func (e *Engine) interrupted() error {
	cause := Ended(e.ctx)
	if !errors.Is(e.ctx.Err(), context.DeadlineExceeded) {
		return e.mesh.Quit(fmt.Sprintf("gave up %v", e.call), cause)
	}
	fault := &wire.Fault{Kind: wire.Missing, Who: e.mesh.Claim(e.rank, fmt.Sprintf("reached its deadline in %v", e.call)), Cause: cause}
	if e.call.Kind.Collective() {
		fault.Seq = e.call.Seq
	} else if e.blocked.Kind != wire.NoCall {
		fault.Ranks = []int{int(e.blocked.Root)}
	}
	return e.mesh.Fail(fault)
}

// Ended returns ctx's error, with its cause if it has another.
func Ended(ctx context.Context) error {
	if cause := context.Cause(ctx); !errors.Is(cause, ctx.Err()) {
		return fmt.Errorf("%w: %w", ctx.Err(), cause)
	}
	return context.Cause(ctx)
}

// mismatch fails the world because rank is in a call that does not fit this one.
func (e *Engine) mismatch(rank int, theirs string) error {
	return e.mesh.Mismatch(e.call, rank, theirs)
}

// Close leaves the world and releases everything but the buffers from Alloc.
func (e *Engine) Close() {
	if e.closed.Swap(true) {
		return
	}
	if !e.busy.TryLock() {
		_ = e.mesh.Leave(ErrClosed)
		e.busy.Lock()
	}
	defer e.busy.Unlock()
	e.mesh.Close()
	for _, link := range e.links {
		link.Close()
	}
	for _, p := range e.partners {
		p.close()
	}
	e.group.Close()
}

// ReducesInOneStep reports whether every reduction folds all ranks' operands in one pass of the kernel.
func (e *Engine) ReducesInOneStep() bool { return len(e.hosts) == 1 }

// Oversubscribed reports whether this rank competes with others for a CPU or a thread.
func (e *Engine) Oversubscribed() bool { return e.perCPU > 1 }

// Waited returns how long this rank has waited for each other.
func (e *Engine) Waited() []time.Duration { return make([]time.Duration, e.size) }
