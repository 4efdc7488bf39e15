package communicator

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/cuda/driver"
	"github.com/clusterenv/sdk/internal/cuda/ptx"
)

// An offer lets a rank's neighbours test that they can read its window.
type offer struct {
	Window   export
	Nonce    string // after the window's header
	Presence string
}

// findDomains sets the layout and the windows. The ranks that share host memory form a
// domain if each can read the others' windows; if not, each is its own.
func (r *ring) findDomains(ctx context.Context, hellos []hello) error {
	c := r.c
	neighbours := c.neighbours()
	r.peers = newDomain(c.gpu, neighbours, hellos)
	mine, problem := offer{Nonce: rand.Text()}, error(nil)
	if len(neighbours) > ptx.MaxRanks {
		problem = fmt.Errorf("more than %d ranks are on the host", ptx.MaxRanks)
	} else if len(neighbours) > 1 {
		mine.Window, problem = r.peers.export(r.window)
		mine.Presence = r.peers.presence.announce()
	}
	if err := c.copyIn(ctx, r.window.Ptr.Add(ptx.HeaderBytes), []byte(mine.Nonce)); err != nil {
		return err
	}
	if err := c.drain(ctx); err != nil {
		return err
	}
	// A neighbour may open the window even if this rank fails before it can watch that one.
	r.peers.presence.incomplete = len(neighbours) > 1
	offers, err := collective.AllGatherValue(ctx, c.world, mine)
	if err != nil {
		return err
	}
	r.peers.presence.incomplete = false
	for member, rank := range neighbours {
		if rank != c.rank {
			r.peers.presence.watch(member, offers[rank].Presence)
		}
	}
	for i := 0; i < len(neighbours) && problem == nil; i++ {
		rank, window := neighbours[i], r.window.Ptr
		if rank != c.rank {
			window, problem = r.probe(ctx, rank, hellos[rank], offers[rank])
		}
		r.windows = append(r.windows, window)
	}

	type verdict struct {
		Problem   string
		Unwatched bool
	}
	v := verdict{Unwatched: r.peers.presence.incomplete}
	if problem != nil {
		v.Problem = problem.Error()
	}
	verdicts, err := collective.AllGatherValue(ctx, c.world, v)
	if err != nil {
		return err
	}
	r.peers.closesByCall = slices.ContainsFunc(neighbours, func(rank int) bool { return verdicts[rank].Unwatched })
	failed, broken := ranksWhere(verdicts, func(v verdict) bool { return v.Problem != "" }), map[int]bool{}
	for _, rank := range failed {
		broken[hellos[rank].Group] = true
	}
	keys := make([]int, c.size)
	for rank, h := range hellos {
		if keys[rank] = h.Group; broken[h.Group] {
			keys[rank] = rank
		}
	}
	r.layout = newLayout(keys, c.rank)
	if failed == nil {
		return nil
	}

	c.Reason += fmt.Sprintf("; CUDA IPC does not work for %s, whose data goes through host memory (rank %d: %s)",
		wire.FormatRanks(ranksWhere(hellos, func(h hello) bool { return broken[h.Group] })), failed[0], verdicts[failed[0]].Problem)
	if !broken[neighbours[0]] {
		return c.world.Barrier(ctx)
	}
	r.windows = []driver.Ptr{r.window.Ptr}
	if err := r.peers.closeImports(); err != nil {
		return err
	}
	r.peers.presence.leave()
	if err := c.world.Barrier(ctx); err != nil {
		return err
	}
	return r.peers.releaseExports()
}

// probe opens and reads a neighbour's window.
func (r *ring) probe(ctx context.Context, rank int, h hello, o offer) (driver.Ptr, error) {
	if h.Process == process {
		lib, _ := driver.Open() // Pick has succeeded
		peer, err := open(lib, h.GPU)
		if err == nil {
			err = r.c.gpu.EnablePeer(peer.GPU)
		}
		if err != nil {
			return 0, err
		}
	}
	window, err := r.peers.locate(rank, o.Window)
	if window == 0 {
		return 0, err // or nil, if the neighbour has a problem to report
	}
	got := make([]byte, len(o.Nonce))
	if err := r.c.copyOut(ctx, got, window.Add(ptx.HeaderBytes)); err != nil {
		return 0, err
	}
	if string(got) != o.Nonce {
		return 0, fmt.Errorf("it read wrong data from the GPU of rank %d; check the IOMMU and PCIe ACS settings", rank)
	}
	return window, nil
}
