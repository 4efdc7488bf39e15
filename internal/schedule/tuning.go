package schedule

// Tuning holds what the schedules assume of the hardware. It is part of the wire
// format: all ranks must use the same. It is never measured, so that a rerun
// reduces in the same order and gives the same bits.
//
// Sizes are in bytes. They come from the comparisons in benchmarks/, whose suite is named.
type Tuning struct {
	// Window is what a rank posts for one barrier (heap, others).
	Window int
	// Piece is the most of that for one peer, so that it stays in the cache (heap).
	Piece int
	// Whole is the most, from all of a host's ranks, that each reduces in full. Above it
	// each of three or more reduces a share, which costs another barrier (crowded).
	Whole int
	// OneWay is the least post of a rooted call that may go past the cache. With
	// nothing coming back in its place, a cached line crosses between cores twice (others).
	OneWay int
	// Stream is the least result that is written past the cache (heap, others).
	Stream int

	// Eager is the most that may cross hosts along with the call's signature (tcp).
	Eager int
	// Slice is the most that is staged at a time, and bounds the engine's memory (tcp).
	Slice int
	// MinBlock is the least of an average block that a slice has room for. In a
	// very large job it overrides Slice, so that copies do not shrink to a few bytes.
	MinBlock int
	// Segment is what a host receives before it passes it on (links).
	Segment int
	// Rail is the least of a slice that is worth a connection of its own.
	Rail int
	// InFlight is what a host sends in an all-to-all before it waits for as much to
	// come back. More would overflow the queue of a switch (links).
	InFlight int
	// MaxPeers is the most ranks that one keeps connections to for direct transfers.
	MaxPeers int

	Network Network
}

// A Network is the cost model that chooses among the algorithms. Times are in seconds.
type Network struct {
	Latency   float64 // of a message, one way
	Overhead  float64 // of a message, for its sender's CPU
	Bandwidth float64 // bytes a second between neighbours in the ring, for a whole host
	// FarBandwidth is that between any two hosts, whose paths share the links between switches.
	FarBandwidth float64
	Rails        int // the most connections that it takes to fill a host's link
}

// DefaultTuning assumes 10 Gbit/s within a data centre.
var DefaultTuning = Tuning{
	Window: 256 << 10, Piece: 128 << 10, Whole: 64 << 10, OneWay: 32 << 10, Stream: 4 << 20,
	Eager: 64 << 10, Slice: 4 << 20, MinBlock: 512, Segment: 64 << 10, Rail: 128 << 10, InFlight: 1 << 20, MaxPeers: 4096,
	Network: Network{Latency: 15e-6, Overhead: 3e-6, Bandwidth: 1.25e9, FarBandwidth: 0.94e9, Rails: 8},
}

// TinyTuning makes buffers of a few hundred bytes take every path, for tests.
var TinyTuning = Tuning{
	Window: 512, Piece: 128, Whole: 300, OneWay: 100, Stream: 700,
	Eager: 128, Slice: 1024, MinBlock: 128, Segment: 72, Rail: 128, InFlight: 300, MaxPeers: 6,
	Network: Network{Latency: 15e-6, Overhead: 6e-6, Bandwidth: 2e6, FarBandwidth: 1.5e6, Rails: 8},
}

// SlotSize returns the length of OutSlot.
func (t *Tuning) SlotSize() int { return max(t.Window, FrameHeader+t.Eager) }

// PingPongSize returns the length of a PingPong buffer on a host of members ranks.
func (t *Tuning) PingPongSize(members int) int {
	return min(t.Window/members, t.Piece) &^ (cacheLine - 1)
}

// StagingSize returns the length of Staging on a host of members ranks, in a world of size.
func (t *Tuning) StagingSize(members, size int) int {
	return (2*members + stagedSlices(2*levels(size))) * t.sliceRoom(size) // each member has two slices of input
}

func (t *Tuning) sliceRoom(size int) int { return max(t.Slice, size*t.MinBlock) }
