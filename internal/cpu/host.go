package cpu

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/schedule"
	"github.com/clusterenv/sdk/internal/sys"
	"github.com/clusterenv/sdk/internal/sys/cpus"
	"github.com/clusterenv/sdk/internal/transport/shm"
)

// A host is this rank's view of the ranks that it shares memory with.
type host struct {
	*shm.Group
	monitor  *monitor
	ranks    []int32 // by member
	operands [][]byte

	barriers uint // that await has counted
	arrived  int  // how many members are known to be in this barrier
	signed   bool // the barrier is the call's first, and so carries its signature
	own      announcement
	checksum uint64   // of all members, after the first barrier
	imported []export // by member, likewise
}

// An export is a rank's buffers from Alloc, as a peer maps them to read them in place.
// Peers only ever read, so a rank that gives up a call has its buffers back at once.
type export struct{ src, dst []byte }

// An announcement is what a rank posts with its signature, in the same cache line.
type announcement struct {
	srcAt, dstAt int // in its heap
	length       int // of its source, and of its destination if that is exported
	checksum     uint64
}

// The flags of an announcement.
const (
	copiesSrc = 1 << iota
	exportsSrc
	exportsDst
	postedLength // the unit of the rest, which are set only by unevenInOneBarrier
)

// Where the rest is in a slot's inline data. A call that exports its destination has no checksum.
const (
	srcField      = 0
	lengthField   = 8
	longestField  = 16
	dstField      = 24
	checksumField = dstField
)

// post enters a barrier. The caller expects its next post to have next bytes.
func (h *host) post(signed bool, next int) {
	if h.signed, h.arrived = signed, 0; signed {
		h.monitor.call.Put(h.Out().Call[:])
	}
	h.Post()
	h.Prefetch(next)
}

// passed reports whether all members are in the barrier. If not, member h.arrived is not.
func (h *host) passed() (bool, error) {
	for ; h.arrived < h.Size; h.arrived++ {
		if h.arrived == h.Self {
			continue
		}
		if !h.Arrived(h.arrived) {
			return false, nil
		}
		if h.disagrees(h.arrived) {
			return false, h.mismatch(h.arrived)
		}
	}
	return true, nil
}

// barriersPerLookup spreads the cost of asking for the CPU, a sixth of a short call (crowded).
const barriersPerLookup = 32

// await waits for the barrier, for a rank that has nothing else to do. Where ranks take
// turns on the CPUs, it keeps its own if all that share it have arrived: they could only hand it back.
func (h *host) await() error {
	m := h.monitor
	if m.takesTurns {
		if h.barriers++; h.barriers%barriersPerLookup == 1 {
			h.NoteCPU(cpus.Current())
		}
	}
	for member := range h.Size {
		if member == h.Self {
			continue
		}
		for w := (wait{awaited: h.ranks[member:][:1]}); !h.Arrived(member); {
			w.elsewhere = m.takesTurns && !h.AwaitsCPU()
			if m.spin(&w) {
				continue
			}
			h.WatchArrival(&m.poller, member)
			if err := m.sleep(&w, m.call); err != nil {
				return err
			}
		}
		if h.disagrees(member) {
			return h.mismatch(member)
		}
	}
	return nil
}

func (h *host) disagrees(member int) bool {
	return h.signed && !h.monitor.call.Matches(h.In(member).Call[:])
}

func (h *host) mismatch(member int) error {
	return h.monitor.mismatch(int(h.ranks[member]), wire.CallAt(h.In(member).Call[:]))
}

// locate begins a call that has a plan, and reports which of its buffers are from Alloc.
func (h *host) locate(src, dst []byte, checksum uint64) (sharedSrc, sharedDst bool) {
	h.own, h.checksum = announcement{length: len(src), checksum: checksum}, checksum
	h.own.srcAt, sharedSrc = h.Heap.Find(src)
	h.own.dstAt, sharedDst = h.Heap.Find(dst)
	return sharedSrc, sharedDst
}

// announce prepares the first barrier of a plan.
func (h *host) announce(own *schedule.Announcements) {
	out, le := h.Out(), binary.LittleEndian
	out.Flags = uint32(own.CopySrc>>h.Self*copiesSrc | own.ExportSrc>>h.Self*exportsSrc | own.ExportDst>>h.Self*exportsDst)
	le.PutUint64(out.Inline[srcField:], uint64(h.own.srcAt))
	le.PutUint64(out.Inline[lengthField:], uint64(h.own.length))
	le.PutUint64(out.Inline[longestField:], uint64(own.Longest))
	if le.PutUint64(out.Inline[checksumField:], h.own.checksum); own.ExportDst != 0 {
		le.PutUint64(out.Inline[dstField:], uint64(h.own.dstAt))
	}
}

// learn adds the other members' announcements to all, and maps what they export.
func (h *host) learn(all *schedule.Announcements) error {
	for member := range h.Size {
		if member == h.Self {
			continue
		}
		in := h.In(member)
		if in.Flags >= postedLength {
			return errUnlike
		}
		field := func(at int) int { return int(binary.LittleEndian.Uint64(in.Inline[at:])) }
		flag := func(which uint32) uint64 { return uint64(in.Flags/which&1) << member }
		theirs := schedule.Announcements{
			CopySrc: flag(copiesSrc), ExportSrc: flag(exportsSrc), ExportDst: flag(exportsDst), Longest: field(longestField),
		}
		all.Add(theirs)
		srcAt, dstAt := 0, 0
		if theirs.ExportSrc != 0 {
			srcAt = field(srcField)
		}
		if theirs.ExportDst != 0 {
			dstAt = field(dstField)
		} else {
			h.checksum += uint64(field(checksumField))
		}
		if theirs.ExportSrc|theirs.ExportDst == 0 {
			continue
		}
		heap, err := h.Heap.View(member, max(srcAt, dstAt)+field(lengthField))
		if err != nil {
			return h.monitor.world.Quit(fmt.Sprintf("cannot map the buffers of rank %d", h.ranks[member]), sys.ExplainLimit(err))
		}
		h.imported[member] = export{heap[srcAt:], heap[dstAt:]}
	}
	return nil
}

// checkExports makes sure that no exporter took its buffers back while they were being read.
func (h *host) checkExports(all *schedule.Announcements) error {
	for member, exporters := 0, all.ExportSrc|all.ExportDst; exporters != 0; member, exporters = member+1, exporters>>1 {
		if exporters&1 != 0 && h.Abandoned(member) {
			return h.monitor.world.Lose(int(h.ranks[member]), errors.New("it gave up the call"))
		}
	}
	return nil
}
