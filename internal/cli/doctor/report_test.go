package doctor

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"unicode/utf8"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/clusterenv/sdk/detectors"
	"github.com/clusterenv/sdk/internal/auth"
	"github.com/clusterenv/sdk/internal/cli/doctor/agent"
	"github.com/clusterenv/sdk/internal/cli/doctor/network"
	"github.com/clusterenv/sdk/internal/cli/doctor/node"
	"github.com/clusterenv/sdk/internal/sys/secret"
	"github.com/clusterenv/sdk/nccltune"
)

// A job is made-up input for a report, and a simulated network.
type job struct {
	facts      []facts
	outcomes   []outcome
	reductions []Reduction
	slow       map[int]bool // by node
	strict     bool
}

func healthyJob(hosts, ranksEach int) *job {
	j := &job{reductions: []Reduction{{Bytes: 8, Microseconds: 21}, {Bytes: 1 << 20, Microseconds: 1500}}, slow: map[int]bool{}}
	for rank := range hosts * ranksEach {
		host := rank / ranksEach
		j.facts = append(j.facts, facts{
			Rank: rank, Host: fmt.Sprintf("gpu%03d", host), Node: host,
			Interface: Interface{Name: "eth0", Address: "192.0.2.1", MTU: 9000, Mbps: 25000},
			Limits:    Limits{OpenFiles: 65536, LockedMemory: node.Unlimited, SharedMemory: 64 << 30},
			CPUs:      cpuShare{Allowed: []byte{0xff, 0xff}},
			Hardware: node.Result{
				Parts:  []node.Part{{Name: "RDMA", Checked: true, Text: "8 of 8 ports active"}, {Name: "kernel log", Text: "no /dev/kmsg"}},
				Traits: map[string]node.Trait{"ports": {Value: "8", Amount: 8}},
			},
			NCCL: "IB on mlx5_0:1; bootstrap on eth0", Gloo: "eth0",
			Versions: map[string]string{"clusterenv": "v1.0.0", "kernel": "6.8.0", "Go": "go1.26.0"},
			Settings: map[string]string{"NCCL_DEBUG": "WARN"},
		})
		j.outcomes = append(j.outcomes, outcome{})
		if ranksEach > 1 {
			j.outcomes[rank].Link = &Link{From: rank, To: host*ranksEach + (rank+1)%ranksEach, Kind: SharedMemory, BytesPerSecond: 12e9}
		}
	}
	return j
}

func (j *job) onHost(host int, change func(*facts)) {
	for i := range j.facts {
		if j.facts[i].Node == host {
			change(&j.facts[i])
		}
	}
}

func (j *job) Round(n int, test func(i int)) {
	for i := range n {
		test(i)
	}
}

func (j *job) Paths(_ context.Context, _ int, to []int) []network.State {
	return make([]network.State, len(to))
}

func (j *job) Speed(_ context.Context, from, to int, _ bool) (network.Speed, bool) {
	if j.slow[from] || j.slow[to] {
		return network.Speed{Rate: 110e6}, true
	}
	return network.Speed{Rate: 3e9}, true
}

func (j *job) unconcluded() *Report {
	e := &examiner{
		info:  detectors.ClusterInfo{Launcher: "openmpi", JobID: "4711.0", WorldSize: len(j.outcomes), CoordinatorAddr: "gpu000", Port: 62624},
		proof: auth.FromSecret("any"),
		plan: nccltune.Plan{
			Provider: "aws", Machine: "p5.48xlarge", GPU: "H100", Profiles: []string{"aws-efa"},
			Settings: []nccltune.Setting{
				{Name: "FI_PROVIDER", Value: "efa", Applied: true},
				{Name: "NCCL_DEBUG", Value: "INFO", PassedOver: "the environment sets it"},
			},
		},
	}
	return e.newReport(j.facts)
}

func (j *job) report() *Report {
	r := j.unconcluded()
	r.addNetwork(network.Examine(context.Background(), len(r.Hosts), j, network.Options{}), 0, func(int) bool { return false })
	r.addEngine(j.reductions, j.outcomes)
	r.conclude(j.strict, secret.NewRedactor(nil))
	return r
}

func hardwareProblem(severity Severity, text string, mayBeIntended bool) func(*facts) {
	return func(f *facts) {
		f.Hardware.Problems = append(f.Hardware.Problems, node.Problem{Problem: newProblem(severity, "mend it", "%s", text), MayBeIntended: mayBeIntended})
	}
}

func textOf(t *testing.T, r *Report) string {
	t.Helper()
	var text strings.Builder
	if err := r.WriteText(&text, false); err != nil {
		t.Fatal(err)
	}
	return text.String()
}

func TestText(t *testing.T) {
	j := healthyJob(3, 2)
	j.slow[1] = true
	j.onHost(2, func(f *facts) { delete(f.Settings, "NCCL_DEBUG") })
	j.outcomes[3].Summaries = []Summary{{Section: "GPUs", Text: "none visible"}}
	want := `
✗ Bad hosts  gpu001

✗ the link of gpu001 is slow: 110 MB/s, where others reach 3.00 GB/s
  Remedy: check the cable, the negotiated speed (ethtool), the switch port and
          other traffic
! NCCL_DEBUG differs: WARN on gpu000, gpu001; none on gpu002
  Remedy: set it alike on all ranks; mpirun passes it to other hosts only with
          -x NCCL_DEBUG

✓ Job        6 ranks on 3 hosts, launcher openmpi
             id 4711.0, coordinator gpu000:62624
             membership is proved by CLUSTERENV_SECRET
✓ Hosts      gpu000  ranks 0-1
             gpu001  ranks 2-3
             gpu002  ranks 4-5
✓ Network    eth0, MTU 9000, 25 Gbit/s (rank 0 at 192.0.2.1)
✓ Node       RDMA: 8 of 8 ports active
✓ Versions   clusterenv v1.0.0, kernel 6.8.0
✓ Limits     CPUs 16, files 65536, memlock unlimited, /dev/shm 64 GiB
✓ Tuning     aws p5.48xlarge with H100: aws-efa
             FI_PROVIDER=efa
             NCCL_DEBUG passed over: the environment sets it
✓ NCCL       IB on mlx5_0:1; bootstrap on eth0
✓ Gloo       eth0
! Settings   1 of 1 not the same on all ranks
✓ Allreduce  correct; 8 B in 21.0 µs, 1 MiB in 1.50 ms
✗ Links      6 by network        110 MB/s to 3.00 GB/s, median 110 MB/s
             6 by shared memory  12.0 GB/s to 12.0 GB/s, median 12.0 GB/s
             3 paths tried with packets of full size
             gpu000 → gpu001  network   110 MB/s  ■ SLOW
             gpu001 → gpu000  network   110 MB/s  ■ SLOW
             gpu001 → gpu002  network   110 MB/s  ■ SLOW
             gpu002 → gpu001  network   110 MB/s  ■ SLOW
✓ GPUs       rank 3 (gpu001): none visible
? Skipped    not checked: kernel log (no /dev/kmsg)

Not ready: 1 error and 1 warning.
`[1:]
	if got := textOf(t, j.report()); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func checkFits(t *testing.T, text string, height int) {
	t.Helper()
	lines := strings.Split(strings.TrimSuffix(text, "\n"), "\n")
	tooWide := func(line string) bool { return utf8.RuneCountInString(line) > 80 }
	if len(lines) > height || slices.ContainsFunc(lines, tooWide) || strings.ContainsAny(text, "\x1b\r\t") {
		t.Errorf("%d lines do not fit 80 by %d, or hold control characters:\n%s", len(lines), height, text)
	}
}

func TestThousandHostsFitAScreen(t *testing.T) {
	j := healthyJob(1000, 8)
	r := j.report()
	if checkFits(t, textOf(t, r), 24); len(r.Findings) > 0 || !r.OK {
		t.Errorf("a healthy job has the findings %v", r.Findings)
	}

	j.slow[77], j.slow[78] = true, true
	j.onHost(900, hardwareProblem(Error, "GPU 3 has a row remap pending", false))
	j.onHost(5, func(f *facts) { f.Versions["kernel"] = "5.15.0" })
	text := textOf(t, j.report())
	checkFits(t, text, 40)
	if !strings.HasPrefix(text, "✗ Bad hosts  gpu077, gpu078, gpu900\n") || !strings.Contains(text, "5.15.0 on gpu005") {
		t.Errorf("got\n%s", text)
	}
}

func TestManySickHostsFitAScreen(t *testing.T) {
	j := healthyJob(250, 2)
	for rank := range j.facts {
		f, long := &j.facts[rank], strings.Repeat("é\x1b[2J\n", 20)+fmt.Sprint(rank)
		f.Host += ".a-very-long-domain-name.europe-west4-b.c.a-project.internal"
		f.Interface.MTU, f.Versions["kernel"], f.NCCL, f.Hardware.Parts[1].Text = 1000+f.Node, long, long, long
		for i := range 20 {
			f.Settings[fmt.Sprint("NCCL_", i)] = long
		}
		f.report(sectionTuning, newProblem(Warning, long, "%s", long+long))
		j.outcomes[rank].Summaries = []Summary{{Section: "GPUs", Text: long}}
		j.slow[f.Node] = f.Node%10 == 0
	}
	r := j.report()
	text := textOf(t, r)
	checkFits(t, text, 44)
	if len(r.BadHosts) != 25 || !strings.Contains(text, "more findings; --json has them all") {
		t.Errorf("%d hosts are bad, or the text does not say that it left out most of %d findings", len(r.BadHosts), len(r.Findings))
	}
}

func TestFindings(t *testing.T) {
	longPath := "/opt/" + strings.Repeat("very/long/", 10)
	gpuError := []Finding{{Section: "GPUs", Problem: newProblem(Error, "mend it", "no GPU")}}
	for _, c := range []struct {
		name     string
		change   func(*job)
		severity Severity
		text     string
		ranks    string
		bad      string // in a strict run
	}{
		{"wrong sum", func(j *job) { j.reductions[1].Wrong = 3 }, Error, "1 MiB got 3 elements wrong", "[0 1 2 3 4 5]", ""},
		{"slow host", func(j *job) { j.slow[0] = true }, Error, "gpu000 is slow: 110 MB/s", "[0 1]", "gpu000"},
		{"no shared memory", func(j *job) { j.outcomes[2].Link.Kind = LocalTCP }, Warning, "cannot share memory", "[2 3]", ""},
		{"MTU", func(j *job) { j.onHost(0, func(f *facts) { f.Interface.MTU = 1500 }) }, Warning, "1500 on gpu000", "[0 1]", "gpu000"},
		{"interface speed", func(j *job) { j.facts[4].Interface.Mbps = 1000 }, Warning, "1000 on gpu002", "[4 5]", "gpu002"},
		{"/dev/shm", func(j *job) { j.facts[2].Limits.SharedMemory = 64 << 20 }, Warning, "/dev/shm", "[2 3]", ""},
		{"one core", func(j *job) { j.onHost(1, func(f *facts) { f.CPUs.Allowed = []byte{4} }) }, Note, "outnumber", "[2 3]", ""},
		{"one quota", func(j *job) { j.onHost(2, func(f *facts) { f.CPUs.Quota = 1 }) }, Note, "outnumber", "[4 5]", ""},
		{"one rank's setting", func(j *job) { j.facts[3].Settings["UCX_TLS"] = "rc" }, Warning, "rc on rank 3 (gpu001)", "[3]", ""},
		{"long values", func(j *job) {
			for rank, f := range j.facts {
				f.Settings["NCCL_TOPO_FILE"] = fmt.Sprint(longPath, rank/4, ".xml")
			}
		}, Warning, "long/0.xml on gpu000, gpu001; …g/very/long/1.xml on gpu002", "[4 5]", ""},
		{"a warning, twice on some ranks", func(j *job) {
			for _, rank := range []int{1, 1, 4} {
				j.facts[rank].report(sectionTuning, newProblem(Warning, "do c", "a; b"))
			}
		}, Warning, "a; b", "[1 4]", ""},
		{"NCCL's network", func(j *job) { j.facts[2].NCCL = "Socket" }, Warning, "Socket on gpu001", "[2 3]", "gpu001"},
		{"Gloo's families", func(j *job) {
			for rank, addr := range map[int]string{0: "192.0.2.1", 2: "2001:db8::1", 4: "192.0.2.3"} {
				j.facts[rank].Listeners = []listener{{sectionGloo, "eth0", netip.MustParseAddr(addr), Error, "mend it"}}
			}
		}, Error, "IPv6 on gpu001", "[2 3]", ""},
		{"a fault of a node", func(j *job) { j.onHost(1, hardwareProblem(Error, "Xid 79", false)) }, Error, "Xid 79", "[2 3]", "gpu001"},
		{"a port down on one", func(j *job) { j.onHost(2, hardwareProblem(Error, "down", true)) }, Error, "down", "[4 5]", "gpu002"},
		{"a port down on all", func(j *job) {
			for host := range 3 {
				j.onHost(host, hardwareProblem(Error, "down", true))
			}
		}, Note, "down", "[0 1 2 3 4 5]", ""},
		{"fewer ports", func(j *job) { j.facts[0].Hardware.Traits["ports"] = node.Trait{Value: "7", Amount: 7} }, Error, "is 7, and 8", "[0 1]", "gpu000"},
		{"more ports", func(j *job) { j.facts[0].Hardware.Traits["ports"] = node.Trait{Value: "9", Amount: 9} }, Warning, "9 on gpu000", "[0 1]", "gpu000"},
		{"no driver", func(j *job) { j.facts[4].Hardware.Traits = nil }, Warning, "none on gpu002", "[4 5]", "gpu002"},
		{"a check fails on one", func(j *job) { j.outcomes[3].Findings = gpuError }, Error, "no GPU", "[3]", "gpu001"},
		{"a check fails on all", func(j *job) {
			for rank := range j.outcomes {
				j.outcomes[rank].Findings = gpuError
			}
		}, Error, "no GPU", "[0 1 2 3 4 5]", ""},
	} {
		for _, strict := range []bool{false, true} {
			j := healthyJob(3, 2)
			c.change(j)
			j.strict = strict
			r := j.report()
			if len(r.Findings) != 1 {
				t.Fatalf("%s: findings %v, want one", c.name, r.Findings)
			}
			f, fails, bad := r.Findings[0], c.severity == Error || strict && c.severity == Warning, c.bad
			if !fails {
				bad = ""
			}
			if f.Severity != c.severity || !strings.Contains(f.Text, c.text) || fmt.Sprint(f.Ranks) != c.ranks || f.Remedy == "" ||
				f.Hosts[0] != j.facts[f.Ranks[0]].Host || r.OK == fails || strings.Join(r.BadHosts, " ") != bad {
				t.Errorf("%s, strict %v: got %+v, OK %v and the bad hosts %v", c.name, strict, f, r.OK, r.BadHosts)
			}
		}
	}
}

func TestNoFalseFindings(t *testing.T) {
	for name, change := range map[string]func(*job){
		"a core each":        func(j *job) { j.facts[0].CPUs.Allowed, j.facts[1].CPUs.Allowed = []byte{1}, []byte{0, 1} },
		"a quota each":       func(j *job) { j.facts[0].CPUs.Quota, j.facts[1].CPUs = 1, cpuShare{[]byte{3}, 1, 7} },
		"across sockets":     func(j *job) { j.outcomes[0].Link.BytesPerSecond /= 10 },
		"a translated host":  func(j *job) { j.onHost(1, func(f *facts) { f.Interface = Interface{Address: "192.0.2.9"} }) },
		"one name, any node": func(j *job) { j.onHost(1, func(f *facts) { f.Host = "gpu000" }) },
		"TCP on request": func(j *job) {
			j.outcomes[0].Link.Kind = LocalTCP
			for _, f := range j.facts {
				f.Settings["CLUSTERENV_TRANSPORT"] = "TCP"
			}
		},
	} {
		j := healthyJob(3, 2)
		change(j)
		if r := j.report(); len(r.Findings) > 0 || len(r.Hosts) != 3 {
			t.Errorf("%s: %d hosts, and findings %v", name, len(r.Hosts), r.Findings)
		}
	}
}

func TestRanksMayOutnumberOpenFiles(t *testing.T) {
	j := healthyJob(256, 8)
	j.strict, j.facts[0].Limits.OpenFiles = true, 2000
	if r := j.report(); !r.OK {
		t.Errorf("the findings are %+v", r.Findings)
	}
}

func TestGroupsOfALargeHostMayUseTCP(t *testing.T) {
	j := healthyJob(1, 128)
	j.outcomes[63].Link.Kind, j.outcomes[127].Link.Kind = LocalTCP, LocalTCP
	if f := findingWith(j.report(), "share memory"); f.Text != "" {
		t.Errorf("found %+v", f)
	}
}

func TestWhoIsBlamedForAbsence(t *testing.T) {
	four, names := []int{1, 2, 3, 4}, []string{"gpu001", "gpu002", "gpu003", "gpu004"}
	refused := agent.Attempt{Host: "gpu009", Err: syscall.ECONNREFUSED}
	for name, c := range map[string]struct {
		absence
		bad string
	}{
		"one is missing":       {absence{missing: four[3:], missingHosts: names[3:], nodes: 5, answering: 4}, "gpu004"},
		"one has no name":      {absence{missing: four[3:], nodes: 5, answering: 4}, ""},
		"one is lost":          {absence{lost: []agent.Member{{Rank: 4, Host: "gpu004"}}, nodes: 5, answering: 4}, "gpu004"},
		"the leader is alone":  {absence{missing: four, missingHosts: names, nodes: 5, answering: 1}, "gpu000"},
		"no other has started": {absence{missing: four, missingHosts: names, nodes: 5, answering: 1, othersAreUp: true}, ""},
		"a wrong secret":       {absence{missing: four, missingHosts: names, nodes: 5, answering: 1, refusal: auth.ErrRefused}, ""},
		"a minority":           {absence{missing: four[1:], missingHosts: names[1:], nodes: 5, answering: 2}, ""},
		"two hosts":            {absence{missing: four, missingHosts: names[:1], nodes: 2, answering: 1}, "gpu000 gpu001"},
		"no rank 0":            {absence{missing: four, missingHosts: []string{"gpu009"}, nodes: 5, blind: true, first: refused}, "gpu009"},
		"either end":           {absence{missing: four, nodes: 5, blind: true, first: agent.Attempt{Err: syscall.ETIMEDOUT}}, ""},
	} {
		j := healthyJob(5, 1)
		j.facts = j.facts[:max(c.answering, 1)]
		r := j.unconcluded()
		r.addAbsent(c.absence, 0)
		r.conclude(false, secret.NewRedactor(nil))
		if checkFits(t, textOf(t, r), 32); r.OK || strings.Join(r.BadHosts, " ") != c.bad {
			t.Errorf("%s: the bad hosts are %v, and the findings %+v", name, r.BadHosts, r.Findings)
		}
	}
}

func TestTheAbsentAreNotBlamedForTheLeadersLink(t *testing.T) {
	for want, fault := range map[string]network.Fault{
		"gpu000":        {State: network.Unreachable, Hosts: []int{0}},
		"gpu000 gpu004": {State: network.Slow, Hosts: []int{0}, Rate: 110e6},
		"gpu001 gpu004": {State: network.Unreachable, Hosts: []int{1}},
	} {
		r := healthyJob(5, 2).unconcluded()
		r.addNetwork(network.Result{Faults: []network.Fault{fault}}, 0, func(int) bool { return false })
		r.addAbsent(absence{lost: []agent.Member{{Rank: 8, Host: "gpu004"}}, unasked: 1, nodes: 5, answering: 4}, 0)
		if r.conclude(false, secret.NewRedactor(nil)); strings.Join(r.BadHosts, " ") != want {
			t.Errorf("with %v the bad hosts are %v, want %s", fault, r.BadHosts, want)
		}
	}
}

func TestParseRate(t *testing.T) {
	for text, want := range map[string]float64{
		"500MB/s": 500e6, "100Gbit/s": 12.5e9, " 1.5 GB/s": 1.5e9, "25Gbps": 25e9 / 8, "80Mb/s": 10e6, "2GiB/s": 2 << 30,
		"8mbit/s": 1e6, "8kbps": 1e3, "100B/s": 100,
		"": 0, "500": 0, "500MB": 0, "0MB/s": 0, "-1MB/s": 0, "500mb/s": 0, "1.2.3GB/s": 0, "1e999GB/s": 0, "1,5GB/s": 0,
	} {
		if got, err := ParseRate(text); got != want || (err != nil) != (want == 0) {
			t.Errorf("%q gives %v, %v; want %v", text, got, err, want)
		}
	}
}

func TestPrometheus(t *testing.T) {
	const odd = "a\"b\\c\n\xff"
	j, file := healthyJob(3, 1), filepath.Join(t.TempDir(), "doctor.prom")
	j.slow[1], j.facts[2].Host = true, odd
	if err := j.report().WritePrometheus(file); err != nil {
		t.Fatal(err)
	}
	text, _ := os.ReadFile(file)
	parser := expfmt.NewTextParser(model.LegacyValidation)
	if _, err := parser.TextToMetricFamilies(bytes.NewReader(text)); err != nil {
		t.Errorf("%v in\n%s", err, text)
	}
	for _, want := range []string{
		"ok 0", `host_bad{host="gpu000"} 0`, `host_bad{host="gpu001"} 1`, `host_bad{host="a\"b\\c\n?"} 0`,
		`findings{severity="error"} 1`, `findings{severity="warning"} 0`, `node_checked{host="gpu000",part="kernel log"} 0`,
		`link_bytes_per_second{from="gpu000",to="gpu001"} 1.1e+08`,
	} {
		if !strings.Contains(string(text), "\nclusterenv_doctor_"+want+"\n") {
			t.Errorf("no %s in\n%s", want, text)
		}
	}
}

func TestLabels(t *testing.T) {
	for names, want := range map[string]string{
		"a.example.com b.example.com":              "a b",
		"a.east a.west":                            "a.east a.west",
		"10.0.0.1 11.0.0.1":                        "10.0.0.1 11.0.0.1",
		"a-long-training-job-worker-17 b":          "…-training-job-worker-17 b",
		"a.europe-west4-b.c.project.internal b.eu": "a b.eu",
	} {
		var hosts []Host
		for name := range strings.FieldsSeq(names) {
			hosts = append(hosts, Host{Name: name})
		}
		if labelHosts(hosts); hosts[0].label+" "+hosts[1].label != want {
			t.Errorf("%s gives %+v, want %s", names, hosts, want)
		}
	}
}

func TestJSONListsAreNeverNull(t *testing.T) {
	text, err := json.Marshal(healthyJob(1, 1).report())
	for _, want := range []string{`"ok":true`, `"links":[]`, `"checks":[]`, `"findings":[]`, `"bad_hosts":[]`} {
		if err != nil || !strings.Contains(string(text), want) {
			t.Errorf("no %s in %s (%v)", want, text, err)
		}
	}
}
