// Package bench checks and times collectives on float32. It times them as
// benchmarks/peers/mpibench.c times MPI's, so that the figures can be divided.
//
// Calls run back to back in a loop, which is doubled until it lasts a round.
// A round counts as its slowest rank, and the result is the median round.
package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"time"

	"github.com/clusterenv/sdk/collective"
)

const (
	defaultRounds = 7
	defaultRound  = 40 * time.Millisecond
	elementBytes  = 4
)

// A Device holds the buffers and runs the collectives that are timed.
type Device interface {
	// Alloc returns a buffer of n elements, where n is positive.
	Alloc(n int) (Buffer, error)
	// Call returns a function that runs or enqueues op once. The buffers have
	// the lengths that op needs, which may be zero, and may overlap as its
	// in-place form has them. Broadcast has only dst, and its root is rank 0.
	Call(ctx context.Context, op Op, dst, src Buffer) func() error
	// Wait returns once the calls made so far are complete.
	Wait(ctx context.Context) error
}

// A Buffer holds float32 elements on a Device.
type Buffer interface {
	// Slice returns a view of elements lo to hi.
	Slice(lo, hi int) Buffer
	// Write and Read copy the whole buffer, and wait for the copy.
	Write(ctx context.Context, from []float32) error
	Read(ctx context.Context, to []float32) error
	// Free releases a buffer that Alloc returned.
	Free() error
}

// A Config says what to measure. It is the same on all ranks.
type Config struct {
	Op Op
	// Sizes holds the bytes of the larger buffer, as nccl-tests counts them.
	Sizes []int
	// InPlace adds the in-place form of the operation.
	InPlace bool
	// Floor adds a row after each size for a Copy of that many bytes.
	Floor bool
	// Round is the least length of each of the Rounds. The defaults match mpibench.c.
	Round  time.Duration
	Rounds int
}

// A Row is the result for one size.
type Row struct {
	Op           Op
	Ranks, Bytes int
	OutOfPlace   Result
	InPlace      *Result // nil if it was not measured
}

// A Result is the same on all ranks.
type Result struct {
	Seconds float64 // for one call
	Wrong   int64   // elements, over all ranks
}

// Wrong returns the number of wrong elements in either form.
func (r Row) Wrong() int64 {
	if r.InPlace == nil {
		return r.OutOfPlace.Wrong
	}
	return r.OutOfPlace.Wrong + r.InPlace.Wrong
}

// ErrWrong reports that a collective gave a wrong result.
var ErrWrong = errors.New("wrong result")

// Run measures each size in turn and passes its row to report. Every rank of
// comm must call it. After a row with wrong elements it stops with ErrWrong.
func Run(ctx context.Context, comm *collective.Comm, device Device, cfg Config, report func(Row) error) error {
	r := runner{comm: comm, device: device, round: cmp.Or(cfg.Round, defaultRound), rounds: cmp.Or(cfg.Rounds, defaultRounds)}
	if _, onHost := device.(Host); cfg.Op.hostOnly() && !onHost {
		return fmt.Errorf("%v can be measured only on host memory", cfg.Op)
	}
	ops := []Op{cfg.Op}
	if cfg.Floor && cfg.Op != Barrier {
		ops = append(ops, Copy)
	}
	for _, bytes := range cfg.Sizes {
		for _, op := range ops {
			row, err := r.row(ctx, op, bytes, cfg.InPlace && op.worksInPlace())
			if err == nil {
				err = report(row)
			}
			if err == nil && row.Wrong() > 0 {
				err = fmt.Errorf("%w in %d elements", ErrWrong, row.Wrong())
			}
			if err != nil {
				return fmt.Errorf("%v of %d bytes: %w", op, bytes, err)
			}
		}
	}
	return nil
}

type runner struct {
	comm   *collective.Comm
	device Device
	round  time.Duration
	rounds int
}

func (r runner) row(ctx context.Context, op Op, bytes int, inPlace bool) (row Row, err error) {
	row = Row{Op: op, Ranks: r.comm.Size(), Bytes: bytes}
	p := problem{op: op, rank: r.comm.Rank(), ranks: r.comm.Size(), n: bytes / elementBytes}
	var buffers [2]Buffer
	for i := range buffers {
		if buffers[i], err = r.device.Alloc(max(p.n, 1)); err != nil {
			return row, err
		}
		defer func() { err = errors.Join(err, buffers[i].Free()) }()
	}
	// Otherwise the last size's buffers would be collected during the timing.
	debug.FreeOSMemory()

	in, out := buffers[0], buffers[1]
	dst, src := p.outOfPlace(in, out)
	if row.OutOfPlace, err = r.measure(ctx, p, dst, src, true); err != nil || !inPlace {
		return row, err
	}
	dst, src = p.inPlace(out)
	result, err := r.measure(ctx, p, dst, src, false)
	row.InPlace = &result
	return row, err
}

// measure checks one call, then times many. If the call is repeatable, that
// is, leaves its input alone, the last one is checked too.
func (r runner) measure(ctx context.Context, p problem, dst, src Buffer, repeatable bool) (Result, error) {
	if err := p.prepare(ctx, dst, src); err != nil {
		return Result{}, err
	}
	var call func() error
	if p.op.hostOnly() {
		call = p.hostCall(ctx, r.comm, dst.(hostBuffer).data, src.(hostBuffer).data)
	} else {
		call = r.device.Call(ctx, p.op, dst, src)
	}
	if _, err := r.timed(ctx, call, 1); err != nil {
		return Result{}, err
	}
	wrong, err := r.countWrong(ctx, p, dst)
	if err != nil {
		return Result{}, err
	}
	seconds, err := r.median(ctx, call)
	if err == nil && wrong == 0 && repeatable {
		wrong, err = r.countWrong(ctx, p, dst)
	}
	return Result{Seconds: seconds, Wrong: wrong}, err
}

func (r runner) countWrong(ctx context.Context, p problem, dst Buffer) (int64, error) {
	mine, err := p.countWrong(ctx, dst)
	if err != nil {
		return 0, err
	}
	all := []int64{mine}
	err = collective.AllReduce(ctx, r.comm, all, all, collective.Sum)
	return max(all[0], mine), err // the sum comes from what is being checked
}

// median returns the seconds for one call in the median round.
func (r runner) median(ctx context.Context, call func() error) (float64, error) {
	calls := 2
	for {
		each, err := r.timed(ctx, call, calls)
		if err != nil {
			return 0, err
		}
		if each*float64(calls) >= r.round.Seconds() {
			break
		}
		calls *= 2
	}
	times := make([]float64, r.rounds)
	for i := range times {
		var err error
		if times[i], err = r.timed(ctx, call, calls); err != nil {
			return 0, err
		}
	}
	slices.Sort(times)
	return times[r.rounds/2], nil
}

// timed returns the seconds per call on the slowest rank.
func (r runner) timed(ctx context.Context, call func() error, calls int) (float64, error) {
	if err := r.comm.Barrier(ctx); err != nil {
		return 0, err
	}
	start := time.Now()
	for range calls {
		if err := call(); err != nil {
			return 0, err
		}
	}
	if err := r.device.Wait(ctx); err != nil {
		return 0, err
	}
	each := []float64{time.Since(start).Seconds() / float64(calls)}
	err := collective.AllReduce(ctx, r.comm, each, each, collective.Max)
	return each[0], err
}
