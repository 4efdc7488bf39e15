package cpu

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/clusterenv/sdk/internal/sys"
)

// A loan lets a rank's peers read its buffers from Alloc in place during a call.
// Peers only ever read, so a rank that gives up a call has its buffers back at once.
type loan struct{ src, dst []byte } // in the borrower's mapping

// The terms of a loan, which are the flags of the mailbox that announces it.
const (
	stagesSrc = 1 << iota // no loan: the source comes by tray or mailbox
	lendsSrc              // at an offset in the lender's heap
	lendsDst              // likewise, and as long as the source

	lendsAny = lendsSrc | lendsDst
)

// Where the rest of the announcement is in the mailbox's inline data.
const (
	srcField    = 0
	dstField    = 8
	lengthField = 16
)

// lend announces, in the next step, those of the buffers that are from Alloc.
// It returns the terms.
func (e *Engine) lend(dst, src []byte) (terms uint32) {
	out, le := e.group.Out(), binary.LittleEndian
	switch offset, inHeap := e.group.Heap.Find(src); {
	case len(src) == 0:
	case inHeap:
		terms = lendsSrc
		le.PutUint64(out.Inline[srcField:], uint64(offset))
	default:
		terms = stagesSrc
	}
	if offset, inHeap := e.group.Heap.Find(dst); inHeap {
		terms |= lendsDst
		le.PutUint64(out.Inline[dstField:], uint64(offset))
	}
	le.PutUint64(out.Inline[lengthField:], uint64(len(src)))
	out.Flags = terms
	return terms
}

// borrow fills e.loans after the step that announced them, and sets e.terms to the union of theirs.
func (e *Engine) borrow() error {
	g := e.group
	e.terms = 0
	for member := range g.Size {
		in, l := g.In(member), &e.loans[member]
		terms := in.Flags
		*l = loan{}
		if e.terms |= terms; member == g.Self || terms&lendsAny == 0 {
			continue
		}
		field := func(at int) int { return int(binary.LittleEndian.Uint64(in.Inline[at:])) }
		length := field(lengthField)
		var srcAt, dstAt int
		if terms&lendsSrc != 0 {
			srcAt = field(srcField)
		}
		if terms&lendsDst != 0 {
			dstAt = field(dstField)
		}
		heap, err := g.Heap.View(member, max(srcAt, dstAt)+length)
		if err != nil {
			return e.mesh.Quit(fmt.Sprintf("cannot map the buffers of rank %d", e.local[member]), sys.ExplainLimit(err))
		}
		if terms&lendsSrc != 0 {
			l.src = heap[srcAt:][:length]
		}
		if terms&lendsDst != 0 {
			l.dst = heap[dstAt:][:length]
		}
	}
	return nil
}

// repay ends the loans, if there are any: lenders wait until their buffers have
// been read, and borrowers make sure that no lender took them back early.
func (e *Engine) repay() error {
	if e.terms&lendsAny == 0 {
		return nil
	}
	if err := e.step(); err != nil {
		return err
	}
	for member := range e.group.Size {
		if e.group.Abandoned(member) {
			return e.blame(e.local[member], errors.New("it gave up the call"))
		}
	}
	return nil
}
