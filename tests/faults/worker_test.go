//go:build linux

package faults

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/detectors"
)

// workerVar makes the test binary a rank, and holds its ClusterInfo.
const workerVar = "FAULTS_WORKER"

func TestMain(m *testing.M) {
	if text, ok := os.LookupEnv(workerVar); ok {
		var w worker
		if err := json.Unmarshal([]byte(text), &w.info); err != nil {
			panic(err)
		}
		w.serve()
		return
	}
	m.Run()
}

// A reply is a worker's answer to a command.
type reply struct {
	Err        string
	Kind       string // of the error: path, lost, rank, mismatch, missing or minority
	Culprit    int
	Host       string
	Missing    []int
	Ends       [2]int // of a broken path
	Rank, Size int
	Shared     bool // with the next rank
	Addr       string
	Calls      int
}

// A worker is a rank that obeys a command on each line of its input, and stays alive after a failure.
type worker struct {
	info  detectors.ClusterInfo
	comm  *collective.Comm
	calls int
}

func (w *worker) serve() {
	for in := bufio.NewScanner(os.Stdin); in.Scan(); {
		words := strings.Fields(in.Text())
		args := make([]int, 3)
		for i, word := range words[1:] {
			args[i], _ = strconv.Atoi(word)
		}
		w.answer(w.obey(words[0], args))
	}
}

func (w *worker) answer(err error) {
	r := reply{Calls: w.calls}
	if c := w.comm; c != nil {
		r.Rank, r.Size, r.Addr, r.Shared = c.Rank(), c.Size(), c.Peer(c.Rank()).Addr.String(), c.Peer((c.Rank()+1)%c.Size()).SharedMemory
	}
	if err != nil {
		r.Err = err.Error()
	}
	if e, ok := errors.AsType[*collective.PathError](err); ok && errors.Is(err, collective.ErrLost) {
		r.Kind, r.Ends = "path", [2]int{e.Ends[0].Rank, e.Ends[1].Rank}
	} else if e, ok := errors.AsType[*collective.RankError](err); ok {
		if r.Kind, r.Culprit, r.Host = "rank", e.Rank, e.Host; errors.Is(err, collective.ErrLost) {
			r.Kind = "lost"
		}
	} else if e, ok := errors.AsType[*collective.MissingError](err); ok {
		r.Kind, r.Missing = "missing", e.Ranks
	} else if _, ok := errors.AsType[*collective.MismatchError](err); ok {
		r.Kind = "mismatch"
	} else if errors.Is(err, collective.ErrNoMajority) {
		r.Kind = "minority"
	}
	_ = json.NewEncoder(os.Stdout).Encode(r)
}

func (w *worker) obey(command string, args []int) (err error) {
	ctx := context.Background()
	switch command {
	case "ping":
	case "exit":
		os.Exit(0)
	case "join":
		w.comm, err = collective.Join(ctx, w.info)
	case "sum": // COUNT [DEADLINE_MS]
		if args[1] > 0 {
			var cancel func()
			ctx, cancel = context.WithTimeout(ctx, time.Duration(args[1])*time.Millisecond)
			defer cancel()
		}
		err = w.sum(ctx, args[0])
	case "cancel": // COUNT AFTER_MS
		ctx, cancel := context.WithCancel(ctx)
		defer time.AfterFunc(time.Duration(args[1])*time.Millisecond, cancel).Stop()
		err = w.sum(ctx, args[0])
	case "max": // COUNT
		buf := make([]float32, args[0])
		err = collective.AllReduce(ctx, w.comm, buf, buf, collective.Max)
	case "loop": // COUNT
		err = w.repeat(func() error { return w.sum(ctx, args[0]) })
	case "relay": // COUNT
		err = w.relay(ctx, args[0])
	case "relays": // COUNT
		err = w.repeat(func() error { return w.relay(ctx, args[0]) })
	case "alloc":
		_, err = collective.Alloc[float32](w.comm, args[0])
	case "shrink":
		err = w.shrink(ctx)
	case "soak": // SEED FINAL_SIZE
		err = w.soak(ctx, uint64(args[0]), args[1])
	case "close":
		err = w.comm.Close()
	case "rlimit": // RESOURCE VALUE
		err = unix.Setrlimit(args[0], &unix.Rlimit{Cur: uint64(args[1]), Max: uint64(args[1])})
	case "forbid": // SYSCALL [FLAGS]
		err = forbid(uint32(args[0]), uint32(args[1]))
	default:
		err = fmt.Errorf("unknown command %q", command)
	}
	return err
}

// repeat answers after the first call, and returns the first error.
func (w *worker) repeat(call func() error) error {
	err := call()
	if err == nil {
		w.answer(nil)
	}
	for err == nil {
		err = call()
	}
	return err
}

// period is after how many elements the values repeat.
const period = 251

func value(rank, i int) float32 { return float32((i*7 + rank*13) % period) }

func total(size, i int) (sum float32) {
	for rank := range size {
		sum += value(rank, i)
	}
	return sum
}

// check ends the process on a wrong result, which no test then takes for an expected error.
func check(got []float32, want func(i int) float32) {
	for i := range got {
		if got[i] != want(i) {
			panic(fmt.Sprintf("wrong result as success: element %d is %v, want %v", i, got[i], want(i)))
		}
	}
}

func fill(buf []float32, rank, salt int) []float32 {
	for i := range buf {
		buf[i] = value(rank, i+salt)
	}
	return buf
}

func (w *worker) sum(ctx context.Context, count int) error {
	buf := fill(make([]float32, count), w.comm.Rank(), 0)
	if err := collective.AllReduce(ctx, w.comm, buf, buf, collective.Sum); err != nil {
		return err
	}
	var totals [period]float32
	for i := range totals {
		totals[i] = total(w.comm.Size(), i)
	}
	check(buf, func(i int) float32 { return totals[i%period] })
	return nil
}

func (w *worker) shrink(ctx context.Context) error {
	survivors, err := w.comm.Shrink(ctx)
	if err == nil {
		w.comm.Close()
		w.comm = survivors
	}
	return err
}

// soak makes random calls, shrinking after each failure, until it has made a good many with finalSize ranks.
func (w *worker) soak(ctx context.Context, seed uint64, finalSize int) error {
	for {
		random := rand.New(rand.NewPCG(seed, uint64(w.comm.Size())))
		var err error
		for i := 0; err == nil; i++ {
			if w.comm.Size() == finalSize && i == 50 {
				return nil
			}
			if err = w.randomCall(ctx, random); err == nil {
				w.calls++
			}
		}
		if !errors.Is(err, collective.ErrLost) {
			return err
		}
		if err := w.shrink(ctx); err != nil {
			return err
		}
	}
}

func (w *worker) randomCall(ctx context.Context, random *rand.Rand) (err error) {
	c, rank, size := w.comm, w.comm.Rank(), w.comm.Size()
	n, root, salt := 1+random.IntN(1<<random.IntN(16)), random.IntN(size), random.IntN(1000)
	both := make([]float32, 2*n*size)
	if random.IntN(2) == 0 {
		if both, err = collective.Alloc[float32](c, len(both)); err != nil {
			return err
		}
		defer collective.Free(both) //nolint:errcheck // it came from Alloc
	}
	dst, src := both[:n*size], fill(both[n*size:], rank, salt)
	var want func(i int) float32
	switch random.IntN(6) {
	case 0:
		err, want = collective.AllReduce(ctx, c, dst, src, collective.Sum), func(i int) float32 { return total(size, i+salt) }
	case 1:
		dst = dst[:n]
		err, want = collective.ReduceScatter(ctx, c, dst, src, collective.Sum), func(i int) float32 { return total(size, rank*n+i+salt) }
	case 2:
		err, want = collective.AllGather(ctx, c, dst, src[:n]), func(i int) float32 { return value(i/n, i%n+salt) }
	case 3:
		err, want = collective.AllToAll(ctx, c, dst, src), func(i int) float32 { return value(i/n, rank*n+i%n+salt) }
	case 4:
		dst = src
		err, want = collective.Broadcast(ctx, c, dst, root), func(i int) float32 { return value(root, i+salt) }
	case 5:
		from := (rank - root + size) % size
		err, want = collective.SendRecv(ctx, c, dst, from, src, (rank+root)%size), func(i int) float32 { return value(from, i+salt) }
	}
	if err == nil {
		check(dst, want)
	}
	return err
}

// forbid makes a system call fail in this process, as a container's seccomp profile does.
// With flags, it fails only where its third argument has them.
func forbid(number, flags uint32) error {
	const thirdArgument = 32 // in struct seccomp_data
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: number, Jf: 4},
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: thirdArgument},
		{Code: unix.BPF_ALU | unix.BPF_AND | unix.BPF_K, K: flags},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: flags, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	_, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return errno
	}
	return nil
}
