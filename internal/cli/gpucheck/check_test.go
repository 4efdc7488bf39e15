package gpucheck_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/clusterenv/sdk/internal/cli/doctor"
	"github.com/clusterenv/sdk/internal/testenv/cudatest"
	"github.com/clusterenv/sdk/internal/testenv/lab"
)

const command = "github.com/clusterenv/sdk/cmd/clusterenv"

// run returns a program's stdout, or with an error its stderr too.
func run(t *testing.T, env []string, name string, args ...string) (string, error) {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), name, args...)
	cmd.Env, cmd.Stderr = append(os.Environ(), env...), &stderr
	out, err := cmd.Output()
	if strings.Contains(stderr.String(), "CUDA VIOLATION") {
		t.Errorf("a library was misused:\n%s", &stderr)
	}
	if err != nil {
		return string(out) + stderr.String(), err
	}
	return string(out), nil
}

func mustMatch(t *testing.T, out string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(out) {
			t.Errorf("no match for %q in:\n%s", pattern, out)
		}
	}
}

func TestLongBench(t *testing.T) {
	lab.Long(t)
	env, bin := append(cudatest.Env(t), "DOUBLE_DEVICES=2"), lab.Build(t, command)
	for _, tc := range [][3]string{
		{"auto", "nccl", "allgather"}, {"ring", "ring", "allreduce"}, {"ring", "ring", "reducescatter"},
		{"ring", "ring", "broadcast"}, {"nccl", "nccl", "alltoall"}, {"nccl-direct", "nccl-direct", "alltoall"},
	} {
		out, err := run(t, env, bin, "bench", "-n", "2", "--device", "cuda", "--backend", tc[0], tc[2], "4K")
		if err != nil {
			t.Errorf("%v: %v", tc, err)
		}
		mustMatch(t, out, "back end: "+tc[1]+"\n", "Test double", `\n +4096 `, "# floor", "values : 0 OK")
	}

	for args, want := range map[string]string{
		"--device tpu allreduce":                     "want cpu or cuda",
		"--backend ring allreduce":                   "needs --device cuda",
		"--device cuda --backend gloo allreduce":     "want one of auto, ring",
		"--device cuda --buffers shared allreduce":   "for host memory",
		"--device cuda barrier":                      "no GPU memory",
		"-n 3 --device cuda --backend nccl alltoall": "ranks 0,2 share GPU-",
	} {
		out, err := run(t, env, bin, append([]string{"bench"}, strings.Fields(args)...)...)
		if err == nil {
			t.Errorf("bench %s succeeded", args)
		}
		mustMatch(t, out, want)
	}

	out, _ := run(t, []string{cudatest.Unloadable(t, "libcuda.so.1")}, bin, "bench", "--device", "cuda", "allreduce")
	mustMatch(t, out, "cannot load libcuda.*install the NVIDIA driver")
}

func TestLongWithoutCgo(t *testing.T) {
	lab.Long(t)
	out, err := run(t, nil, lab.Build(t, command, "CGO_ENABLED=0"), "bench", "--device", "cuda", "allreduce")
	if err == nil {
		t.Error("bench succeeded")
	}
	mustMatch(t, out, "libcuda.*(CGO_ENABLED=1|Linux only)")
}

func TestDoctor(t *testing.T) {
	env, bin := cudatest.Env(t), lab.Build(t, command)
	for name, tc := range map[string]struct {
		rankEnv  string // for sh, which has RANK
		summary  string
		severity doctor.Severity
		finding  string
	}{
		"no GPUs":         {rankEnv: "DOUBLE_DEVICES=0"},
		"a GPU each":      {rankEnv: "DOUBLE_DEVICES=2", summary: "sm_90, 2 visible; allreduce through nccl is correct"},
		"one to share":    {"DOUBLE_DEVICES=1", "through ring is correct", doctor.Note, "ranks 0-1 share"},
		"one has none":    {"DOUBLE_DEVICES=$((1 - RANK))", "1 visible$", doctor.Warning, "these have none"},
		"two NCCLs":       {"DOUBLE_DEVICES=2 DOUBLE_NCCL_VERSION=2210$RANK", "2 visible$", doctor.Error, "NCCL of rank 1 differs"},
		"a broken fabric": {"DOUBLE_DEVICES=2 DOUBLE_NCCL_FAIL=$((2 * RANK))", "2 visible$", doctor.Error, "the network card is gone"},
	} {
		t.Run(name, func(t *testing.T) {
			out, err := run(t, env, bin, "run", "-n", "2", "--", "sh", "-c", tc.rankEnv+` exec "$0" doctor --json`, bin)
			var report doctor.Report
			if bad := json.NewDecoder(strings.NewReader(out)).Decode(&report); bad != nil || (err != nil) != (tc.severity == doctor.Error) {
				t.Fatalf("%v, %v:\n%s", err, bad, out)
			}
			findings := slices.DeleteFunc(report.Findings, func(f doctor.Finding) bool { return f.Section != "GPUs" })
			if (len(report.Checks) > 0) != (tc.summary != "") || (len(findings) > 0) != (tc.finding != "") {
				t.Fatalf("got the summaries %+v and the findings %+v", report.Checks, findings)
			}
			for _, summary := range report.Checks {
				mustMatch(t, summary.Text, tc.summary)
			}
			for _, f := range findings {
				mustMatch(t, string(f.Severity)+": "+f.Text, "^"+string(tc.severity)+": .*"+tc.finding)
			}
		})
	}
}

// The doubles stand where the hardware's libraries would, so the figures mean nothing.
func TestLongHardwareScript(t *testing.T) {
	lab.Long(t)
	env, dir := cudatest.Env(t), t.TempDir()
	if out, err := run(t, nil, "../../../scripts/gpu-check", "build", dir); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	script := filepath.Join(dir, "gpu-check")
	out, err := run(t, append(env, "DOUBLE_DEVICES=2", "GPU_CHECK_TESTS=TestGraphs"), script, "4K")
	if err != nil {
		t.Error(err)
	}
	const ratio = ` bytes: [\d.]+ us over [\d.]+, [\d.]+x `
	mustMatch(t, out, "NCCL: 2", "--- PASS: TestGraphs/nccl_on_hosts_000", "--- PASS: TestGraphs/ring_on_hosts_000_in_one_process",
		`floor, 2 processes on one GPU, 4096`+ratio+`\(no target\)`,
		`2 ranks in one process, calls, 1024 bytes: [\d.]+ us \(MISSES 10 us\)`, `8 ranks in one process, graph, 1024 bytes`,
		`nccl over direct calls, 2 ranks, 4096`+ratio+`\((meets|MISSES) 1.05x or \+2 us\)`,
		`ring over direct calls of NCCL, 2 GPUs, 4096`+ratio+`\((meets|MISSES) 1x\)`, "\npassed\n$")

	out, err = run(t, append(env, "DOUBLE_DEVICES=0"), script)
	if err == nil {
		t.Error("the script passed with no GPU")
	}
	mustMatch(t, out, "no CUDA-capable device", "no GPU can be used")

	// The tests pass without IPC too, so there is no need to wait for them.
	if err := os.WriteFile(filepath.Join(dir, "cuda.test"), []byte("#!/bin/sh\n"), 0o755); err != nil {
		t.Fatal(err)
	}
	out, err = run(t, append(env, "DOUBLE_IPC=0", cudatest.Unloadable(t, "libnccl.so.2")), script, "4K")
	if err == nil {
		t.Error("the script passed with no IPC")
	}
	mustMatch(t, out, "\nCUDA IPC does not work for ranks 0-1", "FAILED: CUDA IPC\n")
}
