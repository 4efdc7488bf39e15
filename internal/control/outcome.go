package control

import "github.com/clusterenv/sdk/internal/control/wire"

// maxOutcome bounds the records of an outcome, beyond two bytes for each rank,
// which is all that the all-gather that ends Shrink has.
const maxOutcome = 16 << 10

// An outcome is the result of the latest all-gather that any rank is known to
// have finished. A rank that dies in the middle of one lets some finish and
// leaves those below it waiting. So the outcome is flooded with the fault, and the
// survivors of Shrink go on to the new world together. Should it fail to reach
// some, the need for a majority still lets only one side go on.
type outcome struct {
	number  uint64 // of the all-gather, from 1
	message []byte // its Records
}

func (o outcome) encode() []byte { return wire.Encoder(nil).Uint(o.number).Bytes(o.message) }

func decodeOutcome(body []byte) (outcome, error) {
	d := wire.NewDecoder(body)
	o := outcome{d.Uint(), d.Bytes()}
	return o, d.Err()
}

// finishGather records the result of this rank's all-gather.
func (w *World) finishGather(message []byte) {
	if len(message) > maxOutcome+2*w.Size() {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.learnOutcomeLocked(outcome{w.gathers, message})
}

func (w *World) learnOutcomeLocked(o outcome) {
	if o.number > w.outcome.number {
		w.outcome = o
		w.spreadOutcomeLocked()
	}
}

func (w *World) spreadOutcomeLocked() {
	if w.outcome.number > 0 && w.Fault() != nil {
		w.broadcastLocked(wire.FrameOutcome, w.outcome.encode())
	}
}

// heardOutcomeLocked returns the result of this rank's all-gather if another rank
// has finished it, or else nil. Only a failed world may use it: it makes no
// other all-gather, which could take the parent's late message for its own.
func (w *World) heardOutcomeLocked() []byte {
	if w.outcome.number != w.gathers || w.Fault() == nil {
		return nil
	}
	return w.outcome.message
}
