//go:build linux

package faults

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/clusterenv/sdk/detectors"
)

// BenchmarkJoin starts a process for each rank, and measures Join from the
// moment when all are running. With tcp every rank is a host of its own.
//
// A thousand processes slow each other whatever they do. Ten jobs of 100 that
// join at once tell that from the cost of a large job.
func BenchmarkJoin(b *testing.B) {
	for _, transport := range []string{"auto", "tcp"} {
		for _, load := range []struct{ jobs, size int }{{1, 100}, {1, 256}, {1, 512}, {1, 1024}, {10, 100}} {
			b.Run(fmt.Sprintf("%s/%dx%d", transport, load.jobs, load.size), func(b *testing.B) {
				if b.N > 1 {
					b.Fatal("run it with -benchtime=1x, and repeat with -count")
				}
				b.StopTimer()
				var all []detectors.ClusterInfo
				for range load.jobs {
					all = append(all, infos(strings.Repeat("a", load.size), "127.0.0.1")...)
				}
				measureJoin(b, startAll(b, all, "CLUSTERENV_TRANSPORT="+transport, "CLUSTERENV_LOG=off"))
			})
		}
	}
}

func measureJoin(b *testing.B, j job) {
	j.do("ping")
	idle := privateMemory(b, j)
	b.StartTimer()
	j.do("join")
	b.StopTimer()
	b.ReportMetric(b.Elapsed().Seconds()*1e3/float64(len(j)), "ms/rank")
	b.ReportMetric(float64(privateMemory(b, j)-idle)/float64(len(j)), "KiB/rank")
	j.do("sum", 1)
	j.do("sum", 1<<16)
	most := 0
	for _, r := range j {
		most = max(most, sockets(b, r))
	}
	b.ReportMetric(float64(most), "max-sockets")
	j.do("close")
}

// privateMemory returns the KiB of all ranks together, without the program's own file.
func privateMemory(b *testing.B, j job) (total int) {
	for _, r := range j {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", r.cmd.Process.Pid))
		if err != nil {
			b.Fatal(err)
		}
		for line := range strings.Lines(string(status)) {
			var name string
			var kib int
			if _, err := fmt.Sscan(line, &name, &kib); err == nil && (name == "RssAnon:" || name == "RssShmem:") {
				total += kib
			}
		}
	}
	return total
}

func sockets(b testing.TB, r *rank) (count int) {
	dir := fmt.Sprintf("/proc/%d/fd/", r.cmd.Process.Pid)
	entries, err := os.ReadDir(dir)
	if err != nil {
		b.Fatal(err)
	}
	for _, entry := range entries {
		if target, _ := os.Readlink(dir + entry.Name()); strings.HasPrefix(target, "socket:") {
			count++
		}
	}
	return count
}
