package communicator

import (
	"context"
	"errors"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/internal/cuda/driver"
)

// An island lends this rank's memory to the other members and borrows theirs, by
// CUDA IPC. Opening a handle is slow, so a loan lasts until its owner is freed.
// Then the lender announces that in its next notice, the borrowers close it at
// once, and the lender frees it after the barrier that ends the call.
type island struct {
	team  // nil if this rank is the only member
	gpu   driver.Context
	index int

	lent     map[*allocation]struct{}
	recalled []*allocation // announced in this call
	borrowed map[loanKey]driver.Ptr
	notices  []notice
}

type loanKey struct {
	lender int // its rank
	id     uint64
}

// A loan names a buffer to another process. The zero loan names none.
type loan struct {
	ID, Offset uint64
	Handle     driver.Handle
}

// A notice is what a member tells the others at the start of a call.
type notice struct {
	dst, src loan
	recall   [8]uint64 // of freed allocations; any more wait for the next call
}

func (is *island) lend(b Buffer) (loan, error) {
	if b.owner == nil {
		return loan{}, nil
	}
	handle, err := b.owner.handle()
	if err != nil {
		return loan{}, err
	}
	if _, ok := is.lent[b.owner]; !ok {
		is.lent[b.owner] = struct{}{}
		b.owner.holds.Add(1)
	}
	return loan{ID: b.owner.id, Offset: uint64(b.Ptr - b.owner.base), Handle: handle}, nil
}

func (is *island) borrow(lender int, l loan) (driver.Ptr, error) {
	if l.ID == 0 {
		return 0, nil
	}
	key := loanKey{lender, l.ID}
	base, ok := is.borrowed[key]
	if !ok {
		var err error
		if base, err = is.gpu.Import(l.Handle); err != nil {
			return 0, err
		}
		is.borrowed[key] = base
	}
	return base + driver.Ptr(l.Offset), nil
}

func (is *island) giveBack(key loanKey) error {
	base, ok := is.borrowed[key]
	if !ok {
		return nil
	}
	delete(is.borrowed, key)
	return is.gpu.Unimport(base)
}

func (is *island) giveAllBack() (err error) {
	for key := range is.borrowed {
		err = errors.Join(err, is.giveBack(key))
	}
	return err
}

// exchange lends dst and src, either of which may be the zero Buffer, and stores
// where this rank finds every member's.
func (is *island) exchange(ctx context.Context, dst, src Buffer, dsts, srcs []driver.Ptr) (err error) {
	dsts[is.index], srcs[is.index] = dst.Ptr, src.Ptr
	if is.Comm == nil {
		return nil
	}
	mine := &is.notices[is.index]
	*mine = notice{}
	for a := range is.lent {
		if a.freed.Load() && len(is.recalled) < len(mine.recall) {
			mine.recall[len(is.recalled)] = a.id
			is.recalled = append(is.recalled, a)
		}
	}
	if mine.dst, err = is.lend(dst); err != nil {
		return err
	}
	if mine.src, err = is.lend(src); err != nil {
		return err
	}
	if err := collective.AllGather(ctx, is.Comm, view[byte](is.notices), view[byte](is.notices[is.index:][:1])); err != nil {
		return is.blame(err)
	}

	for member, lender := range is.ranks {
		if member == is.index {
			continue
		}
		theirs := &is.notices[member]
		for _, id := range theirs.recall {
			if err := is.giveBack(loanKey{lender, id}); err != nil {
				return err
			}
		}
		if dsts[member], err = is.borrow(lender, theirs.dst); err != nil {
			return err
		}
		if srcs[member], err = is.borrow(lender, theirs.src); err != nil {
			return err
		}
	}
	return nil
}

func (is *island) barrier(ctx context.Context) error {
	if is.Comm == nil {
		return nil
	}
	return is.blame(is.Barrier(ctx))
}

// releaseRecalled may be called after a barrier that follows exchange.
func (is *island) releaseRecalled() (err error) {
	for _, a := range is.recalled {
		delete(is.lent, a)
		err = errors.Join(err, a.release())
	}
	is.recalled = is.recalled[:0]
	return err
}

// releaseAll may be called once all members have given everything back.
func (is *island) releaseAll() (err error) {
	for a := range is.lent {
		delete(is.lent, a)
		err = errors.Join(err, a.release())
	}
	return err
}

// close ends all loans. The GPU must be done with them. If a member is lost or
// late, what was lent stays allocated until the process ends.
func (is *island) close() error {
	if err := is.giveAllBack(); err != nil || is.Comm == nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), closeGrace)
	defer cancel()
	// Not a barrier: a member that failed within a call may have entered one.
	if token := []byte{0}; collective.AllReduce(ctx, is.Comm, token, token, collective.Max) == nil {
		return is.releaseAll()
	}
	return nil
}
