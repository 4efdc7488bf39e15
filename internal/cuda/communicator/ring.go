package communicator

import (
	"context"
	"errors"
	"slices"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/cuda/driver"
	"github.com/clusterenv/sdk/internal/cuda/ptx"
)

// A mode is how the ring's ranks wait for each other. It is the same on all of them.
type mode int

const (
	// onDevice: kernels wait, on flags in their peers' windows, and calls only enqueue.
	// Peers see only windows, since no host tells them where the caller's buffers are.
	onDevice mode = iota
	// byLeaders: ranks wait on the host, and one rank of each GPU runs the kernels for all.
	// Processes that share a GPU take turns on it, at over 100 us a turn.
	byLeaders
	// onHost: ranks wait on the host, and each runs its own kernels.
	onHost
)

// ring is the back end that needs only the driver.
//
// A rank that was given up for lost must not wake and spoil a buffer that is in use again.
// So a rank writes only flags into its peers' memory. The leaders are the exception, and
// their kernels stop at a word that every other rank sets when it closes after a failure.
type ring struct {
	c *Comm
	layout
	mode    mode
	leaders []int // the lowest rank of each GPU, in mode byLeaders
	// leadersMayWrite is set within a call, and stays so if the call fails.
	leadersMayWrite bool
	onePass         int  // as in Config
	hasSent         bool // the caller has sent a message through the window

	kernels   *ptx.Launcher
	status    *ptx.Status
	window    Buffer
	half      int // of the window's room for data
	peers     domain
	railComms []*collective.Comm // nil for those that others own, and all if alone
	network   network

	// By member.
	windows, data        []driver.Ptr // a window, and the room for data in it
	dsts, srcs, operands []driver.Ptr
	targets              []driver.Ptr
}

func (r *ring) run(ctx context.Context, call *Call) error {
	c := r.c
	switch {
	case c.size == 1:
		return c.copy(call.Dst.Ptr, call.Src.Ptr, call.Src.Size)
	case call.captured && (r.mode != onDevice || !r.alone()):
		return errors.New("the ring's calls can be captured in a graph only if all ranks are on one host and meet on the GPUs, " +
			"as Comm.Backend tells; end the capture first, or use NCCL")
	case !call.Kind.Collective() && (r.mode != onDevice || !r.alone()):
		return r.messageThroughHost(ctx, call)
	case r.mode == onDevice:
		if err := c.compareBeside(ctx, call); err != nil {
			return err
		}
		r.hasSent = r.hasSent || call.sends()
		return r.enqueue(ctx, call)
	}

	// Here peers use the caller's own buffers, so the calls must be known to match first.
	private := !call.Dst.exportable() || !call.Src.exportable() || call.swapsInPlace()
	_, private, err := c.comparer.collectives(ctx, []wire.Call{c.number(call)}, 1, private)
	if err != nil || call.chunk == 0 {
		return err
	}
	return r.runOnHost(ctx, call, r.stages(call, private))
}

// enqueue puts a call on the stream in mode onDevice.
func (r *ring) enqueue(ctx context.Context, call *Call) error {
	switch {
	case !call.Kind.Collective():
		return r.transfer(call)
	case call.chunk == 0:
		return nil
	case r.alone():
		return r.launchFused(call)
	}
	r.dsts[r.index], r.srcs[r.index] = call.Dst.Ptr, call.Src.Ptr
	return r.runPass(ctx, call, r.stages(call, true))
}

// stages reports whether a collective goes through the windows. Private says that some
// rank's buffers cannot be given to its peers.
func (r *ring) stages(call *Call, private bool) bool {
	if r.mode != byLeaders && (call.Kind == wire.Reduce || call.Kind == wire.Gather) {
		return true // only the root has a dst, and the other ranks need the window in its place
	}
	return private && (r.rails > 1 || call.Kind == wire.AllToAll)
}

// runOnHost completes a collective in the other modes.
func (r *ring) runOnHost(ctx context.Context, call *Call, staged bool) (err error) {
	var dst, src Buffer
	if !staged {
		dst, src = call.Dst, call.Src
	}
	if r.mode == byLeaders {
		// The exchange then also tells the leaders that every buffer is ready.
		if err := r.c.drain(ctx); err != nil {
			return err
		}
		r.leadersMayWrite = true
	}
	if err := r.peers.exchange(ctx, dst, src, r.dsts, r.srcs, r.mode == onHost || slices.Contains(r.leaders, r.c.rank)); err != nil {
		return err
	}
	if r.mode == byLeaders {
		err = r.runByLeaders(ctx, call, staged)
	} else {
		err = r.runPass(ctx, call, staged)
	}
	if err != nil {
		return err
	}
	// A member that gives up inside a barrier may let the others through, and its
	// caller may overwrite what they have yet to read. It never reaches this one.
	if r.rails > 1 {
		if err := r.c.world.Barrier(ctx); err != nil {
			return err
		}
	}
	r.leadersMayWrite = false
	return r.peers.releaseWithdrawn()
}

// sync holds back each member's later work until the work so far is done on all of them.
func (r *ring) sync(ctx context.Context, call *Call) error {
	if r.mode != onDevice {
		if err := r.c.drain(ctx); err != nil {
			return err
		}
		return r.peers.barrier(ctx)
	}
	if len(r.windows) == 1 {
		return nil
	}
	return r.kernels.Barrier(hash(call.signature()))
}

// copy enqueues a copy. Where kernels wait it is a kernel too, which does nothing once a
// wait has failed. Otherwise it could overwrite what a peer or the proxy is still reading.
func (r *ring) copy(dst, src driver.Ptr, n int) error {
	if r.mode == onDevice && dst != src {
		return r.kernels.Copy([]driver.Ptr{dst}, src, n)
	}
	return r.c.copy(dst, src, n)
}

// health tells the kernels which peers have closed, and returns the failure that one of them
// has found. The proxy knows more, unless the calls were replayed from a graph.
func (r *ring) health() error {
	c := r.c
	if r.alone() { // no other layout has graphs
		r.status.AddClosed(r.peers.presence.left.Load())
	}
	if member, found := r.status.Mismatch(); found {
		return mismatch(c.world, c.rank, "made a call on the GPU, perhaps from a graph", r.members()[member], "made a different one")
	}
	if member, found := r.status.Missed(); found {
		// No rank sends this message. The wait fails world on every rank, and names the peer.
		_, err := collective.RecvMessage[byte](c.life, c.world, r.members()[member], collective.AnyTag)
		return err
	}
	return nil
}

func (r *ring) confirm(context.Context) error {
	if r.mode != onDevice || r.status == nil {
		return nil
	}
	return r.health()
}

func (r *ring) flush() error {
	if !r.hasSent {
		return nil
	}
	return r.kernels.Flush()
}

func (r *ring) close() error {
	c := r.c
	if r.leadersMayWrite {
		r.stopLeaders()
	}
	err := c.quiesce()
	if c.resources.abandoned {
		r.peers.presence.stay()
	} else {
		err = errors.Join(err, r.peers.close())
	}
	for _, comm := range append(slices.Clone(r.railComms), r.peers.comm) {
		if comm != nil {
			err = errors.Join(err, comm.Close())
		}
	}
	return err
}
