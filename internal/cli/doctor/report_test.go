package doctor

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/clusterenv/sdk/detectors"
	"github.com/clusterenv/sdk/nccltune"
)

// A job is made-up input for a report.
type job struct {
	facts      []facts
	links      []Link
	reductions []Reduction
}

func healthyJob(hosts, ranksEach int) *job {
	j := &job{reductions: []Reduction{{Bytes: 8, Microseconds: 21}, {Bytes: 1 << 20, Microseconds: 1500}}}
	var nodes []int32
	for rank := range hosts * ranksEach {
		node := rank / ranksEach
		nodes = append(nodes, int32(node))
		j.facts = append(j.facts, facts{
			JobID:     "4711.0",
			Host:      fmt.Sprintf("gpu%03d", node),
			Node:      node,
			Interface: Interface{Name: "eth0", Address: "192.0.2.1", MTU: 9000, Mbps: 25000},
			Limits:    Limits{OpenFiles: 65536, LockedMemory: Unlimited, SharedMemory: 64 << 30},
			CPUs:      cpuShare{Allowed: []byte{0xff, 0xff}},
			Plan: nccltune.Plan{
				Provider: "aws", Machine: "p5.48xlarge", GPU: "H100", Profiles: []string{"aws-efa"},
				Settings: []nccltune.Setting{
					{Name: "FI_PROVIDER", Value: "efa", Applied: true},
					{Name: "NCCL_DEBUG", Value: "INFO", PassedOver: "the environment sets it"},
				},
			},
			Versions: map[string]string{"clusterenv": "v1.0.0", "kernel": "6.8.0", "Go": "go1.26.0"},
			Settings: map[string]string{"NCCL_DEBUG": "WARN"},
		})
	}
	j.links = ring(nodes)
	for i := range j.links {
		if j.links[i].BytesPerSecond = 3e9; j.links[i].Kind != Network {
			j.links[i].Kind, j.links[i].BytesPerSecond = SharedMemory, 12e9
		}
	}
	return j
}

func (j *job) onHost(node int, change func(*facts)) {
	for i := range j.facts {
		if j.facts[i].Node == node {
			change(&j.facts[i])
		}
	}
}

// slowDown slows the network links into and out of a node.
func (j *job) slowDown(node int) {
	for i, l := range j.links {
		if l.Kind == Network && (j.facts[l.From].Node == node || j.facts[l.To].Node == node) {
			j.links[i].BytesPerSecond = 110e6
		}
	}
}

func (j *job) report() *Report {
	var all []*Link
	for i := range j.links {
		all = append(all, &j.links[i])
	}
	markSlow(j.links, all)
	info := detectors.ClusterInfo{Launcher: "openmpi", CoordinatorAddr: "gpu000", Port: 62624}
	return newReport(info, j.facts, j.reductions, j.links)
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
	j.slowDown(1)
	j.onHost(2, func(f *facts) { delete(f.Settings, "NCCL_DEBUG") })
	j.facts[3].add("GPUs", Outcome{Summary: "none visible", Problems: []Problem{{Error, "no GPU", "ask for one"}}})
	want := `
✓ Job        6 ranks on 3 hosts, launcher openmpi
             id 4711.0, coordinator gpu000:62624
✓ Hosts      gpu000  ranks 0-1
             gpu001  ranks 2-3
             gpu002  ranks 4-5
✓ Network    eth0, MTU 9000, 25 Gbit/s (rank 0 at 192.0.2.1)
✓ Versions   clusterenv v1.0.0, kernel 6.8.0
✓ Limits     CPUs 16, files 65536, memlock unlimited, /dev/shm 64 GiB
✓ Tuning     aws p5.48xlarge with H100: aws-efa
             FI_PROVIDER=efa
             NCCL_DEBUG passed over: the environment sets it
! Settings   1 of 1 not the same on all ranks
✓ Allreduce  correct; 8 B in 21.0 µs, 1 MiB in 1.50 ms
! Links      rank 0 → 1       shared memory  12.0 GB/s  ■■■■■■■■■■■■■■■■
             gpu000 → gpu001  network         110 MB/s  ■ SLOW
             rank 2 → 3       shared memory  12.0 GB/s  ■■■■■■■■■■■■■■■■
             gpu001 → gpu002  network         110 MB/s  ■ SLOW
             rank 4 → 5       shared memory  12.0 GB/s  ■■■■■■■■■■■■■■■■
             gpu002 → gpu000  network        3.00 GB/s  ■■■■■■■■■■■■■■■■
✗ GPUs       rank 3 (gpu001): none visible

✗ rank 3 (gpu001): no GPU
  Remedy: ask for one
! the link gpu000 → gpu001 is slow: 110 MB/s, where others reach 3.00 GB/s
  Remedy: check the cable, the negotiated speed (ethtool) and other traffic on
          gpu001, which is slow both ways
! NCCL_DEBUG differs: WARN on gpu000, gpu001; none on gpu002
  Remedy: set it alike on all ranks; mpirun passes it to other hosts only with
          -x NCCL_DEBUG
! the link gpu001 → gpu002 is slow: 110 MB/s, where others reach 3.00 GB/s
  Remedy: check the cable, the negotiated speed (ethtool) and other traffic on
          gpu001, which is slow both ways

Not ready: 1 error and 3 warnings.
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

func TestThousandRanksFitATerminal(t *testing.T) {
	for _, ranksEach := range []int{1, 8} {
		j := healthyJob(1000/ranksEach, ranksEach)
		r := j.report()
		if checkFits(t, textOf(t, r), 24); len(r.Findings) > 0 || !r.OK {
			t.Errorf("a healthy job has the findings %v", r.Findings)
		}

		j.slowDown(77)
		j.onHost(5, func(f *facts) { f.Versions["kernel"] = "5.15.0" })
		text := textOf(t, j.report())
		checkFits(t, text, 32)
		for _, want := range []string{"gpu076 → gpu077", "gpu077 → gpu078", "5.15.0 on gpu005"} {
			if !strings.Contains(text, want) {
				t.Errorf("no %q in\n%s", want, text)
			}
		}
	}
}

func TestThousandSickRanksFitATerminal(t *testing.T) {
	j := healthyJob(250, 4)
	for rank := range j.facts {
		f, long := &j.facts[rank], strings.Repeat("é\x1b[2J\n", 40)+fmt.Sprint(rank)
		f.Host += ".a-very-long-domain-name.europe-west4-b.c.a-project.internal"
		f.Interface.MTU, f.Versions["kernel"] = 1000+f.Node, long
		for i := range 20 {
			f.Settings[fmt.Sprint("NCCL_", i)] = long
			f.Plan.Settings = append(f.Plan.Settings, nccltune.Setting{Name: "NCCL_X", Value: long, Applied: true})
		}
		f.report(sectionTuning, Problem{Warning, long + long, long})
		f.add("GPUs", Outcome{Summary: long})
		if rank%40 == 0 {
			j.slowDown(f.Node)
		}
	}
	r := j.report()
	text := textOf(t, r)
	checkFits(t, text, 60)
	if len(r.Findings) < 1000 || !strings.Contains(text, "more findings; --json has them all") {
		t.Errorf("the text does not say that it left out most of %d findings", len(r.Findings))
	}
}

func TestFindings(t *testing.T) {
	longPath := "/opt/" + strings.Repeat("very/long/", 10)
	for _, c := range []struct {
		name     string
		change   func(*job)
		severity Severity
		text     string
		ranks    string
	}{
		{"wrong sum", func(j *job) { j.reductions[1].Wrong = 3 }, Error, "1 MiB got 3 elements wrong", "[0 1 2 3 4 5]"},
		{"one slow link", func(j *job) { j.links[1].BytesPerSecond = 9e8 }, Warning, "gpu000 → gpu001 is slow: 900 MB/s", "[1 2]"},
		{"busy CPUs", func(j *job) { j.links[2].BytesPerSecond = 1e8 }, Note, "rank 2 → 3 on gpu001 is slow", "[2 3]"},
		{"no shared memory", func(j *job) { j.links[2].Kind = LocalTCP }, Warning, "cannot share memory", "[2 3]"},
		{"MTU", func(j *job) { j.onHost(0, func(f *facts) { f.Interface.MTU = 1500 }) }, Warning, "1500 on gpu000", "[0 1]"},
		{"interface speed", func(j *job) { j.facts[4].Interface.Mbps = 1000 }, Warning, "1000 on gpu002", "[4 5]"},
		{"open files", func(j *job) { j.facts[5].Limits.OpenFiles = 64 }, Warning, "open files", "[4 5]"},
		{"/dev/shm", func(j *job) { j.facts[2].Limits.SharedMemory = 64 << 20 }, Warning, "/dev/shm", "[2 3]"},
		{"one core", func(j *job) { j.onHost(1, func(f *facts) { f.CPUs.Allowed = []byte{4} }) }, Note, "outnumber", "[2 3]"},
		{"one quota", func(j *job) { j.onHost(2, func(f *facts) { f.CPUs.Quota = 1 }) }, Note, "outnumber", "[4 5]"},
		{"one rank's setting", func(j *job) { j.facts[3].Settings["UCX_TLS"] = "rc" }, Warning, "rc on rank 3 (gpu001)", "[3]"},
		{"long values", func(j *job) {
			for rank, f := range j.facts {
				f.Settings["NCCL_TOPO_FILE"] = fmt.Sprint(longPath, rank/4, ".xml")
			}
		}, Warning, "long/0.xml on gpu000, gpu001; …g/very/long/1.xml on gpu002", "[4 5]"},
		{"a warning, twice on some ranks", func(j *job) {
			for _, rank := range []int{1, 1, 4} {
				j.facts[rank].report(sectionTuning, splitRemedy(Warning, "a; b; do c", ""))
			}
		}, Warning, "a; b", "[1 4]"},
	} {
		t.Run(c.name, func(t *testing.T) {
			j := healthyJob(3, 2)
			c.change(j)
			r := j.report()
			if len(r.Findings) != 1 {
				t.Fatalf("findings %v, want one", r.Findings)
			}
			f := r.Findings[0]
			if f.Severity != c.severity || !strings.Contains(f.Text, c.text) || fmt.Sprint(f.Ranks) != c.ranks ||
				f.Remedy == "" || r.OK != (c.severity != Error) {
				t.Errorf("got %+v and OK %v; want a %s with %q on ranks %s", f, r.OK, c.severity, c.text, c.ranks)
			}
		})
	}
}

func TestNoFalseFindings(t *testing.T) {
	for name, change := range map[string]func(*job){
		"a core each":        func(j *job) { j.facts[0].CPUs.Allowed, j.facts[1].CPUs.Allowed = []byte{1}, []byte{0, 1} },
		"a quota each":       func(j *job) { j.facts[0].CPUs.Quota, j.facts[1].CPUs = 1, cpuShare{[]byte{3}, 1, 7} },
		"across sockets":     func(j *job) { j.links[0].BytesPerSecond /= 4 },
		"in a crowd":         func(j *job) { j.links[0].BytesPerSecond, j.links[0].excused = 1e6, true },
		"a translated host":  func(j *job) { j.onHost(1, func(f *facts) { f.Interface = Interface{Address: "192.0.2.9"} }) },
		"one name, any node": func(j *job) { j.onHost(1, func(f *facts) { f.Host = "gpu000" }) },
		"TCP on request": func(j *job) {
			j.links[0].Kind = LocalTCP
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

func TestGroupsOfALargeHostMayUseTCP(t *testing.T) {
	j := healthyJob(1, 128)
	j.links[63].Kind, j.links[127].Kind = LocalTCP, LocalTCP
	if f := findingWith(j.report(), "share memory"); f.Text != "" {
		t.Errorf("found %+v", f)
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
	for _, want := range []string{`"ok":true`, `"links":[]`, `"checks":[]`, `"findings":[]`} {
		if err != nil || !strings.Contains(string(text), want) {
			t.Errorf("no %s in %s (%v)", want, text, err)
		}
	}
}
