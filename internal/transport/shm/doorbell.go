package shm

import (
	"math/bits"
	"sync/atomic"
	"time"
)

// A doorbell wakes those who wait for its owner to do something. A member that
// waits for nothing else sleeps on a futex. One that also waits for sockets
// sleeps in poll, and is woken by a datagram.
//
// A member says that it waits and then looks again. The owner acts and then looks
// for those who wait. So one of the two sees the other.
type doorbell struct {
	rings     atomic.Uint32
	sleepers  atomic.Int32  // on rings
	pollers   atomic.Uint64 // a bit for each member that wants a datagram
	address   atomic.Uint64 // of the owner's own wakeSocket
	abandoned atomic.Bool
	cpu       atomic.Int32 // see NoteCPU
}

// ring wakes whoever waits for this member.
func (g *Group) ring() {
	if d := g.doorbells[g.Self]; d.sleepers.Load() != 0 || d.pollers.Load() != 0 {
		g.wake(d)
	}
}

func (g *Group) wake(d *doorbell) {
	if d.sleepers.Load() != 0 {
		d.rings.Add(1)
		futexWake(&d.rings)
	}
	for pollers := d.pollers.Swap(0); pollers != 0; pollers &= pollers - 1 {
		g.socket.wake(g.doorbells[bits.TrailingZeros64(pollers)].address.Load())
	}
}

// An event is something that member brings about before it rings its doorbell. It implements transport.Event.
type event struct {
	group    *Group
	member   int
	happened func() bool
}

func (e *event) Sleep(limit time.Duration) {
	d := e.group.doorbells[e.member]
	rings := d.rings.Load()
	d.sleepers.Add(1)
	if !e.happened() {
		futexWait(&d.rings, rings, limit)
	}
	d.sleepers.Add(-1)
}

func (e *event) Arm() (fd int, happened bool) {
	g := e.group
	if !g.socket.open() {
		return -1, e.happened()
	}
	g.doorbells[g.Self].address.Store(g.socket.address)
	g.doorbells[e.member].pollers.Or(1 << g.Self)
	return g.socket.fd, e.happened()
}

func (e *event) Disarm() {
	g := e.group
	g.doorbells[e.member].pollers.And(^(uint64(1) << g.Self))
	g.socket.drain()
}

// A wakeSocket sends and receives those datagrams. It is opened at first need.
// Should that fail, sleepers still wake at their time limit.
type wakeSocket struct {
	fd      int
	address uint64  // 0 until it is open
	ignored [1]byte // what drain reads; a local would be allocated under the race detector
}
