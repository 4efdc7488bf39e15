package communicator

import (
	"context"
	"errors"
	"time"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/internal/cuda/driver"
)

// A domain exports this rank's memory to the other members and imports theirs: by CUDA IPC,
// or within a process as it is. Opening a handle is slow, so an export lasts until its block
// is freed. Then the exporter withdraws it in its next notice, the importers close it at
// once, and the exporter frees it after the barrier that ends the call.
type domain struct {
	comm  *collective.Comm // nil if this rank is the only member
	ranks []int            // each member's rank in the world
	index int
	gpu   driver.Context

	inProcess    map[int]bool // by rank
	needsIPC     bool
	presence     presence
	closesByCall bool // some member's presence is incomplete

	exported  map[*block]struct{}
	withdrawn []*block // in this call
	imported  map[importKey]driver.Ptr
	notices   []notice
}

type importKey struct {
	exporter int // its rank
	block    uint64
}

// An export names a buffer to the other members. The zero export names none.
type export struct {
	Block     uint64
	Base, Ptr driver.Ptr // in the exporter's process
	Handle    driver.Handle
}

// A notice is what a member tells the others at the start of a call.
type notice struct {
	dst, src  export
	withdrawn [8]uint64 // blocks that were freed; any more wait for the next call
}

func newDomain(gpu driver.Context, neighbours []int, hellos []hello) domain {
	inProcess, needsIPC := map[int]bool{}, false
	for _, rank := range neighbours {
		inProcess[rank] = hellos[rank].Process == process
		needsIPC = needsIPC || !inProcess[rank]
	}
	return domain{gpu: gpu, inProcess: inProcess, needsIPC: needsIPC, exported: map[*block]struct{}{}, imported: map[importKey]driver.Ptr{}}
}

func (d *domain) export(b Buffer) (e export, err error) {
	if b.owner == nil {
		return e, nil
	}
	block := b.owner.block
	if d.needsIPC {
		if e.Handle, err = block.handle(); err != nil {
			return export{}, err
		}
	}
	if _, ok := d.exported[block]; !ok {
		d.exported[block] = struct{}{}
		block.holds.Add(1)
	}
	e.Block, e.Base, e.Ptr = block.id, block.base, b.Ptr
	return e, nil
}

// locate returns where this rank finds what another has exported.
func (d *domain) locate(exporter int, e export) (driver.Ptr, error) {
	if e.Block == 0 || d.inProcess[exporter] {
		return e.Ptr, nil
	}
	key := importKey{exporter, e.Block}
	base, ok := d.imported[key]
	if !ok {
		var err error
		if base, err = d.gpu.Import(e.Handle); err != nil {
			return 0, err
		}
		d.imported[key] = base
	}
	return base + (e.Ptr - e.Base), nil
}

func (d *domain) closeImport(key importKey) error {
	base, ok := d.imported[key]
	if !ok {
		return nil
	}
	delete(d.imported, key)
	return d.gpu.Unimport(base)
}

func (d *domain) closeImports() (err error) {
	for key := range d.imported {
		err = errors.Join(err, d.closeImport(key))
	}
	return err
}

// exchange exports dst and src, either of which may be the zero Buffer, and stores where
// this rank finds every member's. It imports nothing unless opens is true.
func (d *domain) exchange(ctx context.Context, dst, src Buffer, dsts, srcs []driver.Ptr, opens bool) (err error) {
	dsts[d.index], srcs[d.index] = dst.Ptr, src.Ptr
	if d.comm == nil {
		return nil
	}
	mine := &d.notices[d.index]
	*mine = notice{}
	for b := range d.exported {
		if b.buffers.Load() == 0 && len(d.withdrawn) < len(mine.withdrawn) {
			mine.withdrawn[len(d.withdrawn)] = b.id
			d.withdrawn = append(d.withdrawn, b)
		}
	}
	if mine.dst, err = d.export(dst); err != nil {
		return err
	}
	if mine.src, err = d.export(src); err != nil {
		return err
	}
	if err := collective.AllGather(ctx, d.comm, view[byte](d.notices), view[byte](d.notices[d.index:][:1])); err != nil || !opens {
		return err
	}

	for member, exporter := range d.ranks {
		if member == d.index {
			continue
		}
		theirs := &d.notices[member]
		for _, id := range theirs.withdrawn {
			if err := d.closeImport(importKey{exporter, id}); err != nil {
				return err
			}
		}
		if dsts[member], err = d.locate(exporter, theirs.dst); err != nil {
			return err
		}
		if srcs[member], err = d.locate(exporter, theirs.src); err != nil {
			return err
		}
	}
	return nil
}

func (d *domain) barrier(ctx context.Context) error {
	if d.comm == nil {
		return nil
	}
	return d.comm.Barrier(ctx)
}

// releaseWithdrawn may be called after a barrier that follows exchange.
func (d *domain) releaseWithdrawn() (err error) {
	for _, b := range d.withdrawn {
		delete(d.exported, b)
		err = errors.Join(err, siblings.whenIdle(b.drop))
	}
	d.withdrawn = d.withdrawn[:0]
	return err
}

// releaseExports may be called once all members have closed their imports.
func (d *domain) releaseExports() (err error) {
	for b := range d.exported {
		delete(d.exported, b)
		err = errors.Join(err, b.drop())
	}
	return err
}

// close ends all exports and imports. The GPU must be done with them. If a member is late,
// what was exported is released by some call after that one has closed or died.
func (d *domain) close() error {
	if err := d.closeImports(); err != nil {
		d.presence.stay()
		return err
	}
	byPresence := !d.presence.incomplete
	gone := d.presence.leave()
	if d.closesByCall && d.comm != nil && d.allClosed() {
		return siblings.whenIdle(d.releaseExports)
	}
	if !byPresence {
		return nil // nothing tells when the others are done, so it stays until the process ends
	}
	select {
	case <-gone:
		return siblings.whenIdle(d.releaseExports)
	case <-time.After(closeGrace):
		go func() {
			<-gone
			siblings.later(d.releaseExports)
		}()
		return nil
	}
}

// allClosed reports whether the other members have called it too.
func (d *domain) allClosed() bool {
	ctx, cancel := context.WithTimeout(context.Background(), closeGrace)
	defer cancel()
	// Not a barrier: a member that failed within a call may have entered one.
	token := []byte{0}
	return collective.AllReduce(ctx, d.comm, token, token, collective.Max) == nil
}
