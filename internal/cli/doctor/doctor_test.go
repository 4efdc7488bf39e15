package doctor

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/detectors"
	"github.com/clusterenv/sdk/nccltune"
)

// A rank is what one rank of a job in this process starts with.
type rank struct {
	Config
	info    detectors.ClusterInfo
	plan    nccltune.Plan
	planErr error
	checks  []Check
	absent  bool
	stop    func() // ends its Run, and waits for that
}

// examine runs doctor on that many nodes of ranksEach, all on loopback, and
// returns its one report. Every rank must return the verdict.
func examine(t *testing.T, nodes, ranksEach int, change func(*rank)) *Report {
	t.Helper()
	var (
		running sync.WaitGroup
		id      = strings.ToLower(rand.Text())
		start   = make(chan struct{})
		errs    = map[int]*error{}
		reports = make(chan *Report, nodes*ranksEach)
	)
	for i := range nodes * ranksEach {
		r := &rank{info: detectors.ClusterInfo{
			Launcher: slurm, JobID: id, Rank: i, WorldSize: nodes * ranksEach, CoordinatorAddr: "127.0.0.1",
			LocalRank: i % ranksEach, LocalSize: ranksEach, NodeRank: i / ranksEach, NumNodes: nodes,
		}}
		r.Config = Config{
			Start: time.Now(), TimeLimit: 2 * time.Minute, Root: t.TempDir(), Environ: []string{fmt.Sprint("SLURMD_NODENAME=n", i/ranksEach)},
			Detect:   func(context.Context, bool) (detectors.ClusterInfo, error) { return r.info, nil },
			Plan:     func(detectors.ClusterInfo) (nccltune.Plan, error) { return r.plan, r.planErr },
			Checks:   func(detectors.ClusterInfo) []Check { return r.checks },
			Progress: func(string) {},
			Publish:  func(report *Report) error { reports <- report; return nil },
		}
		if change(r); !r.absent {
			err := new(error)
			errs[i] = err
			ctx, cancel := context.WithCancel(t.Context())
			done := make(chan struct{})
			r.stop = func() { cancel(); <-done }
			running.Go(func() {
				defer close(done)
				<-start
				*err = Run(ctx, r.Config)
			})
		}
	}
	close(start)
	running.Wait()
	if len(reports) != 1 {
		t.Fatalf("got %d reports", len(reports))
	}
	report := <-reports
	for i, err := range errs {
		if (*err == nil) != report.OK {
			t.Errorf("rank %d returned %v, and the findings are %+v", i, *err, report.Findings)
		}
	}
	return report
}

func findingWith(r *Report, text string) Finding {
	for _, f := range r.Findings {
		if strings.Contains(f.Text, text) {
			return f
		}
	}
	return Finding{}
}

func TestHealthyJobsPass(t *testing.T) {
	for _, c := range []struct{ nodes, ranksEach, links int }{{1, 1, 0}, {1, 3, 3}, {2, 2, 4 + 2}} {
		r := examine(t, c.nodes, c.ranksEach, func(*rank) {})
		if !r.OK || len(r.Hosts) != c.nodes || len(r.AllReduce) != 2 || len(r.Links) != c.links || (r.Proof == "") != (r.WorldSize == 1) ||
			slices.ContainsFunc(r.Links, func(l Link) bool { return l.BytesPerSecond <= 0 || l.Slow }) {
			t.Errorf("%+v gave %+v", c, r)
		}
	}
}

func TestEveryRankIsHeard(t *testing.T) {
	homes := []string{t.TempDir(), t.TempDir()}
	if err := os.WriteFile(filepath.Join(homes[1], ".nccl.conf"), []byte("NCCL_ALGO=Tree\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	report := examine(t, 1, 3, func(r *rank) {
		i := r.info.Rank
		r.Environ = []string{"HOME=" + homes[i/2], fmt.Sprint("NCCL_HOSTID=", i), fmt.Sprint("CLUSTERENV_RUN=", i)}
		r.checks = []Check{{"GPUs", func(context.Context, *collective.Comm) (Outcome, error) {
			return Outcome{Summary: "one each", Versions: map[string]string{"NCCL": fmt.Sprint("2.", 27+i/2)}}, nil
		}}}
		switch i {
		case 0:
			r.info.Notes = []detectors.Note{{Kind: detectors.NoteWarning, Text: "RANK is stale; unset it"}, {Text: "no warning"}}
		case 1:
			r.planErr = errors.New("bad profile")
		case 2:
			r.plan = nccltune.Plan{
				Settings: []nccltune.Setting{{Name: "NCCL_NET", Value: "IB", Applied: true}},
				Warnings: []string{"no plugin; install one"},
			}
		}
	})
	for text, want := range map[string]string{
		"RANK is stale":        "Job warning [0]",
		"bad profile":          "Tuning error [1]",
		"no plugin":            "Tuning warning [2]",
		"NCCL_NET differs":     "Settings warning [2]",
		"~/.nccl.conf differs": "Settings warning [2]",
		"NCCL differs":         "Versions warning [2]",
		"no warning":           "  []",
		"NCCL_HOSTID":          "  []",
		"CLUSTERENV_RUN":       "  []",
	} {
		if f := findingWith(report, text); fmt.Sprintf("%s %s %v", f.Section, f.Severity, f.Ranks) != want {
			t.Errorf("the finding with %q is %+v, want %q", text, f, want)
		}
	}
	if report.OK || fmt.Sprint(report.Checks) != "[{GPUs one each [0 1 2]}]" {
		t.Errorf("OK is %v, and the checks are %v", report.OK, report.Checks)
	}
}

func TestItAlwaysReports(t *testing.T) {
	if testing.Short() {
		t.Skip("waits for time limits")
	}
	t.Parallel()
	onRank := func(culprit int, fault func(context.Context, *collective.Comm)) func(*rank) {
		return func(r *rank) {
			r.checks = []Check{{"GPUs", func(ctx context.Context, comm *collective.Comm) (Outcome, error) {
				if comm.Rank() == culprit {
					fault(ctx, comm)
				}
				return Outcome{}, nil
			}}}
		}
	}
	hang := func(context.Context, *collective.Comm) { <-t.Context().Done() }
	var running sync.WaitGroup // t.Parallel would run only as many at once as there are CPUs
	for name, c := range map[string]struct {
		change    func(*rank)
		text, bad string
	}{
		"a rank never starts": {func(r *rank) { r.absent = r.info.Rank == 2 }, "rank 2 did not check in", "n0"},
		"rank 0 never starts": {func(r *rank) { r.absent = r.info.Rank == 0 }, "rank 0 is not running", ""},
		"a check hangs":       {onRank(2, hang), "rank 2", "n0"},
		"rank 0 hangs":        {onRank(0, hang), "could not join and finish", ""},
		"a rank leaves":       {onRank(1, func(_ context.Context, comm *collective.Comm) { comm.Close() }), "rank 1", "n0"},
		"rank 0 leaves": {func(r *rank) {
			if onRank(0, func(_ context.Context, comm *collective.Comm) { comm.Close() })(r); r.info.Rank == 0 {
				r.Publish = func(*Report) error { return os.ErrClosed } // as if it had died
			}
		}, "rank 0", "n0"},
		"a rank is claimed twice": {func(r *rank) {
			r.info.Rank = min(r.info.Rank, 1)
		}, "a second process claims rank 1", "n0"},
		"detection hangs": {func(r *rank) {
			r.Detect = func(_ context.Context, offline bool) (detectors.ClusterInfo, error) {
				if !offline {
					<-t.Context().Done()
				}
				return r.info, nil
			}
		}, "detection failed", ""},
	} {
		running.Go(func() {
			t.Run(name, func(t *testing.T) {
				r := examine(t, 1, 3, func(r *rank) { r.TimeLimit = 16 * time.Second; c.change(r) })
				if r.OK || findingWith(r, c.text).Severity != Error || strings.Join(r.BadHosts, " ") != c.bad {
					t.Errorf("the bad hosts are %v, and the findings %+v", r.BadHosts, r.Findings)
				}
			})
		})
	}
	running.Wait()
}

func TestALoneLeaderWithNoTimeLeftReports(t *testing.T) {
	var report *Report
	e, err := newExaminer(Config{
		Start: time.Now(), Root: t.TempDir(), Environ: []string{"SLURMD_NODENAME=n0"},
		Detect: func(context.Context, bool) (detectors.ClusterInfo, error) {
			return detectors.ClusterInfo{
				Launcher: slurm, JobID: strings.ToLower(rand.Text()), WorldSize: 3, CoordinatorAddr: "127.0.0.1", LocalSize: 1, NumNodes: 3,
			}, nil
		},
		Plan:     func(detectors.ClusterInfo) (nccltune.Plan, error) { return nccltune.Plan{}, nil },
		Progress: func(string) {},
		Publish:  func(r *Report) error { report = r; return nil },
	})
	if err == nil {
		err = e.start(t.Context())
	}
	if err != nil {
		t.Fatal(err)
	}
	defer e.agent.Close()
	e.facts() // its collection reads testsBy
	e.testsBy = e.Start
	if err := e.lead(t.Context(), e.agent.Lead()); !errors.Is(err, ErrFailed) || len(report.Hosts) != 1 || fmt.Sprint(report.BadHosts) != "[n0]" {
		t.Errorf("got %v and %+v", err, report)
	}
}

func TestRankZeroAloneReportsItsNeighboursLoss(t *testing.T) {
	t.Parallel()
	var all []*rank
	published := make(chan struct{})
	report := examine(t, 2, 2, func(r *rank) {
		if all = append(all, r); r.info.Rank == 0 {
			publish := r.Publish
			r.Publish = func(report *Report) error { defer close(published); return publish(report) }
		}
		r.checks = []Check{{"GPUs", func(_ context.Context, comm *collective.Comm) (Outcome, error) {
			switch comm.Rank() {
			case 1:
				comm.Close()
			case 2: // the deputy judges only once rank 0 has returned
				<-published
				all[0].stop()
			}
			return Outcome{}, nil
		}}}
	})
	if !slices.Equal(report.BadHosts, []string{"n0"}) {
		t.Errorf("the bad hosts are %v, and the findings %+v", report.BadHosts, report.Findings)
	}
}

// A logWatcher is called with each line of a log.
type logWatcher func(line string)

func (w logWatcher) Write(line []byte) (int, error) { w(string(line)); return len(line), nil }

func TestRanksThatStopAnswering(t *testing.T) {
	const beforeFacts, afterFacts, amongSpeeds = "comparing hosts", "testing the network", "measured a link"
	for name, c := range map[string]struct {
		nodes int
		when  string
		ranks []int
		bad   string
	}{
		"all other hosts, after the facts":  {5, afterFacts, []int{2, 3, 4, 5, 6, 7, 8, 9}, "n0"},
		"all other hosts, among the speeds": {5, amongSpeeds, []int{2, 3, 4, 5, 6, 7, 8, 9}, "n0"},
		"most hosts":                        {5, afterFacts, []int{4, 5, 6, 7, 8, 9}, ""},
		"one rank of the only other host":   {2, beforeFacts, []int{3}, "n1"},
		"the tested rank of that host":      {2, amongSpeeds, []int{2}, "n1"},
	} {
		t.Run(name, func(t *testing.T) {
			var all []*rank
			stop := sync.OnceFunc(func() {
				for _, i := range c.ranks {
					all[i].stop()
				}
			})
			watch := func(text string) {
				if strings.Contains(text, c.when) {
					stop()
				}
			}
			r := examine(t, c.nodes, 2, func(r *rank) {
				if all = append(all, r); r.info.Rank == 0 {
					r.Progress, r.Log = watch, slog.New(slog.NewTextHandler(logWatcher(watch), &slog.HandlerOptions{Level: slog.LevelDebug}))
				}
			})
			if r.OK || strings.Join(r.BadHosts, " ") != c.bad {
				t.Errorf("the bad hosts are %v, and the findings %+v", r.BadHosts, r.Findings)
			}
		})
	}
}

func TestSettingsThatStopAFramework(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("NCCL runs only on Linux")
	}
	const loopback = "lo"
	onLoopback := nccltune.Network{Name: "Socket", Interface: loopback, Address: "127.0.0.1", Devices: []string{loopback}}
	for _, c := range []struct {
		entry string
		nodes int
		want  string
	}{
		{"GLOO_SOCKET_IFNAME=" + loopback, 1, ""},
		{"GLOO_SOCKET_IFNAME=" + loopback + ",", 1, ""},
		{"GLOO_SOCKET_IFNAME=x", 1, ""},
		{"GLOO_SOCKET_IFNAME=^lo,virbr", 1, `no interface called "^lo"`},
		{"GLOO_SOCKET_IFNAME==" + loopback, 1, "no interface called"},
		{"GLOO_SOCKET_IFNAME=" + loopback + ", nic7", 1, `no interface called " nic7"`},
		{"GLOO_SOCKET_IFNAME=" + loopback, 2, "Gloo cannot connect the hosts"},
		{"GLOO_DEVICE_TRANSPORT=TCP", 1, ""},
		{"GLOO_DEVICE_TRANSPORT=tcp", 1, "no transport"},
		{"NCCL_COMM_ID=[::1]:5", 1, ""},
		{"NCCL_COMM_ID=node1", 1, "is no address"},
		{"NCCL_SOCKET_IFNAME=^docker0", 1, ""},
		{"NCCL_SOCKET_IFNAME=^docker0", 2, "NCCL cannot connect the hosts"},
		{"NCCL_SOCKET_IFNAME=nic7", 1, "no running interface"},
		{"NCCL_NET=nic7", 1, "a network that it will not find"},
	} {
		var f facts
		info, network := detectors.ClusterInfo{NumNodes: c.nodes, CoordinatorAddr: "node1"}, onLoopback
		switch c.entry {
		case "NCCL_SOCKET_IFNAME=nic7":
			network.Name, network.Interface = "", ""
		case "NCCL_NET=nic7":
			network.Name = ""
		}
		if strings.HasPrefix(c.entry, "GLOO") {
			f.checkGloo(t.Context(), info, []string{c.entry})
		} else {
			f.checkNCCL(info, network, []string{c.entry})
		}
		if got := findingWith(&Report{Findings: f.Findings}, c.want); len(f.Findings) > 1 || (got.Severity == Error) != (c.want != "") {
			t.Errorf("%s on %d nodes gives %+v, want %q", c.entry, c.nodes, f.Findings, c.want)
		}
	}
}

func TestSecretsStayOut(t *testing.T) {
	report := examine(t, 1, 2, func(r *rank) {
		secret := func(kind string) string { return fmt.Sprint("hush-", kind, r.info.Rank) }
		token := strings.Repeat("hush", 9)
		r.Environ = []string{
			"CLUSTERENV_SECRET=" + secret("key"),
			"CLUSTERENV_JOB_KEY=" + secret("job"),
			"OMPI_MCA_orte_precondition_transports=" + secret("mpi"),
			"HF_TOKEN=" + secret("token"),
			`DB_PASSWORD=hush"quoted`,
			"NCCL_PLUGIN_AUTH=hush",
			"NCCL_EXTRA=" + secret("token") + secret("job") + secret("mpi"),
			"NCCL_PROFILER_URL=https://me:" + secret("url") + "@collector",
			"NCCL_PROFILER_UPLOAD=hf_" + token,
			"GLOO_SOCKET_IFNAME=hf_" + token,
			"NCCL_IB_PKEY=0x8001", "TOKENIZERS_PARALLELISM=0x8001",
		}
		r.planErr = fmt.Errorf("bad value %q", `hush"quoted`)
		r.plan = nccltune.Plan{
			Provider: "generic",
			Settings: []nccltune.Setting{
				{Name: "WANDB_API_KEY", Value: secret("plan"), Applied: true},
				{Name: "UPLOAD", Value: "ghp_" + token, Applied: true},
				{Name: "NCCL_A", Value: "1", Reason: secret("plan"), PassedOver: "it is " + secret("token")},
			},
			Warnings: []string{"odd " + secret("key") + "; drop " + secret("key")},
		}
		r.checks = []Check{{"GPUs", func(context.Context, *collective.Comm) (Outcome, error) {
			return Outcome{Summary: secret("key"), Problems: []Problem{{Severity: Note, Text: secret("key"), Remedy: secret("key")}}}, nil
		}}}
	})
	asJSON, err := json.Marshal(report)
	if all := textOf(t, report) + string(asJSON); err != nil || strings.Contains(all, "hush") || len(report.Checks) == 0 {
		t.Errorf("a secret is in\n%s\n(%v)", all, err)
	}
	for name, want := range map[string]string{
		"CLUSTERENV_SECRET": "(hidden)", "NCCL_IB_PKEY": "0x8001", "NCCL_PROFILER_URL": "https://(hidden)@collector",
	} {
		if got := report.Settings[name]; len(got) != 1 || got[0].Value != want {
			t.Errorf("%s is %v, want %q", name, got, want)
		}
	}
}
