package launchers

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

func medianMilliseconds(times []time.Duration) float64 {
	slices.Sort(times)
	return times[len(times)/2].Seconds() * 1000
}

func (c *cluster) timeDetect(b *testing.B, l launch) (times []time.Duration) {
	reports := c.start(b, l)[0]
	grade(b, l, reports)
	for _, r := range reports {
		times = append(times, r.Elapsed)
	}
	return times
}

// BenchmarkExchange compares a process's first Detect with a C program's
// MPI_Init, in alternate launches of six ranks on three hosts. Both are the
// median over ranks, and include the wait for the last rank to start.
func BenchmarkExchange(b *testing.B) {
	for _, name := range []string{"ompi4", "ompi5", "mpich4", "mpich5", "impi"} {
		b.Run(name, func(b *testing.B) {
			k, c := findMPI(b, name), newCluster(b)
			bare := k.onThreeHosts("", k.compile(b))
			var detect, initialise []time.Duration
			for b.Loop() {
				detect = append(detect, c.timeDetect(b, k.onThreeHosts("", "PROBE"))...)
				for line := range strings.Lines(c.shell(b, bare.from, bare.command)) {
					var elapsed time.Duration
					if _, err := fmt.Sscanf(line, "size=6 sum=15 ns=%d", &elapsed); err == nil {
						initialise = append(initialise, elapsed)
					}
				}
				if len(initialise) != len(detect) {
					b.Fatal("not every rank of the MPI program reported")
				}
			}
			ours, theirs := medianMilliseconds(detect), medianMilliseconds(initialise)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(ours, "ms/Detect")
			b.ReportMetric(theirs, "ms/MPI_Init")
			b.ReportMetric(theirs/ours, "speedup")
		})
	}
}

// BenchmarkFirstDetect times a process's first Detect where the variables suffice.
func BenchmarkFirstDetect(b *testing.B) {
	c := newCluster(b)
	c.StartSlurm(b)
	for _, l := range []launch{
		srun("srun", 6, "srun -N3 -n6 PROBE"),
		findMPI(b, "ompi5").launch("ompi5 on one host", "node9", 2, "-n 2 PROBE"),
		findMPI(b, "mpich4").launch("mpich4 on one host", "node9", 2, "-n 2 PROBE"),
	} {
		b.Run(l.name, func(b *testing.B) {
			var times []time.Duration
			for b.Loop() {
				times = append(times, c.timeDetect(b, l)...)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(medianMilliseconds(times), "ms/Detect")
		})
	}
}
