// Package cudatest runs tests against the stand-ins for libcuda and libnccl in
// its testdata directory. It is for tests only.
//
// The dynamic loader reads its path once, and CUDA IPC needs separate processes,
// so the body of such a test runs in copies of the test binary.
package cudatest

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/clusterenv/sdk/internal/testenv/lab"
)

const childVar = "CUDATEST_CHILD"

// OnHardware reports whether the tests are to use the machine's own libraries and
// GPUs, as scripts/gpu-check has them do.
func OnHardware() bool { return os.Getenv("CLUSTERENV_TEST_GPU") != "" }

// IsChild reports whether this process was started by [Child].
func IsChild() bool { return os.Getenv(childVar) != "" }

// NeedLoader skips a test in a build that cannot load libraries at all.
func NeedLoader(t testing.TB) {
	t.Helper()
	if !canLoad {
		t.Skip("loading libcuda needs Linux and cgo")
	}
}

// Toolkit returns the directory of the CUDA toolkit that has include and lib.
func Toolkit(t testing.TB) string {
	t.Helper()
	prefix := lab.Peer(t, "cuda")
	targets, _ := filepath.Glob(filepath.Join(prefix, "targets", "*"))
	if len(targets) != 1 {
		t.Fatalf("%s has the targets %q; want one", prefix, targets)
	}
	return targets[0]
}

// Env returns the variables under which processes load the doubles. Those of one
// job must share the result. The C files list the variables that shape them.
func Env(t testing.TB) []string {
	t.Helper()
	dir := build(t)
	// An NCCL id has no room for the long name of t.TempDir.
	messages, err := os.MkdirTemp("", "nccl")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(messages) })
	return []string{"LD_LIBRARY_PATH=" + filepath.Join(dir, "cuda") + ":" + filepath.Join(dir, "nccl"), "DOUBLE_DIR=" + messages}
}

// NCCL returns the file of the double for libnccl.
func NCCL(t testing.TB) string {
	t.Helper()
	return filepath.Join(build(t), "nccl", "libnccl.so.2")
}

// Unloadable returns a variable, to follow [Env], under which the named library
// fails to load even if the machine has a real one.
func Unloadable(t testing.TB, library string) string {
	t.Helper()
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, library), nil, 0o644); err != nil {
		t.Fatal(err)
	}
	return "LD_LIBRARY_PATH=" + dir + ":" + filepath.Join(build(t), "cuda")
}

// Stub returns a directory in which NVIDIA's stub is libcuda.so.1.
func Stub(t testing.TB) string {
	t.Helper()
	dir := t.TempDir()
	if err := os.Symlink(filepath.Join(Toolkit(t), "lib", "stubs", "libcuda.so"), filepath.Join(dir, "libcuda.so.1")); err != nil {
		t.Fatal(err)
	}
	return dir
}

// Child runs the test t again in a new process, with more variables, and returns
// its output. It fails t if a double reports a misuse.
func Child(t testing.TB, env ...string) (string, error) {
	t.Helper()
	NeedLoader(t)
	pattern := "^" + strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^") + "$"
	limit := 4 * time.Minute // the doubles' kernels crawl on a busy machine
	if OnHardware() {
		limit = 90 * time.Second
	}
	ctx, cancel := context.WithTimeout(t.Context(), limit+10*time.Second)
	defer cancel()
	cmd := exec.CommandContext(ctx, os.Args[0], "-test.v", "-test.run="+pattern, "-test.timeout="+limit.String())
	if testing.Short() {
		cmd.Args = append(cmd.Args, "-test.short")
	}
	cmd.Env = append(os.Environ(), childVar+"=1", "GORACE=atexit_sleep_ms=0")
	if !OnHardware() { // the search for libnccl must not find the machine's own
		cmd.Env = append(cmd.Env, "PATH=", "PYTHONPATH=", "VIRTUAL_ENV=", "CONDA_PREFIX=", "CUDA_HOME=", "CUDA_PATH=", "CUDA_VISIBLE_DEVICES=")
	}
	cmd.Env = append(cmd.Env, env...)
	out, err := cmd.CombinedOutput()
	if bytes.Contains(out, []byte("CUDA VIOLATION")) {
		t.Errorf("a library was misused:\n%s", out)
	}
	if err == nil && !bytes.Contains(out, []byte("--- PASS: "+t.Name()+" ")) {
		err = fmt.Errorf("the child did not run %s", t.Name())
	}
	return string(out), err
}

// InChild runs body in a process that has the variables which env returns.
func InChild(t *testing.T, env func() []string, body func()) {
	t.Helper()
	if IsChild() {
		body()
		return
	}
	NeedLoader(t)
	if out, err := Child(t, env()...); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}

// CheckC fails t unless a C source compiles against the real headers. It may
// include files of the current directory.
func CheckC(t testing.TB, source string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), lab.Tool(t, "gcc"), "-fsyntax-only", "-Wall", "-Werror", "-Wno-enum-compare", "-I.",
		"-isystem", filepath.Join(Toolkit(t), "include"), "-isystem", filepath.Join(lab.Peer(t, "nccl"), "include"), "-xc", "-")
	cmd.Stdin = strings.NewReader(source)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}
