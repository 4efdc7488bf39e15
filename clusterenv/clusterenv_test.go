package clusterenv_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/clusterenv/sdk/clusterenv"
)

const slurmStep = "SLURM_JOB_ID=48213 SLURM_STEP_ID=0 SLURM_PROCID=3 SLURM_STEP_NUM_TASKS=4 SLURM_LOCALID=1 SLURM_NODEID=1 " +
	"SLURM_GTIDS=2,3 SLURM_STEP_NODELIST=cn[01-02] SLURM_STEP_TASKS_PER_NODE=2(x2) SLURMD_NODENAME=cn02"

func environOf(text string) clusterenv.Option { return clusterenv.WithEnviron(strings.Fields(text)) }

func ExampleDetect() {
	// A program passes no option. This one stands in for srun.
	info, err := clusterenv.Detect(clusterenv.WithEnviron(strings.Fields(slurmStep)))
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Printf("%s: rank %d of %d, GPU %d, coordinator %s\n", info.Launcher, info.Rank, info.WorldSize, info.LocalRank, info.Coordinator())
	// Output: slurm: rank 3 of 4, GPU 1, coordinator cn01:64597
}

type fixed struct {
	info clusterenv.ClusterInfo
	err  error
}

func (fixed) Name() string { return "fixed" }

func (f fixed) Detect(context.Context, clusterenv.Env) (clusterenv.ClusterInfo, error) {
	return f.info, f.err
}

func ExampleWithDetector() {
	// fixed stands for your own Detector; examples/detector has a whole one.
	mine := fixed{info: clusterenv.ClusterInfo{Rank: 1, WorldSize: 2, NodeRank: 1, NumNodes: 2, CoordinatorAddr: "head:7000"}}
	info, err := clusterenv.Detect(clusterenv.WithDetector(mine))
	fmt.Println(info.Launcher, info.LocalRank, info.LocalSize, info.Coordinator(), err)
	// Output: fixed 0 1 head:7000 <nil>
}

func TestCustomDetector(t *testing.T) {
	detect := func(d clusterenv.Detector) (clusterenv.ClusterInfo, error) {
		return clusterenv.Detect(environOf(slurmStep), clusterenv.WithDetector(d), clusterenv.Option{})
	}
	if info, err := detect(fixed{err: fmt.Errorf("no: %w", clusterenv.ErrNotPresent)}); info.Launcher != "slurm" {
		t.Errorf("an absent launcher gave %+v, %v", info, err)
	}
	if _, err := detect(fixed{err: os.ErrPermission}); !errors.Is(err, os.ErrPermission) {
		t.Errorf("its error became %v", err)
	}
	info, err := detect(fixed{info: clusterenv.ClusterInfo{WorldSize: 1}})
	if err != nil || info.NumNodes != 1 || info.JobID == "" || info.Port == 0 ||
		!slices.ContainsFunc(info.Notes, func(n clusterenv.Note) bool { return n.Subject == "slurm" }) {
		t.Errorf("the least answer gave %+v, %v", info, err)
	}
	for want, d := range map[string]clusterenv.Detector{
		"nil":                    nil,
		"WorldSize is 0":         fixed{},
		"Rank is 2":              fixed{info: clusterenv.ClusterInfo{Rank: 2, WorldSize: 2}},
		"CLUSTERENV_COORDINATOR": fixed{info: clusterenv.ClusterInfo{WorldSize: 2}},
		"remove the scheme":      fixed{info: clusterenv.ClusterInfo{WorldSize: 1, CoordinatorAddr: "http://a"}},
	} {
		if _, err := detect(d); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestOptionsWinOverVariables(t *testing.T) {
	var log bytes.Buffer
	info, err := clusterenv.Detect(
		environOf(slurmStep+" RANK=1 WORLD_SIZE=2 LOCAL_RANK=1 CLUSTERENV_LAUNCHER=? CLUSTERENV_COORDINATOR=? CLUSTERENV_JOB_ID=? CLUSTERENV_NUM_NODES=? "+
			"CLUSTERENV_TIMEOUT=? CLUSTERENV_RENDEZVOUS=? CLUSTERENV_PORT_RANGE=? CLUSTERENV_LOG=?"),
		clusterenv.WithLauncher("env"), clusterenv.WithCoordinator("[fd00::1]:7"), clusterenv.WithJobID("mine"), clusterenv.WithNumNodes(1),
		clusterenv.WithTimeout(time.Second), clusterenv.WithRendezvous("a:1"), clusterenv.WithPortRange(1, 2),
		clusterenv.WithLogger(slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))),
	)
	if got := fmt.Sprintln(info.Launcher, info.JobID, info.Coordinator(), info.NumNodes, err); got != "env mine [fd00::1]:7 1 <nil>\n" || log.Len() == 0 {
		t.Errorf("got %s and the log %q", got, &log)
	}
	if _, err := clusterenv.Detect(environOf(""), clusterenv.WithCoordinator("a b")); err == nil || !strings.Contains(err.Error(), "the option for") {
		t.Errorf("a bad option gave %v", err)
	}
}

// exchangeOnLoopback detects one rank for each of hosts, with more variables from vars.
func exchangeOnLoopback(t *testing.T, hosts string, vars func(rank int) string, opts ...clusterenv.Option) ([]clusterenv.ClusterInfo, []error) {
	names := strings.Fields(hosts)
	infos, errs := make([]clusterenv.ClusterInfo, len(names)), make([]error, len(names))
	var ranks sync.WaitGroup
	for rank, name := range names {
		ranks.Go(func() {
			// NNODES keeps a loopback coordinator from meaning one host.
			env := fmt.Sprintf("RANK=%d WORLD_SIZE=%d NNODES=2 MASTER_ADDR=127.0.0.1 CLUSTERENV_JOB_ID=%s-%d %s", rank, len(names), t.Name(), os.Getpid(), vars(rank))
			infos[rank], errs[rank] = clusterenv.Detect(append([]clusterenv.Option{environOf(env), clusterenv.WithHostname(name), clusterenv.WithTimeout(time.Minute)}, opts...)...)
		})
	}
	ranks.Wait()
	return infos, errs
}

func TestExchange(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	infos, errs := exchangeOnLoopback(t, "z a z a z", func(rank int) string {
		return map[int]string{0: "CLUSTERENV_COORDINATOR=localhost"}[rank]
	}, clusterenv.WithSecret("s"))
	var got []string
	for _, i := range infos {
		got = append(got, fmt.Sprintf("%d/%d on %d/%d %s %d", i.LocalRank, i.LocalSize, i.NodeRank, i.NumNodes, i.CoordinatorAddr, len(i.NodeAddrs)))
	}
	want := []string{"0/3 on 0/2 localhost 2", "0/2 on 1/2 localhost 2", "1/3 on 0/2 localhost 2", "1/2 on 1/2 localhost 2", "2/3 on 0/2 localhost 2"}
	if err := errors.Join(errs...); err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestElasticAgentsAgreeOnTheJob(t *testing.T) {
	ids := map[string]bool{}
	for _, counts := range [][2]int{{0, 0}, {0, 1}, {1, 1}} {
		infos, errs := exchangeOnLoopback(t, "a a", func(rank int) string {
			return fmt.Sprintf("CLUSTERENV_JOB_ID= TORCHELASTIC_RUN_ID=%d TORCHELASTIC_MAX_RESTARTS=3 TORCHELASTIC_RESTART_COUNT=%d "+
				"MASTER_PORT=29500 LOCAL_RANK=0 LOCAL_WORLD_SIZE=1 GROUP_RANK=%d GROUP_WORLD_SIZE=2", os.Getpid(), counts[rank], rank)
		})
		if err := errors.Join(errs...); err != nil || infos[0].JobID != infos[1].JobID || ids[infos[0].JobID] || infos[1].NodeRank != 1 {
			t.Fatalf("counts %v: got %+v, %v", counts, infos, err)
		}
		ids[infos[0].JobID] = true
	}
}

func TestAMissingRankIsNamed(t *testing.T) {
	_, errs := exchangeOnLoopback(t, "a", func(int) string { return "WORLD_SIZE=3" }, clusterenv.WithTimeout(200*time.Millisecond))
	if !errors.Is(errs[0], context.DeadlineExceeded) || !strings.Contains(errs[0].Error(), "1-2") {
		t.Errorf("got %v", errs[0])
	}
}

func TestCancelEndsTheExchange(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	time.AfterFunc(50*time.Millisecond, cancel)
	if _, err := clusterenv.DetectContext(ctx, environOf("RANK=1 WORLD_SIZE=3 NNODES=2 MASTER_ADDR=127.0.0.1")); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

// BenchmarkDetect reads the process's own variables and its real ancestors.
func BenchmarkDetect(b *testing.B) {
	for _, c := range [][2]string{
		{"local", ""},
		{"slurm", slurmStep},
		{"torchrun", slurmStep + " TORCHELASTIC_RUN_ID=none RANK=1 WORLD_SIZE=2 LOCAL_WORLD_SIZE=2 MASTER_ADDR=cn02 MASTER_PORT=29500"},
	} {
		b.Run(c[0], func(b *testing.B) {
			for _, entry := range strings.Fields(c[1]) {
				name, value, _ := strings.Cut(entry, "=")
				b.Setenv(name, value)
			}
			for b.Loop() {
				if info, err := clusterenv.Detect(); info.Launcher != c[0] {
					b.Fatalf("got %s, %v", info.Launcher, err)
				}
			}
		})
	}
}
