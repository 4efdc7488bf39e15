package message

import (
	"encoding/binary"
	"fmt"
	"math/bits"
	"unsafe"

	"github.com/clusterenv/sdk/internal/cpu/reduce"
)

// On a stream a message is a header, the data and a trailer of one byte. A
// sender that gives up halfway sends zeros for the rest, the trailer included.
const (
	// The header is padded. The kernel's copy to a socket is twelve times slower on AMD's
	// Zen 3 if the data lands 1 to 31 bytes further into a page than it began (exchange-tcp).
	headerBytes = 32
	complete    = 1       // the trailer of a message that counts
	maxLength   = 1 << 47 // no process has more addresses
)

// MaxShort is the most data that is written in one piece with its header and trailer.
const MaxShort = 4 << 10

// A Type is what sender and receiver must agree on.
type Type struct {
	Code reduce.Type
	Size uint32 // of one element
}

func (t Type) String() string {
	if t.Code == reduce.Opaque {
		return fmt.Sprintf("a type of %d bytes", t.Size)
	}
	return t.Code.String()
}

// Contents is a message as its receiver gets it.
type Contents struct {
	From, Tag int
	Count     int    // of elements, which may have no size
	Data      []byte // aligned for any type
}

type header struct {
	typ                Type
	tag, count, length int
}

// An entry is a message in an inbox, from when its header is known.
type entry struct {
	header
	data     []byte
	sender   *sender
	links    [2]link       // in one of the inbox's lists, and in its sender's
	admitted chan struct{} // if it had to wait for room: closed once it has some
}

func (m *entry) contents() Contents {
	return Contents{From: m.sender.rank, Tag: m.tag, Count: m.count, Data: m.data}
}

func appendHeader(b []byte, typ Type, tag, count int) []byte {
	b = binary.LittleEndian.AppendUint64(b, uint64(count))
	b = binary.LittleEndian.AppendUint64(b, uint64(tag))
	b = binary.LittleEndian.AppendUint64(b, uint64(typ.Code)<<32|uint64(typ.Size))
	return binary.LittleEndian.AppendUint64(b, 0)
}

func (h *header) parse(b *[headerBytes]byte) (ok bool) {
	h.count, h.tag = int(binary.LittleEndian.Uint64(b[:])), int(binary.LittleEndian.Uint64(b[8:]))
	h.typ = Type{reduce.Type(b[20]), binary.LittleEndian.Uint32(b[16:])}
	overflow, length := bits.Mul64(uint64(h.count), uint64(h.typ.Size))
	h.length = int(length)
	return h.count >= 0 && h.tag >= 0 && overflow == 0 && length < maxLength
}

// allocate returns memory for a message's data. It is never nil.
func allocate(length int) []byte {
	words := make([]uint64, (length+7)/8)
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(words))), length)
}

// cost is what m counts for while it is unread.
func (m *entry) cost() int { return m.length + int(unsafe.Sizeof(*m)) }

type link struct{ previous, next *entry }

// The indexes of entry.links.
const (
	inInbox = iota
	inSender
)

// A list holds messages in order, through one of their links.
type list struct{ first, last *entry }

func (l *list) push(by int, m *entry) {
	if m.links[by] = (link{previous: l.last}); l.last == nil {
		l.first = m
	} else {
		l.last.links[by].next = m
	}
	l.last = m
}

func (l *list) remove(by int, m *entry) {
	previous, next := m.links[by].previous, m.links[by].next
	if previous == nil {
		l.first = next
	} else {
		previous.links[by].next = next
	}
	if next == nil {
		l.last = previous
	} else {
		next.links[by].previous = previous
	}
	m.links[by] = link{}
}

// find returns the first message that r matches, or nil.
func (l *list) find(by int, r *request) *entry {
	m := l.first
	for m != nil && !r.matches(m.sender.rank, m.tag) {
		m = m.links[by].next
	}
	return m
}
