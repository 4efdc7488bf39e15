// Package shm is the memory that the ranks of one host share: slots, ping-pong and
// staging buffers for collectives, pipes as a transport, and a heap for users'
// buffers. It lives in anonymous files, so nothing is left behind however the ranks end.
package shm

import (
	"errors"
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/transport"
)

// MaxMembers bounds a group, since every member reads every other's slot in each barrier.
const MaxMembers = 64

// InlineSize is how much data travels in the same cache line as the news of it.
const InlineSize = 32

// ShortSize is how much data has a place that its writer can prefetch.
const ShortSize = 2 << 10

// turns is how many slots a member has. They share two buffers for long data.
const turns = 4

const lineSize = 64

// separation keeps different writers out of each other's pairs of cache lines.
const separation = 128

// A Layout gives the sizes of a group's parts, in bytes. All members must use the same.
type Layout struct {
	Members  int
	Slot     int // what a member can post for one barrier
	PingPong int // what it can leave for one other member
	Staging  int // what all members may write
	Pipe     int // what can be in flight in one direction of a Conn; a power of two
	Channels int // how many Conns two members have
}

func align(n int) int { return (n + separation - 1) &^ (separation - 1) }

func (l Layout) memberSize() int {
	return separation + turns*(separation+ShortSize) + 2*align(l.Slot)
}

func (l Layout) pingPongAt(from, to int) int {
	return l.Members*l.memberSize() + (from*l.Members+to)*align(l.PingPong)
}

func (l Layout) stagingAt() int { return l.pingPongAt(l.Members, 0) }

func (l Layout) pipeAt(channel, from, to int) int {
	return l.stagingAt() + align(l.Staging) + ((channel*l.Members+from)*l.Members+to)*(2*separation+align(l.Pipe))
}

func (l Layout) size() int { return l.pipeAt(l.Channels, 0, 0) }

// A Header is the cache line that announces a member's post.
type Header struct {
	barrier atomic.Uint32
	Flags   uint32
	Call    [wire.CallSize]byte
	Inline  [InlineSize]byte
}

// A Slot holds what one member posted for one barrier.
type Slot struct {
	*Header
	short *[ShortSize]byte
	Long  []byte
}

// Data returns the fastest place for a post of n bytes.
func (s *Slot) Data(n int) []byte {
	if n <= InlineSize {
		return s.Inline[:n]
	}
	if n <= ShortSize {
		return s.short[:n]
	}
	return s.Long[:n]
}

// A Group is one member's view of the shared memory. It is not safe for concurrent use.
//
// Members move from barrier to barrier: each fills Out, calls Post, waits until
// every other has Arrived, and may then read In until its own next Post. Slots
// are used in turn, so one wait is enough: nobody returns to a slot before all
// have posted another in between.
type Group struct {
	Self, Size int
	Staging    []byte
	Heap       *Heap // nil if there is none

	layout    Layout
	memory    []byte
	barrier   uint32
	in        []Slot
	out       *Slot
	slots     [turns][]Slot
	doorbells []*doorbell
	socket    wakeSocket
	arrival   event

	pingPong, otherPingPong [][]byte // by member: the one that this member holds, and the one that the other does
}

// Alone returns a group of one, in private memory.
func Alone(layout Layout) (*Group, error) {
	layout.Members = 1
	memory, err := unix.Mmap(-1, 0, layout.size(), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return nil, os.NewSyscallError("mmap", err)
	}
	return newGroup(memory, layout, 0), nil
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
	g.Staging = memory[layout.stagingAt():][:layout.Staging]
	take := func(n int) (part []byte) {
		part, memory = memory[:n], memory[align(n):]
		return part
	}
	g.pingPong, g.otherPingPong, g.doorbells = make([][]byte, g.Size), make([][]byte, g.Size), make([]*doorbell, g.Size)
	for turn := range g.slots {
		g.slots[turn] = make([]Slot, g.Size)
	}
	for member := range g.Size {
		g.pingPong[member] = g.memory[layout.pingPongAt(self, member):][:layout.PingPong]
		g.otherPingPong[member] = g.memory[layout.pingPongAt(member, self):][:layout.PingPong]
		g.doorbells[member] = (*doorbell)(unsafe.Pointer(&take(separation)[0]))
		long := [2][]byte{take(layout.Slot), take(layout.Slot)}
		for turn := range g.slots {
			header := (*Header)(unsafe.Pointer(&take(separation)[0]))
			g.slots[turn][member] = Slot{header, (*[ShortSize]byte)(take(ShortSize)), long[turn%2]}
		}
	}
	g.in, g.out = g.slots[0], &g.slots[1][self]
	g.arrival = event{group: g, happened: func() bool { return g.Arrived(g.arrival.member) }}
	return g
}

// Out returns the slot that the next Post publishes.
func (g *Group) Out() *Slot { return g.out }

// In returns what member posted for this barrier.
func (g *Group) In(member int) *Slot { return &g.in[member] }

// PingPong returns one of two buffers that this member and another pass back and forth.
// After Swap it holds what the other wrote, and then takes what is next for it.
//
// So a member writes to the cache lines that it has just read, and they cross
// between the cores once. A slot's cross twice: to be written, and to be read.
func (g *Group) PingPong(member int) []byte { return g.pingPong[member] }

// Swap exchanges this member's PingPong buffers for the others'. All members must
// call it in the same barriers, once the others have arrived.
func (g *Group) Swap() { g.pingPong, g.otherPingPong = g.otherPingPong, g.pingPong }

// Post publishes Out, and so enters a barrier.
func (g *Group) Post() {
	g.barrier++
	g.out.barrier.Store(g.barrier)
	g.ring()
	g.in, g.out = g.slots[g.barrier%turns], &g.slots[(g.barrier+1)%turns][g.Self]
}

// Prefetch writes to the cache lines that a next post of n bytes would use, so that
// they leave their last readers' caches now, while this member waits anyway.
func (g *Group) Prefetch(n int) {
	g.out.Flags = 0
	if n > InlineSize && n <= ShortSize {
		for i := 0; i < n; i += lineSize {
			g.out.short[i] = 0
		}
	}
}

// Arrived reports whether member has entered this barrier.
func (g *Group) Arrived(member int) bool { return g.In(member).barrier.Load() == g.barrier }

// NoteCPU tells the others which CPU this member runs on.
func (g *Group) NoteCPU(cpu int) {
	if noted := &g.doorbells[g.Self].cpu; noted.Load() != int32(cpu) {
		noted.Store(int32(cpu))
	}
}

// AwaitsCPU reports whether a member that has not arrived last noted the same CPU as this one.
func (g *Group) AwaitsCPU() bool {
	own := g.doorbells[g.Self].cpu.Load()
	for member, d := range g.doorbells {
		if d.cpu.Load() == own && !g.Arrived(member) {
			return true
		}
	}
	return false
}

// WatchArrival makes p's next Sleep end when member has arrived.
func (g *Group) WatchArrival(p *transport.Poller, member int) {
	g.arrival.member = member
	p.WatchEvent(&g.arrival)
}

// Abandon declares that this member's heap buffers may change from now on,
// although a peer could still be reading them.
func (g *Group) Abandon() { g.doorbells[g.Self].abandoned.Store(true) }

// Abandoned reports whether member has called Abandon. If it has not, all that
// was read from its buffers before this call is good.
func (g *Group) Abandoned(member int) bool { return g.doorbells[member].abandoned.Load() }

// Close unmaps everything but the buffers that the Heap has given out.
func (g *Group) Close() {
	if g.Heap != nil {
		g.Heap.close()
	}
	g.socket.close()
	_ = unix.Munmap(g.memory)
}
