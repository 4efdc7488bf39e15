package wire

import (
	"encoding/binary"
	"fmt"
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
	ReduceScatterV
	Scan
	ExScan
	AllGather
	AllGatherV
	AllToAll
	AllToAllV
	Broadcast
	Gather
	GatherV
	Scatter
	ScatterV
	BroadcastValue
	AllGatherValue
	Split
	Send
	Recv
	SendRecv
)

var (
	callNames = []string{
		"no call", "Barrier", "AllReduce", "Reduce", "ReduceScatter", "ReduceScatterV", "Scan", "ExScan",
		"AllGather", "AllGatherV", "AllToAll", "AllToAllV", "Broadcast", "Gather", "GatherV", "Scatter", "ScatterV",
		"BroadcastValue", "AllGatherValue", "Split", "Send", "Recv", "SendRecv",
	}
	opNames   = []string{"Sum", "Prod", "Min", "Max", "Avg", "And", "Or", "Xor"}
	typeNames = []string{"int8", "uint8", "int32", "uint32", "int64", "uint64", "float32", "float64", "float16", "bfloat16", "int16"}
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
func (k CallKind) Reduces() bool { return k >= AllReduce && k <= ExScan }

// Rooted reports whether a call of this kind has a root.
func (k CallKind) Rooted() bool { return k == Reduce || k >= Broadcast && k <= BroadcastValue }

// Avg is the operation that is a sum, divided by the number of its terms.
const Avg = 4

// A Type is the type of a call's elements: a reduce.Type that is a number, or the result of Opaque.
type Type uint32

const firstOpaque = 1 << 8

// Opaque returns the Type of elements that are known only by their size in bytes.
func Opaque(size int) Type { return Type(firstOpaque + size) }

func (t Type) String() string {
	if t >= firstOpaque {
		return fmt.Sprintf("%d-byte elements", t-firstOpaque)
	}
	return nameOf(typeNames, int(t))
}

// CallSize is the length of an encoded Call.
const CallSize = 24

// A Call is the signature that precedes the data of every call. Ranks whose
// signatures differ have made different calls.
type Call struct {
	Seq uint64 // counts the collectives, or the messages from one rank to another
	// Count is in elements, and below 1<<48. For a call with a block for each rank it is the length of one block.
	// Where blocks differ it is their sum, or 0 if no rank knows them all.
	Count uint64
	Root  int32 // for Send, Recv and SendRecv the peer; in other calls with no root 0, or a checksum of their counts
	Type  Type
	Kind  CallKind
	Op    uint8 // a reduce.Op
}

// Put encodes c into the first CallSize bytes of b.
func (c *Call) Put(b []byte) {
	second, third := c.words()
	binary.LittleEndian.PutUint64(b[16:], third)
	binary.LittleEndian.PutUint64(b, c.Seq)
	binary.LittleEndian.PutUint64(b[8:], second)
}

// Matches reports whether b begins with the encoding of c.
func (c *Call) Matches(b []byte) bool {
	le := binary.LittleEndian
	second, third := c.words()
	return le.Uint64(b[16:]) == third && le.Uint64(b) == c.Seq && le.Uint64(b[8:]) == second
}

func (c *Call) words() (second, third uint64) {
	return c.Count<<16 | uint64(c.Kind)<<8 | uint64(c.Op), uint64(c.Type)<<32 | uint64(uint32(c.Root))
}

// CallAt decodes the first CallSize bytes of b.
func CallAt(b []byte) Call {
	le := binary.LittleEndian
	return Call{
		Seq: le.Uint64(b), Op: b[8], Kind: CallKind(b[9]), Count: le.Uint64(b[8:]) >> 16,
		Root: int32(le.Uint32(b[16:])), Type: Type(le.Uint32(b[20:])),
	}
}

// String describes c as "Reduce(8 float32, Sum, root 2) as collective 5".
func (c Call) String() string {
	args := fmt.Sprintf("%d %v", c.Count, c.Type)
	switch c.Kind {
	case Barrier, Split, AllGatherValue:
		args = ""
	case BroadcastValue:
		args = "a value"
	case ReduceScatter, AllGather, AllToAll, Gather, Scatter:
		args += " per rank"
	case ReduceScatterV, AllGatherV:
		if args += " in all"; c.Root != 0 {
			args += fmt.Sprintf(", with counts of checksum %08x", uint32(c.Root))
		}
	case AllToAllV, GatherV, ScatterV:
		args = c.Type.String()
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
