package cpu

import (
	"time"

	"github.com/clusterenv/sdk/internal/schedule"
	"github.com/clusterenv/sdk/internal/transport/shm"
)

// Tuning holds the sizes, in bytes, at which the engine changes its method.
// They are part of the wire format: all ranks must use the same.
//
// The figures come from the comparisons in benchmarks/, whose suite is named.
type Tuning struct {
	schedule.Tuning
	// Short is the most that a rank posts whole and with no plan, even from an Alloc
	// buffer: a copy is cheaper than the closing barrier that an export needs (shared).
	// An offset into so many bytes must fit in 16 bits.
	Short int
	// Burst is the most that is sent, received or reduced before other steps get a turn (tcp).
	Burst int
	// Stride is what each of the steps in lockstep does in its turn; a multiple of 64 (heap).
	Stride int
	// Pipe is what can be in flight from one rank of a host to another; a power of two.
	Pipe int
	// Group is the most ranks that share one memory.
	Group int
	// LongWait is when a call logs what it waits for, and again each time that has doubled.
	LongWait time.Duration
}

// DefaultTuning is the only Tuning that users get.
var DefaultTuning = Tuning{
	Tuning: schedule.DefaultTuning, Short: shm.ShortSize, Burst: 1 << 20, Stride: 2 << 10, Pipe: 128 << 10,
	Group: shm.MaxMembers, LongWait: 5 * time.Second,
}

// TinyTuning makes buffers of a few hundred bytes take every path, for tests.
var TinyTuning = Tuning{Tuning: schedule.TinyTuning, Short: 48, Burst: 61, Stride: 64, Pipe: 256, Group: 5, LongWait: DefaultTuning.LongWait}

// memory returns the layout of the memory that members ranks share, in a world of size.
func (t *Tuning) memory(members, size int) shm.Layout {
	l := shm.Layout{Members: members, Slot: t.SlotSize(), PingPong: max(t.PingPongSize(members), t.Short), Pipe: t.Pipe, Channels: messageChannel + 1}
	if members < size {
		l.Staging, l.Channels = t.StagingSize(members, size), collectiveChannel+1
	}
	return l
}
