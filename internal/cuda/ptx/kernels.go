// Package ptx launches the kernels of common.cu and ring.cu.
package ptx

import (
	_ "embed" // for the PTX
	"unsafe"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/internal/cpu/reduce"
	"github.com/clusterenv/sdk/internal/cuda/driver"
)

//go:generate ./generate.sh .

var (
	//go:embed common.ptx
	commonPTX string
	//go:embed ring.ptx
	ringPTX string
)

const (
	// MaxRanks is the most buffers or windows that one launch takes.
	MaxRanks = 64
	// UnitBytes is what a thread moves at a time. Aligned buffers are fastest.
	UnitBytes = 16

	threadsPerBlock = 512
	blockBytes      = threadsPerBlock * UnitBytes
	// This many blocks fill a multiprocessor. They stride over whatever is left.
	blocksPerMultiprocessor = 4
)

// A Module is kernels that the driver has compiled for one device, by name.
type Module map[string]driver.Function

// LoadCommon compiles the kernels that both back ends use.
func LoadCommon(gpu driver.Context) (Module, error) { return gpu.Load(commonPTX, commonNames) }

// LoadRing compiles the ring's kernels.
func LoadRing(gpu driver.Context) (Module, error) { return gpu.Load(ringPTX, ringNames) }

var (
	commonNames = append(typed("partial", "mean"), "append")
	ringNames   = append(typed("reduce", "collective"), "transfer", "flush", "proxy")
)

const types = reduce.BFloat16 + 1

func typed(kernels ...string) (names []string) {
	for _, kernel := range kernels {
		for t := range types {
			names = append(names, kernel+"_"+t.String())
		}
	}
	return names
}

// A Launcher enqueues kernels on one stream, and allocates nothing to do so. It is
// not safe for concurrent use.
type Launcher struct {
	gpu    driver.Context
	stream driver.Stream
	blocks int // that fill the device

	partial, mean, reduce, collective [types]driver.Function
	append, transfer, flush, proxy    driver.Function

	stopped driver.Ptr
	windows Windows
	arg     [unsafe.Sizeof(mapArgs{}) / 8]uint64 // room for any kernel's
}

// NewLauncher returns a Launcher of the modules' kernels. The ring's may be nil.
func NewLauncher(gpu driver.Context, device driver.Device, s driver.Stream, common, ring Module) *Launcher {
	l := &Launcher{gpu: gpu, stream: s, blocks: device.Multiprocessors * blocksPerMultiprocessor}
	l.append, l.transfer, l.flush, l.proxy = common["append"], ring["transfer"], ring["flush"], ring["proxy"]
	for t := range types {
		name := t.String()
		l.partial[t], l.mean[t] = common["partial_"+name], common["mean_"+name]
		l.reduce[t], l.collective[t] = ring["reduce_"+name], ring["collective_"+name]
	}
	return l
}

func launch[Args any](l *Launcher, f driver.Function, blocks, threads int, args *Args) error {
	arg := unsafe.Slice((*byte)(unsafe.Pointer(&l.arg)), unsafe.Sizeof(l.arg))[:unsafe.Sizeof(*args)]
	*(*Args)(unsafe.Pointer(&l.arg)) = *args
	return l.gpu.Launch(l.stream, f, blocks, threads, arg)
}

// mapArgs is MapArgs in arithmetic.cuh.
type mapArgs struct {
	stopped               driver.Ptr
	count                 uint64
	op, ranks             int32
	sources, destinations int32
	srcs, dsts            [MaxRanks]driver.Ptr
}

// launchMap runs a kernel whose threads take perThread of count elements at a time.
func (l *Launcher) launchMap(f driver.Function, dsts, srcs []driver.Ptr, count, perThread int, op collective.Op, ranks int) error {
	if count == 0 {
		return nil
	}
	args := mapArgs{
		stopped: l.stopped, count: uint64(count), op: int32(op), ranks: int32(ranks),
		sources: int32(len(srcs)), destinations: int32(len(dsts)),
	}
	copy(args.srcs[:], srcs)
	copy(args.dsts[:], dsts)
	return launch(l, f, min(divideUp(count, perThread*threadsPerBlock), l.blocks), threadsPerBlock, &args)
}

func divideUp(a, b int) int { return (a + b - 1) / b }

// Reduce enqueues dsts[...][i] = srcs[0][i] op srcs[1][i] op ... over size bytes, with
// the host's results. A destination may be exactly one of the sources.
func (l *Launcher) Reduce(dsts, srcs []driver.Ptr, size int, t reduce.Type, op collective.Op) error {
	return l.launchMap(l.reduce[t], dsts, srcs, size/t.Size(), UnitBytes/t.Size(), op, len(srcs))
}

// Copy enqueues a copy to each of dsts. Unlike the driver's, it heeds [Launcher.Guard].
func (l *Launcher) Copy(dsts []driver.Ptr, src driver.Ptr, size int) error {
	t := reduce.Uint32
	if size%t.Size() != 0 {
		t = reduce.Uint8
	}
	return l.Reduce(dsts, []driver.Ptr{src}, size, t, collective.Sum)
}

// Partial returns the form of the partial sums of an average of type t: how many
// bytes an element has, and as what type they are added. No sum of them overflows.
func Partial(t reduce.Type) (size int, sumAs reduce.Type) {
	switch t {
	case reduce.Int8, reduce.Uint8:
		return 4, reduce.Int32
	case reduce.Int32, reduce.Uint32:
		return 8, reduce.Int64
	case reduce.Int64, reduce.Uint64:
		return 16, reduce.Int64
	case reduce.Float16:
		return 4, reduce.Float32
	default:
		return t.Size(), t
	}
}

// PartialSum enqueues the first step of an average over ranks: dst gets the partial
// sums of size bytes of the sources.
func (l *Launcher) PartialSum(dst driver.Ptr, srcs []driver.Ptr, size int, t reduce.Type, ranks int) error {
	return l.launchMap(l.partial[t], []driver.Ptr{dst}, srcs, size/t.Size(), 1, collective.Avg, ranks)
}

// Mean enqueues the last step: size bytes of dst get the means, given the sums of all
// partial sums.
func (l *Launcher) Mean(dst, sums driver.Ptr, size int, t reduce.Type, ranks int) error {
	return l.launchMap(l.mean[t], []driver.Ptr{dst}, []driver.Ptr{sums}, size/t.Size(), 1, collective.Avg, ranks)
}

// appendArgs is AppendArgs in common.cu.
type appendArgs struct {
	log             driver.Ptr
	capacity, entry uint64
}

// Append enqueues the addition of an entry to a log in pinned memory. The log is a word
// that counts the entries so far, and then a ring of capacity words.
func (l *Launcher) Append(log driver.Ptr, capacity int, entry uint64) error {
	return launch(l, l.append, 1, 1, &appendArgs{log, uint64(capacity), entry})
}
