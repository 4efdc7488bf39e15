package bench

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/collective/collectivetest"
)

const testRound = time.Microsecond

func TestEveryOperation(t *testing.T) {
	sizes := []int{0, 3, 8, 1022, 4*stagingLen + 52}
	for _, name := range OpNames() {
		for _, c := range []struct {
			ranks  int
			shared bool
		}{{1, false}, {2, true}, {3, false}} {
			t.Run(fmt.Sprintf("%s/%+v", name, c), func(t *testing.T) {
				cfg := Config{Op: Op(name), Sizes: sizes, InPlace: true, Round: testRound}
				err := collectivetest.Run(t.Context(), c.ranks, func(ctx context.Context, comm *collective.Comm) error {
					var rows []Row
					err := Run(ctx, comm, Host{comm, c.shared}, cfg, func(r Row) error { rows = append(rows, r); return nil })
					if err == nil && len(rows) != len(sizes) {
						t.Errorf("%d rows, want %d", len(rows), len(sizes))
					}
					for i, r := range rows {
						if r.Op != cfg.Op || r.Ranks != c.ranks || r.Bytes != sizes[i] || r.OutOfPlace.Seconds <= 0 ||
							(r.InPlace == nil) != (cfg.Op == Barrier || cfg.Op == AllToAllV || cfg.Op == PingPong) {
							t.Errorf("row %d is %+v", i, r)
						}
					}
					return err
				})
				if err != nil {
					t.Fatal(err)
				}
			})
		}
	}
}

// A faultyDevice spoils one element on rank 1, after some sound calls.
type faultyDevice struct {
	Host
	soundCalls int
}

func (d *faultyDevice) Call(ctx context.Context, op Op, dst, src Buffer) func() error {
	call, result := d.Host.Call(ctx, op, dst, src), dst.(hostBuffer).data
	return func() error {
		err := call()
		if d.soundCalls--; d.soundCalls < 0 && d.Comm.Rank() == 1 {
			result[len(result)-1]++
		}
		return err
	}
}

// An idleDevice does nothing at all.
type idleDevice struct{ Host }

func (idleDevice) Call(context.Context, Op, Buffer, Buffer) func() error {
	return func() error { return nil }
}

func TestWrongResultFailsEveryRank(t *testing.T) {
	devices := map[string]func(Host) Device{
		"first call":  func(h Host) Device { return &faultyDevice{h, 0} },
		"later calls": func(h Host) Device { return &faultyDevice{h, 1} },
		"no work":     func(h Host) Device { return idleDevice{h} },
	}
	for name, device := range devices {
		for _, op := range []Op{AllReduce, AllGather, ReduceScatter, Broadcast, AllToAll} {
			err := collectivetest.Run(t.Context(), 3, func(ctx context.Context, comm *collective.Comm) error {
				var out strings.Builder
				cfg := Config{Op: op, Sizes: []int{120, 240}, Round: testRound}
				err := Run(ctx, comm, device(Host{Comm: comm}), cfg, func(r Row) error { return WriteJSON(&out, r) })
				if !errors.Is(err, ErrWrong) || out.Len() > 0 {
					t.Errorf("%s, %v, rank %d: printed %q and returned %v", name, op, comm.Rank(), out.String(), err)
				}
				return comm.Barrier(ctx)
			})
			if err != nil {
				t.Fatal(err)
			}
		}
	}
}

func TestOnlyTheHostMeasuresMessages(t *testing.T) {
	err := Run(t.Context(), nil, idleDevice{}, Config{Op: PingPong, Sizes: []int{8}}, nil)
	if err == nil || !strings.Contains(err.Error(), "only on host memory") {
		t.Errorf("got %v", err)
	}
}

// A lateDevice takes its time in Wait, as one that only enqueues does.
type lateDevice struct {
	Host
	delay time.Duration
}

func (d lateDevice) Wait(context.Context) error { time.Sleep(d.delay); return nil }

func TestTimeIsThatOfTheSlowestRank(t *testing.T) {
	const delay = 4 * time.Millisecond
	err := collectivetest.Run(t.Context(), 2, func(ctx context.Context, comm *collective.Comm) error {
		device := lateDevice{Host{Comm: comm}, time.Duration(comm.Rank()) * delay}
		cfg := Config{Op: AllReduce, Sizes: []int{64}, Floor: true, Round: testRound}
		var ops []Op
		err := Run(ctx, comm, device, cfg, func(r Row) error {
			if ops = append(ops, r.Op); r.OutOfPlace.Seconds < delay.Seconds()/2 {
				t.Errorf("rank %d: %g s for each of 2 calls, though rank 1 waited %v", comm.Rank(), r.OutOfPlace.Seconds, delay)
			}
			return nil
		})
		if fmt.Sprint(ops) != "[allreduce copy]" {
			t.Errorf("rows %v, want the operation and its floor", ops)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestOutput(t *testing.T) {
	rows := []Row{
		{AllReduce, 4, 1 << 20, Result{Seconds: 100e-6}, &Result{Seconds: 80e-6}},
		{Copy, 4, 1 << 20, Result{Seconds: 20e-6}, nil},
		{AllGather, 3, 4000, Result{Seconds: 1.2345e-6}, &Result{Seconds: 2e-3, Wrong: 7}},
	}
	var text, lines strings.Builder
	table := Table{W: &text}
	err := table.Begin("title")
	for _, r := range rows {
		err = errors.Join(err, table.Add(r), WriteJSON(&lines, r))
	}
	if err := errors.Join(err, table.End()); err != nil {
		t.Fatal(err)
	}
	want := `# title
#
#                                                                 out-of-place                         in-place
#       size         count      type   redop    root       time   algbw   busbw  #wrong       time   algbw   busbw  #wrong
#        (B)    (elements)                                 (us)  (GB/s)  (GB/s)               (us)  (GB/s)  (GB/s)
     1048576        262144     float     sum      -1     100.00   10.49   15.73       0      80.00   13.11   19.66       0
# floor: each rank copies that many bytes                 20.00   52.43   52.43       0        N/A     N/A     N/A     N/A
        3996           333     float    none      -1       1.23    3.24    2.16       0       2000    0.00    0.00       7
# Out of bounds values : 7 FAILED
# Avg bus bandwidth    : 9.3872
{"op":"allreduce","ranks":4,"bytes":1048576,"time_us":100.000}
{"op":"copy","ranks":4,"bytes":1048576,"time_us":20.000}
`
	if got := text.String() + lines.String(); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestParseSize(t *testing.T) {
	for text, want := range map[string]int{
		"0": 0, "010": 10, "8B": 8, "64K": 65536, "64k": 65536, "64Ki": 65536, "64 KiB": 65536, "64kb": 65536,
		"1.5M": 3 << 19, "5G": 5 << 30, "1T": 1 << 40,
	} {
		if got, err := ParseSize(text); got != want || err != nil {
			t.Errorf("ParseSize(%q) = %d, %v; want %d", text, got, err, want)
		}
	}
	for _, text := range []string{"", "K", "-8", "1.5", "1e3", "1,024", "8X", "8iB", "2T", "NaN", strings.Repeat("9", 400)} {
		if got, err := ParseSize(text); err == nil || !strings.Contains(err.Error(), text) {
			t.Errorf("ParseSize(%q) = %d, %v; want an error that quotes it", text, got, err)
		}
	}
}

func TestParseOp(t *testing.T) {
	if op, err := ParseOp("Reduce_Scatter"); op != ReduceScatter || err != nil {
		t.Errorf("got %q, %v", op, err)
	}
	if _, err := ParseOp("copy"); err == nil || !strings.Contains(err.Error(), "allreduce, allgather") {
		t.Errorf("got %v, want the list of operations", err)
	}
}
