package benchmarks

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/clusterenv/sdk/internal/schedule"
	"github.com/clusterenv/sdk/internal/schedule/simulator"
	"github.com/clusterenv/sdk/internal/testenv/lab"
)

// slowLab is the lab with links of 200 Mbit/s, of which TCP's payload is 1,448 bytes in 1,514. Its ranks share this machine's CPUs.
func slowLab(ranks int) simulator.Machine {
	const copyRate = 10e9 // bytes a second, for one CPU
	return simulator.Machine{
		Latency: 50e-6, Overhead: 10e-6, Bandwidth: 25e6 * 1448 / 1514, Buffer: 4 << 20, Packet: 64 << 10,
		Memory: copyRate * min(float64(runtime.NumCPU())/float64(ranks), 1),
	}
}

// BenchmarkWire holds each collective against the time that its bytes need on
// the wire, and against the simulator's prediction. The links are so slow that the
// ratios show the schedule, and not this machine's cores.
func BenchmarkWire(b *testing.B) {
	command := lab.Build(b, "github.com/clusterenv/sdk/cmd/clusterenv")
	for _, layout := range [][2]int{{4, 2}, {12, 1}, {9, 8}} {
		hosts, ranks := layout[0], layout[1]
		b.Run(fmt.Sprintf("%dx%d", hosts, ranks), func(b *testing.B) {
			cluster, l := startSlowLab(b, hosts), schedule.EvenLayout(hosts, ranks)
			for _, kind := range []schedule.Kind{schedule.AllReduce, schedule.AllGather, schedule.ReduceScatter, schedule.Broadcast, schedule.AllToAll} {
				b.Run(kind.String(), func(b *testing.B) {
					shape := schedule.Shape{Kind: kind, Len: 16 << 20}
					if kind == schedule.AllToAll {
						shape.Len /= ranks
					}
					if kind.SplitsSrc() || kind.SplitsDst() {
						shape.Len = shape.Len / l.Size() &^ 3
					}
					predicted, err := simulator.Time(l, &schedule.DefaultTuning, slowLab(l.Size()), simulator.Call{Shapes: []schedule.Shape{shape}})
					if err != nil {
						b.Fatal(err)
					}
					for b.Loop() {
						measured := seconds(b, cluster, hosts, command, "run", "-n", strconv.Itoa(ranks), "--",
							command, "bench", "--json", strings.ToLower(kind.String()), strconv.Itoa(shape.Total(l.Size())))
						b.ReportMetric(measured/simulator.LowerBound(l, slowLab(l.Size()), &shape), "x-wire")
						b.ReportMetric(measured/predicted.Seconds, "x-predicted")
					}
				})
			}
		})
	}
}

func node(i int) string { return fmt.Sprintf("node%d", 9+i) }

func startSlowLab(b *testing.B, hosts int) *lab.Lab {
	cluster := lab.Start(b, hosts)
	for i := range hosts {
		for host, device := range map[string]string{node(i): "eth0", "login": node(i)} {
			limit := strings.Fields("qdisc replace dev " + device + " root tbf rate 200mbit burst 70k latency 100ms")
			if out, err := cluster.Command(b.Context(), host, lab.Tool(b, "tc"), limit...).CombinedOutput(); err != nil {
				b.Fatalf("%v: %s", err, out)
			}
		}
	}
	return cluster
}

// seconds runs a command on every host, and returns the time that the first reports.
func seconds(b *testing.B, cluster *lab.Lab, hosts int, command string, args ...string) float64 {
	var output bytes.Buffer
	started := make([]*exec.Cmd, hosts)
	for i := range started {
		cmd := cluster.Command(b.Context(), node(i), command, args...)
		cmd.Env = append(cmd.Env, "MASTER_ADDR="+node(0), fmt.Sprint("WORLD_SIZE=", hosts), fmt.Sprint("RANK=", i))
		if started[i], cmd.Stderr = cmd, b.Output(); i == 0 {
			cmd.Stdout = &output
		}
		if err := cmd.Start(); err != nil {
			b.Fatal(err)
		}
	}
	for _, cmd := range started {
		if err := cmd.Wait(); err != nil {
			b.Fatal(err)
		}
	}
	var row struct {
		Microseconds float64 `json:"time_us"`
	}
	if err := json.Unmarshal(output.Bytes(), &row); err != nil {
		b.Fatalf("%v: %s", err, &output)
	}
	return row.Microseconds / 1e6
}
