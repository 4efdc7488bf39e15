package wire

import (
	"encoding/binary"
	"fmt"

	"github.com/clusterenv/sdk/internal/cpu/reduce"
)

// CallKind says which operation a Call is.
type CallKind uint8

// The kinds of call. Those up to Split involve every rank.
const (
	NoCall CallKind = iota
	Barrier
	AllReduce
	Reduce
	ReduceScatter
	AllGather
	AllToAll
	Broadcast
	Gather
	Scatter
	Split
	Send
	Recv
	SendRecv
)

var (
	callNames = []string{
		"no call", "Barrier", "AllReduce", "Reduce", "ReduceScatter", "AllGather", "AllToAll",
		"Broadcast", "Gather", "Scatter", "Split", "Send", "Recv", "SendRecv",
	}
	opNames = []string{"Sum", "Prod", "Min", "Max", "Avg"}
)

func nameOf(names []string, i int) string {
	if i >= 0 && i < len(names) {
		return names[i]
	}
	return fmt.Sprintf("unknown (%d)", i)
}

func (k CallKind) String() string { return nameOf(callNames, int(k)) }

// OpName returns the name of an operation.
func OpName(op int) string { return nameOf(opNames, op) }

// Collective reports whether a call of this kind involves every rank.
func (k CallKind) Collective() bool { return k >= Barrier && k <= Split }

// Reduces reports whether a call of this kind has an operation.
func (k CallKind) Reduces() bool { return k >= AllReduce && k <= ReduceScatter }

// Rooted reports whether a call of this kind has a root.
func (k CallKind) Rooted() bool { return k == Reduce || k >= Broadcast && k <= Scatter }

// Avg is the one operation that is not a reduce.Op: a sum, divided by the size.
const Avg = 4

// CallSize is the length of an encoded Call.
const CallSize = 24

// A Call is the signature that precedes the data of every call. Ranks whose
// signatures differ have made different calls.
type Call struct {
	Seq   uint64 // counts the collectives, or the messages from one rank to another
	Count uint64 // elements; for a call that has a part for each rank, in one part
	Root  int32  // for Send, Recv and SendRecv the peer
	Kind  CallKind
	Type  uint8 // a reduce.Type
	Op    uint8 // a reduce.Op, or Avg
}

// Put encodes c into the first CallSize bytes of b.
func (c *Call) Put(b []byte) {
	binary.LittleEndian.PutUint64(b[16:], c.shape())
	binary.LittleEndian.PutUint64(b, c.Seq)
	binary.LittleEndian.PutUint64(b[8:], c.Count)
}

// Matches reports whether b begins with the encoding of c.
func (c *Call) Matches(b []byte) bool {
	le := binary.LittleEndian
	return le.Uint64(b[16:]) == c.shape() && le.Uint64(b) == c.Seq && le.Uint64(b[8:]) == c.Count
}

func (c *Call) shape() uint64 {
	return uint64(uint32(c.Root)) | uint64(c.Kind)<<32 | uint64(c.Type)<<40 | uint64(c.Op)<<48
}

// CallAt decodes the first CallSize bytes of b.
func CallAt(b []byte) Call {
	le := binary.LittleEndian
	return Call{
		Seq: le.Uint64(b), Count: le.Uint64(b[8:]), Root: int32(le.Uint32(b[16:])),
		Kind: CallKind(b[20]), Type: b[21], Op: b[22],
	}
}

// String describes c as "Reduce(8 float32, Sum, root 2) as collective 5".
func (c Call) String() string {
	args := fmt.Sprintf("%d %s", c.Count, reduce.Type(c.Type))
	switch c.Kind {
	case Barrier, Split:
		args = ""
	case ReduceScatter, AllGather, AllToAll, Gather, Scatter:
		args += " per rank"
	case Send:
		return fmt.Sprintf("Send(%s, to rank %d)", args, c.Root)
	case Recv, SendRecv:
		return fmt.Sprintf("%v(%s, from rank %d)", c.Kind, args, c.Root)
	}
	if c.Kind.Reduces() {
		args += ", " + OpName(int(c.Op))
	}
	if c.Kind.Rooted() {
		args += fmt.Sprintf(", root %d", c.Root)
	}
	return fmt.Sprintf("%v(%s) as collective %d", c.Kind, args, c.Seq)
}

// A Status is what a rank tells a peer of itself in each heartbeat. It lets
// the peer see that what it waits for will never come.
type Status struct {
	Entered        uint64 // the last collective that the rank entered
	Sent, Received uint64 // the messages to and from the peer that it has begun
	Blocked        Call   // the call that it is asleep in
	Refused        Call   // the last collective that it gave up for bad arguments
	RefusedSince   uint64 // the first of those that it gave up in a row
	Eager          bool   // it wants the peer's heartbeats as often as they can come
}

// HasRefused reports whether the rank is known to have given up collective seq.
func (s Status) HasRefused(seq uint64) bool { return s.RefusedSince <= seq && seq <= s.Refused.Seq }

// Encode returns s as a frame's body.
func (s Status) Encode() []byte {
	var calls [2 * CallSize]byte
	s.Blocked.Put(calls[:])
	s.Refused.Put(calls[CallSize:])
	return Encoder(nil).Uint(s.Entered).Uint(s.Sent).Uint(s.Received).Uint(s.RefusedSince).Bool(s.Eager).Bytes(calls[:])
}

// DecodeStatus reverses Status.Encode.
func DecodeStatus(body []byte) (Status, error) {
	d := NewDecoder(body)
	s := Status{Entered: d.Uint(), Sent: d.Uint(), Received: d.Uint(), RefusedSince: d.Uint(), Eager: d.Bool()}
	calls := d.Bytes()
	if len(calls) != 2*CallSize {
		return Status{}, ErrMalformed
	}
	s.Blocked, s.Refused = CallAt(calls), CallAt(calls[CallSize:])
	return s, nil
}
