package control

import "github.com/clusterenv/sdk/internal/control/wire"

// maxRecord bounds what one rank gives to an all-gather.
const maxRecord = 8 << 10

// Records holds a record for each rank. Every rank of a large world keeps
// some, so they stay in the message that brought them.
type Records struct {
	message []byte   // each record, after its length
	starts  []uint32 // by rank
}

// maxMessage returns the longest message that the records of size ranks can make.
func maxMessage(size int) int { return size * (2 + maxRecord) }

func decodeRecords(message []byte, size int) (Records, error) {
	r, d := Records{message, make([]uint32, size)}, wire.NewDecoder(message)
	for rank := range r.starts {
		r.starts[rank] = uint32(len(message) - len(d.Rest()))
		d.Bytes()
	}
	if d.Err() != nil || d.More() {
		return Records{}, wire.ErrMalformed
	}
	return r, nil
}

func collectRecords(size int, record func(rank int) []byte) Records {
	r := Records{starts: make([]uint32, size)}
	for rank := range r.starts {
		r.starts[rank] = uint32(len(r.message))
		r.message = wire.Encoder(r.message).Bytes(record(rank))
	}
	return r
}

// Of returns the record of rank, which must not be changed.
func (r Records) Of(rank int) []byte { return wire.NewDecoder(r.message[r.starts[rank]:]).Bytes() }

// An inbox holds the one message of an all-gather that a peer can have under way.
type inbox struct {
	message []byte
	whole   bool
}

func (in *inbox) add(frame []byte, size int) error {
	if in.whole || len(in.message)+len(frame) > maxMessage(size) {
		return wire.ErrMalformed
	}
	if in.whole = len(frame) < wire.MaxFrame; in.message == nil {
		in.message = frame
	} else {
		in.message = append(in.message, frame...)
	}
	return nil
}

// take empties the inbox and returns its message, or returns nil if that is not whole.
func (in *inbox) take() (message []byte) {
	if in.whole {
		message, *in = in.message, inbox{}
	}
	return message
}
