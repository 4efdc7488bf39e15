package cpu

import "time"

// Tuning holds the sizes, in bytes, at which the engine changes its method.
// They are part of the wire format: all ranks must use the same. Tests shrink
// them so that short buffers take every path.
//
// The figures come from the comparisons in benchmarks/, whose suite is named.
type Tuning struct {
	// Window is what a rank posts in one step through shared memory (heap, others).
	Window int
	// Tray is the most of that for one peer, so that it stays in the cache (heap).
	Tray int
	// Whole is the most, from all of a host's ranks, that each reduces in full. Above it
	// each of three or more reduces a share, which costs another step (crowded).
	Whole int
	// Short is the most that is posted whole, even from an Alloc buffer: a copy
	// is cheaper than the closing step that a loan needs (shared).
	Short int
	// OneWay is the least block of a rooted call that is posted past the cache. With
	// nothing coming back in its place, a cached line would cross between cores twice (others).
	OneWay int
	// Stream is the least result that is written past the cache (heap, others).
	Stream int

	// Small is the most that crosses hosts along with the call's signature (tcp).
	Small int
	// Round is what crosses hosts at a time, and bounds the engine's memory (tcp).
	Round int
	// RingChunk is the least share of a host for which the ring is used; with
	// less, its steps cost more than its pipelining gains (the multi-host case).
	RingChunk int
	// Lane is the least that is worth a connection of its own between two hosts.
	Lane int
	// Segment is the most that is sent or reduced at once (tcp).
	Segment int

	// Pipe is what can be in flight between two ranks of a host; a power of two.
	Pipe int
	// Group is the most ranks that share one memory.
	Group int
}

// piece returns what one of members leaves for another in one step, in whole cache lines.
func (t Tuning) piece(members int) int { return min(t.Window/members, t.Tray) &^ 63 }

// DefaultTuning is the only Tuning that users get.
var DefaultTuning = Tuning{
	Window: 256 << 10, Tray: 64 << 10, Whole: 64 << 10, Short: 2 << 10, OneWay: 32 << 10, Stream: 4 << 20,
	Small: 64 << 10, Round: 4 << 20, RingChunk: 64 << 10, Lane: 256 << 10, Segment: 256 << 10,
	Pipe: 128 << 10, Group: 64,
}

// TinyTuning makes buffers of a few hundred bytes take every path, for tests.
var TinyTuning = Tuning{
	Window: 512, Tray: 128, Whole: 300, Short: 48, OneWay: 150, Stream: 700,
	Small: 128, Round: 1024, RingChunk: 150, Lane: 200, Segment: 61,
	Pipe: 256, Group: 5,
}

// How a rank waits.
const (
	// spinTime covers the usual gap between ranks that keep step (heap).
	spinTime = 20 * time.Microsecond
	// busyTime is when a rank stops yielding and sleeps. A wake-up costs tens
	// of microseconds, which is little beside this (heap, crowded).
	busyTime = 250 * time.Microsecond
	// A yield that takes longer than costlyYield stops yielding for yieldPenalty
	// times as long, which bounds what busy neighbours can take that way.
	costlyYield  = 700 * time.Microsecond
	yieldPenalty = 20
	// maxYielders is the most ranks to a CPU for which yielding beats sleeping.
	maxYielders = 8
	// napTime is how soon a sleeping rank notices a fault or the end of its context.
	napTime = 10 * time.Millisecond
	// With hundreds of ranks to a CPU, waking that often would leave no time for
	// work. Naps then grow to napPerRank for each, up to maxNap (BenchmarkJoin).
	napPerRank = 2 * time.Millisecond
	maxNap     = 500 * time.Millisecond
)
