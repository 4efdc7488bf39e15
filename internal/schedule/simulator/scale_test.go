package simulator

import (
	"fmt"
	"math"
	"testing"

	"github.com/clusterenv/sdk/internal/schedule"
)

// dataCentre is the network that the cost model assumes.
var dataCentre = Machine{Latency: 15e-6, Overhead: 3e-6, Bandwidth: 1.25e9, Memory: 10e9, Buffer: 4 << 20, Packet: 64 << 10}

// even returns a call whose longer buffer has total bytes.
func even(l *schedule.Layout, kind schedule.Kind, total int) Call {
	if kind.SplitsSrc() || kind.SplitsDst() {
		total /= l.Size()
	}
	return Call{Shapes: []schedule.Shape{{Kind: kind, Len: total}}}
}

type timer func(*schedule.Layout, *schedule.Tuning, Machine, Call) (Result, error)

// overBound returns the cost of a call in the data centre, and its time over the lower bound.
func overBound(t testing.TB, time timer, l *schedule.Layout, kind schedule.Kind, total int) (Result, float64) {
	t.Helper()
	call := even(l, kind, total)
	result, err := time(l, &schedule.DefaultTuning, dataCentre, call)
	if err != nil {
		t.Fatal(err)
	}
	return result, result.Seconds / LowerBound(l, dataCentre, &call.Shapes[0])
}

func TestLargeCallsFillTheLinks(t *testing.T) {
	for _, l := range []*schedule.Layout{schedule.EvenLayout(4, 2), schedule.EvenLayout(12, 1), schedule.EvenLayout(9, 8)} {
		for kind := range schedule.Kinds {
			total := 64 << 20
			if testing.Short() && l.Hosts() > 4 {
				break
			}
			if kind == schedule.AllToAll {
				total /= len(l.Members(0))
			}
			if result, ratio := overBound(t, Time, l, kind, total); ratio < 1 || ratio > 1.15 {
				t.Errorf("%v on %d hosts, by %v, takes %.2f times the lower bound", kind, l.Hosts(), result.Choice.Algorithm, ratio)
			}
		}
	}
}

func TestAllReduceOnAThousandHosts(t *testing.T) {
	if testing.Short() {
		t.Skip("simulates a gigabyte")
	}
	if _, ratio := overBound(t, TimeBySymmetry, schedule.EvenLayout(1024, 8), schedule.AllReduce, 1<<30); ratio < 1 || ratio > 1.1 {
		t.Errorf("%.3f times the lower bound", ratio)
	}
}

func TestSymmetryGivesNearlyTheSameTime(t *testing.T) {
	if testing.Short() {
		t.Skip("simulates 128 hosts")
	}
	for _, l := range []*schedule.Layout{schedule.EvenLayout(8, 4), schedule.EvenLayout(128, 2)} {
		for _, kind := range []schedule.Kind{schedule.AllReduce, schedule.AllGather} {
			full, _ := overBound(t, Time, l, kind, 32<<20)
			quick, _ := overBound(t, TimeBySymmetry, l, kind, 32<<20)
			if math.Abs(quick.Seconds/full.Seconds-1) > 0.05 || quick.Sent != full.Sent {
				t.Errorf("%v on %d hosts: %+v in full, and %+v by symmetry", kind, l.Hosts(), full, quick)
			}
		}
	}
}

func TestEachByteIsSentOnce(t *testing.T) {
	const hosts, ranks, block = 7, 3, 100_000
	l := schedule.EvenLayout(hosts, ranks)
	agreement, _ := overBound(t, Time, l, schedule.AllReduce, 0)
	for kind, blocks := range map[schedule.Kind]int{schedule.Gather: 1, schedule.Scatter: 1, schedule.AllToAll: hosts * ranks} {
		result, _ := overBound(t, Time, l, kind, block*l.Size())
		if got, want := result.Sent-agreement.Sent, blocks*(hosts-1)*ranks*block; got != want {
			t.Errorf("%v sends %d bytes, want %d", kind, got, want)
		}
	}
}

func TestSmallCallsTakeFewDelays(t *testing.T) {
	l, distant := schedule.EvenLayout(6, 1), dataCentre
	distant.Latency = 1
	for _, tt := range []struct {
		kind          schedule.Kind
		total, delays int
	}{
		{schedule.AllReduce, 8, 1}, {schedule.AllToAll, 24, 1}, {schedule.AllToAll, 24 << 10, 1},
		{schedule.AllGather, 24 << 10, 2}, {schedule.ReduceScatter, 24 << 10, 2}, {schedule.AllReduce, 24 << 10, 3},
	} {
		if result, err := Time(l, &schedule.DefaultTuning, distant, even(l, tt.kind, tt.total)); err != nil || int(result.Seconds) != tt.delays {
			t.Errorf("%v of %d bytes takes %.1f delays, want %d (%v)", tt.kind, tt.total, result.Seconds, tt.delays, err)
		}
	}
}

// With 256 descriptors, and a host for each rank, every call from many roots fits in half of them.
func TestConnectionsAreBounded(t *testing.T) {
	if testing.Short() {
		t.Skip("simulates 300 hosts")
	}
	l, tuning := schedule.EvenLayout(300, 1), schedule.DefaultTuning
	tuning.MaxPeers = 256 / 4
	var calls []Call
	for kind := range schedule.Kinds {
		calls = append(calls, even(l, kind, 1200), even(l, kind, 2<<20))
	}
	for root := 1; root < l.Size(); root += 17 {
		calls = append(calls, Call{Shapes: []schedule.Shape{{Kind: schedule.Broadcast, Len: 100 << 10, Root: root}}})
	}
	machine := dataCentre
	machine.Packet = 1 << 20
	if result, err := newCluster(l, &tuning, machine, l.Hosts(), calls).run(); err != nil || result.Connections > 128 {
		t.Errorf("%d connections (%v)", result.Connections, err)
	}
}

// BenchmarkScaling reports simulated time over the lower bound, for benchmarks/scaling.py.
func BenchmarkScaling(b *testing.B) {
	for _, series := range []struct {
		method   string
		time     timer
		kind     schedule.Kind
		mib      int
		maxHosts int
	}{
		{"symmetry", TimeBySymmetry, schedule.AllReduce, 1024, 16_384},
		{"symmetry", TimeBySymmetry, schedule.AllGather, 1024, 16_384},
		{"symmetry", TimeBySymmetry, schedule.AllReduce, 64, 16_384},
		{"full", Time, schedule.AllReduce, 64, 256},
	} {
		for hosts := 4; hosts <= series.maxHosts; hosts *= 4 {
			b.Run(fmt.Sprintf("%s/%v/MiB=%d/ranks=%d", series.method, series.kind, series.mib, 8*hosts), func(b *testing.B) {
				for b.Loop() {
					_, ratio := overBound(b, series.time, schedule.EvenLayout(hosts, 8), series.kind, series.mib<<20)
					b.ReportMetric(ratio, "x-bound")
				}
			})
		}
	}
}
