package ptx

import (
	"sync/atomic"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/internal/cpu/reduce"
	"github.com/clusterenv/sdk/internal/cuda/driver"
)

// These must match ring.cu.
const (
	// HeaderBytes is the start of a window, which holds its flags. It must be zero at first.
	// Its first word is what [Launcher.Guard] takes.
	HeaderBytes = 256 << 10

	maxBlocks     = 64
	maxChannels   = 16
	signatureBits = 24
)

// Status is what the host and the kernels tell each other. It lies in pinned memory.
type Status struct {
	aborted, mismatched, filled, exchanged, closed, missed atomic.Uint64
}

// Abort ends every kernel's wait, now and later.
func (s *Status) Abort() { s.aborted.Store(1) }

// Aborted reports whether Abort has been called.
func (s *Status) Aborted() bool { return s.aborted.Load() != 0 }

// Mismatch returns the index of a peer whose signature a kernel found to differ.
func (s *Status) Mismatch() (peer int, found bool) {
	peer = int(s.mismatched.Load()) - 1
	return peer, peer >= 0
}

// AddClosed takes a bit for each peer whose kernels have ended for good. A wait for a flag
// that such a peer has not written fails.
func (s *Status) AddClosed(peers uint64) { s.closed.Or(peers) }

// Missed returns the index of a closed peer that a kernel has waited for.
func (s *Status) Missed() (peer int, found bool) {
	peer = int(s.missed.Load()) - 1
	return peer, peer >= 0
}

// Filled returns the latest count that the stream has passed to [Launcher.Proxy].
func (s *Status) Filled() uint64 { return s.filled.Load() >> signatureBits }

// SetExchanged releases the kernels of [Launcher.Proxy] that wait for up to n segments.
func (s *Status) SetExchanged(n uint64) { s.exchanged.Store(n << signatureBits) }

// Windows describes the memory through which a rank's kernels meet those of its peers.
// After the header, a window has two halves for collectives, and then slots for transfers.
type Windows struct {
	Status driver.Ptr
	Bases  []driver.Ptr // where this rank finds each rank's window
	Rank   int          // its own index in Bases

	// These are the same on all ranks.
	Half, Slot int // in bytes, and multiples of UnitBytes
	Blocks     int // the most that one launch may keep waiting on a device
}

// WindowBytes returns the size of a window.
func WindowBytes(ranks, half, slot int) int {
	return HeaderBytes + 2*half + ranks*maxChannels*2*slot
}

// Guard makes the later launches of Reduce, Copy, PartialSum and Mean do nothing once
// the word at stopped is not zero.
func (l *Launcher) Guard(stopped driver.Ptr) { l.stopped = stopped }

// Connect must precede Collective, Barrier, Transfer, Flush and Proxy. Once one of their waits
// has failed, they set the first word of this rank's window and do nothing more.
func (l *Launcher) Connect(w Windows) { l.windows = w }

// A Collective is one launch on every rank. It has up to three phases:
//
//  1. The rank stages chunks of Src in its window, and meets the others.
//  2. It reduces what Reduce names into Dst. With TwoPasses the result goes back into
//     that chunk of its own window, and the ranks meet again.
//  3. It gathers what Gather names into the chunks of Dst. With TwoPasses it takes from each
//     window the chunk that its rank has reduced.
type Collective struct {
	Signature uint64 // ranks whose signatures differ fail
	Type      reduce.Type
	Op        collective.Op
	Dst, Src  driver.Ptr

	Chunk  int // bytes; with those of all ranks padded to UnitBytes, they must fit in a half
	Total  int // the bytes of all chunks, which may cut the last ones short
	Stride int // between the chunks of Src, and of Dst

	Staged         int // chunks
	TwoPasses      bool
	Reduce, Gather Read
}

// A Read names one chunk in the windows of some ranks. The zero Read names nothing.
type Read struct{ First, Ranks, Chunk int }

func (r Read) args() [3]int32 { return [3]int32{int32(r.First), int32(r.Ranks), int32(r.Chunk)} }

// collectiveArgs is CollectiveArgs in ring.cu.
type collectiveArgs struct {
	status               driver.Ptr
	signature, half      uint64
	rank, ranks, op      int32
	staged, twoPasses    int32
	reduce, gather       [3]int32
	chunk, total, stride uint64
	src, dst             driver.Ptr
	windows              [MaxRanks]driver.Ptr
}

// Collective enqueues c.
func (l *Launcher) Collective(c *Collective) error {
	w := &l.windows
	args := collectiveArgs{
		status: w.Status, signature: c.Signature % (1 << signatureBits), half: uint64(w.Half),
		rank: int32(w.Rank), ranks: int32(len(w.Bases)), op: int32(c.Op),
		staged: int32(c.Staged), reduce: c.Reduce.args(), gather: c.Gather.args(),
		chunk: uint64(c.Chunk), total: uint64(c.Total), stride: uint64(c.Stride), src: c.Src, dst: c.Dst,
	}
	if c.TwoPasses {
		args.twoPasses = 1
	}
	copy(args.windows[:], w.Bases)
	blocks := max(1, min(divideUp(c.Chunk, blockBytes), w.Blocks, maxBlocks))
	return launch(l, l.collective[c.Type], blocks, threadsPerBlock, &args)
}

// Barrier enqueues a wait until every rank's stream has come to its own.
func (l *Launcher) Barrier(signature uint64) error {
	return l.Collective(&Collective{Signature: signature})
}

// A Message is one direction of a transfer.
type Message struct {
	Signature uint64
	Buffer    driver.Ptr
	Size      int
	Peer      int
}

// direction is Direction in ring.cu.
type direction struct {
	buffer, peerWindow, slots driver.Ptr
	size, signature           uint64
	peer                      int32
}

// transferArgs is TransferArgs in ring.cu.
type transferArgs struct {
	status, window driver.Ptr
	slotBytes      uint64
	rank, channels int32
	directions     [2]direction
}

// Transfer enqueues a send and a receive, neither of which waits for the other. Either may be nil.
func (l *Launcher) Transfer(out, in *Message) error {
	w := &l.windows
	channels, blocks := max(1, min(w.Blocks/2, maxChannels)), 0
	args := transferArgs{status: w.Status, window: w.Bases[w.Rank], slotBytes: uint64(w.Slot), rank: int32(w.Rank), channels: int32(channels)}
	describe := func(m *Message, sender, receiver int) direction {
		blocks += channels
		return direction{
			buffer: m.Buffer, peerWindow: w.Bases[m.Peer], slots: w.Bases[sender].Add(WindowBytes(receiver, w.Half, w.Slot)),
			size: uint64(m.Size), signature: m.Signature % (1 << signatureBits), peer: int32(m.Peer),
		}
	}
	if out != nil {
		args.directions[0] = describe(out, w.Rank, out.Peer)
	}
	if in != nil {
		args.directions[1] = describe(in, in.Peer, w.Rank)
	}
	return launch(l, l.transfer, blocks, threadsPerBlock, &args)
}

// flushArgs is FlushArgs in ring.cu.
type flushArgs struct {
	status, window driver.Ptr
	ranks          uint64
}

// Flush enqueues a wait until the peers have read all that this rank has sent them. A
// Transfer may end while its message is still in the sender's window.
func (l *Launcher) Flush() error {
	w := &l.windows
	return launch(l, l.flush, 1, threadsPerBlock, &flushArgs{w.Status, w.Bases[w.Rank], uint64(len(w.Bases))})
}

// proxyArgs is ProxyArgs in ring.cu.
type proxyArgs struct {
	status, window    driver.Ptr
	filled, exchanged uint64
}

// Proxy enqueues a kernel that sets [Status.Filled], and then waits until the host has
// exchanged that many segments.
func (l *Launcher) Proxy(filled, exchanged uint64) error {
	w := &l.windows
	return launch(l, l.proxy, 1, 1, &proxyArgs{w.Status, w.Bases[w.Rank], filled, exchanged})
}
