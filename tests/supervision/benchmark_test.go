package supervision_test

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/clusterenv/sdk/internal/testenv/lab"
)

// BenchmarkLaunch times two ranks under each launcher, in turn: from the command to
// the last rank's first instruction, and from a rank's failure to the same in the
// next attempt. The ranks are shells, so that the time is the launcher's. Metrics are medians.
func BenchmarkLaunch(b *testing.B) {
	const rank = ` bash -c 'echo start$TORCHELASTIC_RESTART_COUNT $EPOCHREALTIME
		case $TORCHELASTIC_RESTART_COUNT:$RANK in
		0:0) sleep 0.3$RANDOM; echo failure $EPOCHREALTIME; exit 1 ;;
		0:1) exec sleep 600 ;;
		esac'`
	const torchrunFlags = " --standalone --nproc-per-node 2 --max-restarts 1 --no-python"
	s := newSuite(b)
	launchers := []struct{ name, command string }{
		{"run", "clusterenv run -n 2 --max-restarts 1"},
		{"clusterenv-torchrun", "clusterenv torchrun" + torchrunFlags},
		{"torchrun", lab.Peer(b, "py") + "/bin/torchrun" + torchrunFlags},
	}
	times := map[string][]float64{}
	for b.Loop() {
		for _, launcher := range launchers {
			r := run(s.local(b, "echo command $EPOCHREALTIME; "+launcher.command+rank))
			at := map[string]float64{}
			for line := range strings.Lines(r.stdout) {
				event, text, _ := strings.Cut(strings.TrimSpace(line), " ")
				seconds, _ := strconv.ParseFloat(text, 64)
				at[event] = max(at[event], seconds*float64(time.Second/time.Millisecond))
			}
			if r.status != 0 || len(at) != 4 {
				b.Fatalf("%s: %+v", launcher.name, r)
			}
			for metric, ms := range map[string]float64{"-start-ms": at["start0"] - at["command"], "-restart-ms": at["start1"] - at["failure"]} {
				times[launcher.name+metric] = append(times[launcher.name+metric], ms)
			}
		}
	}
	b.ReportMetric(0, "ns/op")
	for metric, all := range times {
		slices.Sort(all)
		b.ReportMetric(all[len(all)/2], metric)
	}
}
