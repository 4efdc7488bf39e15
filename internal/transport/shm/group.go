// Package shm is the memory that the ranks of one host share: mailboxes and trays
// for collectives, pipes for messages, and a heap for users' buffers. It lives in
// anonymous files, so nothing is left behind however the ranks end.
package shm

import (
	"errors"
	"os"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/clusterenv/sdk/internal/control/wire"
)

// MaxMembers bounds a group, since every member reads every other's mailbox in each step.
const MaxMembers = 64

// InlineSize is how much data travels in the same cache line as the news of it.
const InlineSize = 32

// ShortSize is how much data has a place that its writer can claim ahead of time.
const ShortSize = 2 << 10

// turns is how many mailboxes a member has. They share two slots.
const turns = 4

const lineSize = 64

// separation keeps different writers out of each other's pairs of cache lines.
const separation = 128

// A Layout gives the sizes of a group's parts. All members must use the same.
type Layout struct {
	Members int
	Slot    int // bytes that a member can post in one step
	Tray    int // bytes that it can leave for one other member
	Board   int // bytes that all members may write
	Pipe    int // bytes in flight from one member to another; a power of two
}

func align(n int) int { return (n + separation - 1) &^ (separation - 1) }

func (l Layout) memberSize() int {
	return separation + turns*(separation+ShortSize) + 2*align(l.Slot)
}
func (l Layout) trayAt(from, to int) int {
	return l.Members*l.memberSize() + (from*l.Members+to)*align(l.Tray)
}
func (l Layout) boardAt() int { return l.trayAt(l.Members, 0) }
func (l Layout) pipeAt(from, to int) int {
	return l.boardAt() + align(l.Board) + (from*l.Members+to)*(2*separation+align(l.Pipe))
}
func (l Layout) size() int { return l.pipeAt(l.Members, 0) }

// A Header is the cache line that announces a member's post.
type Header struct {
	step   atomic.Uint32
	Flags  uint32
	Call   [wire.CallSize]byte
	Inline [InlineSize]byte
}

// A Mailbox holds what one member posted in one step.
type Mailbox struct {
	*Header
	short *[ShortSize]byte
	Slot  []byte
}

// Data returns the place of a post of n bytes.
func (m *Mailbox) Data(n int) []byte {
	if n <= InlineSize {
		return m.Inline[:n]
	}
	if n <= ShortSize {
		return m.short[:n]
	}
	return m.Slot[:n]
}

// A bell wakes those who sleep until its owner has done something.
type bell struct {
	rings     atomic.Uint32
	sleepers  atomic.Int32
	abandoned atomic.Bool
}

func (b *bell) ring() {
	if b.sleepers.Load() != 0 {
		b.rings.Add(1)
		futexWake(&b.rings)
	}
}

// sleep waits for the bell unless ready. Whoever makes ready true rings
// afterwards, and either sees the sleeper or is seen by the recheck.
func (b *bell) sleep(limit time.Duration, ready func() bool) {
	rings := b.rings.Load()
	b.sleepers.Add(1)
	if !ready() {
		futexWait(&b.rings, rings, limit)
	}
	b.sleepers.Add(-1)
}

// A Group is one member's view of the shared memory. It is not safe for concurrent use.
//
// Members move in steps: each fills Out, calls Post, waits until every other
// has Arrived, and may then read In until its own next Post. Steps take
// turns among mailboxes, so one wait per step is enough: nobody returns to a
// mailbox, or to a slot, before all have posted a step in between.
type Group struct {
	Self, Size int
	Board      []byte
	Heap       *Heap // nil if there is none

	layout Layout
	memory []byte
	step   uint32
	in     []Mailbox
	out    *Mailbox
	bells  []*bell
	boxes  [turns][]Mailbox

	trays, otherTrays [][]byte // by member: the one that this member holds, and the one that the other does
}

// Alone returns a group of one, in private memory.
func Alone(layout Layout) (*Group, error) {
	layout.Members = 1
	memory, err := mapPrivate(layout.size())
	if err != nil {
		return nil, err
	}
	return newGroup(memory, layout, 0), nil
}

func mapPrivate(size int) ([]byte, error) {
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	return memory, os.NewSyscallError("mmap", err)
}

// Attach maps the files from Create as member self. It closes or keeps them.
func Attach(files []*os.File, layout Layout, self int) (*Group, error) {
	defer func() { CloseAll(files) }()
	if len(files) == 0 {
		return nil, errors.New("no memory was passed")
	}
	if info, err := files[0].Stat(); err != nil || info.Size() != int64(layout.size()) {
		return nil, errors.New("the memory has another layout")
	}
	memory, err := unix.Mmap(int(files[0].Fd()), 0, layout.size(), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, os.NewSyscallError("mmap", err)
	}
	g := newGroup(memory, layout, self)
	if len(files) > 1 {
		g.Heap, files = newHeap(files[1], layout.Members, self), files[:1]
	}
	return g, nil
}

// CloseAll closes files.
func CloseAll(files []*os.File) {
	for _, file := range files {
		file.Close()
	}
}

func newGroup(memory []byte, layout Layout, self int) *Group {
	g := &Group{Self: self, Size: layout.Members, layout: layout, memory: memory}
	g.Board = memory[layout.boardAt():][:layout.Board]
	take := func(n int) (part []byte) {
		part, memory = memory[:n], memory[align(n):]
		return part
	}
	for member := range g.Size {
		g.trays = append(g.trays, g.memory[layout.trayAt(self, member):][:layout.Tray])
		g.otherTrays = append(g.otherTrays, g.memory[layout.trayAt(member, self):][:layout.Tray])
		g.bells = append(g.bells, (*bell)(unsafe.Pointer(&take(separation)[0])))
		slots := [2][]byte{take(layout.Slot), take(layout.Slot)}
		for turn := range g.boxes {
			header := (*Header)(unsafe.Pointer(&take(separation)[0]))
			g.boxes[turn] = append(g.boxes[turn], Mailbox{header, (*[ShortSize]byte)(take(ShortSize)), slots[turn%2]})
		}
	}
	g.in, g.out = g.boxes[0], &g.boxes[1][self]
	return g
}

// Out returns the mailbox that the next Post publishes.
func (g *Group) Out() *Mailbox { return g.out }

// In returns what member posted in this step.
func (g *Group) In(member int) *Mailbox { return &g.in[member] }

// Tray returns one of two buffers that this member and another pass back and forth.
// After SwapTrays it holds what the other wrote, and then takes what is next for it.
//
// So a member writes to the cache lines that it has just read, and they cross
// between the cores once. A mailbox's cross twice: to be written, and to be read.
func (g *Group) Tray(member int) []byte { return g.trays[member] }

// SwapTrays exchanges this member's trays for the others'. All members must call
// it in the same steps, once the others have arrived.
func (g *Group) SwapTrays() { g.trays, g.otherTrays = g.otherTrays, g.trays }

// Post publishes Out, and so begins a step.
func (g *Group) Post() {
	g.step++
	g.out.step.Store(g.step)
	g.bells[g.Self].ring()
	g.in, g.out = g.boxes[g.step%turns], &g.boxes[(g.step+1)%turns][g.Self]
}

// Claim writes to the cache lines that a next post of n bytes would use, so that
// they leave their last readers' caches now, while this member waits anyway.
func (g *Group) Claim(n int) {
	g.out.Flags = 0
	if n > InlineSize && n <= ShortSize {
		for i := 0; i < n; i += lineSize {
			g.out.short[i] = 0
		}
	}
}

// Arrived reports whether member has posted this step.
func (g *Group) Arrived(member int) bool { return g.In(member).step.Load() == g.step }

// Sleep waits until member may have arrived, but no longer than limit.
func (g *Group) Sleep(member int, limit time.Duration) {
	g.bells[member].sleep(limit, func() bool { return g.Arrived(member) })
}

// Abandon declares that this member's heap buffers may change from now on,
// although a peer could still be reading them.
func (g *Group) Abandon() { g.bells[g.Self].abandoned.Store(true) }

// Abandoned reports whether member has called Abandon. If it has not, all that
// was read from its buffers before this call is good.
func (g *Group) Abandoned(member int) bool { return g.bells[member].abandoned.Load() }

// Close unmaps everything but the buffers that the Heap has given out.
func (g *Group) Close() {
	if g.Heap != nil {
		g.Heap.close()
	}
	_ = unix.Munmap(g.memory)
}
