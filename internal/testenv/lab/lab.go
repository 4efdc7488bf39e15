// Package lab gives tests a cluster of several hosts, with a real Slurm, in
// namespaces on one Linux machine, and finds the launchers that run on it.
//
// The hosts are login, node9, node10 and so on; nodeK is 10.77.0.K and
// fd77::K. They share the machine's files, but for /dev/shm, and have no route
// out. Any number of labs may run at once. The script named lab in this
// directory does the work, and can be used from a shell too.
package lab

import (
	"context"
	_ "embed"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"syscall"
	"testing"
	"time"
)

//go:embed lab
var script []byte

const basePath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// A Lab is a running cluster.
type Lab struct {
	root string // short, since Unix sockets live under it
}

// Start starts a login host and the given number of nodes. The lab and every
// process in it end with the test, or with the test's process if that is killed.
// With -short it skips the test.
func Start(t testing.TB, hosts int) *Lab {
	t.Helper()
	if testing.Short() {
		t.Skip("starts a lab of several hosts")
	}
	if runtime.GOOS != "linux" || os.Geteuid() != 0 {
		Missing(t, "a lab of several hosts needs root on Linux")
	}
	for _, name := range []string{"bash", "ip", "nsenter", "unshare"} {
		Tool(t, name)
	}
	if out, err := exec.Command("unshare", "--pid", "--fork", "--net", "--mount", "true").CombinedOutput(); err != nil {
		Missing(t, "a lab of several hosts needs namespaces: %v: %s", err, out)
	}

	root, err := os.MkdirTemp("", "lab")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(root) })
	l := &Lab{root: root}
	if err := os.Mkdir(l.Dir(), 0o755); err != nil {
		t.Fatal(err)
	}
	WriteScript(t, l.script(), string(script))

	lifeline, held, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer lifeline.Close()
	t.Cleanup(func() {
		defer held.Close()
		if out, err := l.control(context.Background(), "down").CombinedOutput(); err != nil {
			t.Errorf("lab down: %v: %s", err, out)
		}
	})
	up := l.control(t.Context(), "up", strconv.Itoa(hosts), "--tied")
	up.Stdin = lifeline
	l.must(t, up, "init.log")
	return l
}

// StartSlurm starts slurmctld on login and a slurmd with 4 CPUs on each node,
// and waits until all are idle.
func (l *Lab) StartSlurm(t testing.TB) {
	t.Helper()
	for _, name := range []string{"munged", "slurmctld", "slurmd", "srun"} {
		Tool(t, name)
	}
	l.must(t, l.control(t.Context(), "slurm-up"), "slurm/*.log")
}

// Command returns a command that runs on host, in Dir. Its environment holds
// only PATH, HOME and the lab's own variables; append to Env for more. When ctx
// ends, its process group is killed.
func (l *Lab) Command(ctx context.Context, host, name string, args ...string) *exec.Cmd {
	cmd := l.control(ctx, append([]string{"exec", host, name}, args...)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = 10 * time.Second
	return cmd
}

// Rsh returns the path of a stand-in for ssh, for launchers to reach hosts by.
func (l *Lab) Rsh() string { return filepath.Join(l.state(), "rsh") }

// Dir returns a scratch directory that all hosts share. It is the working
// directory and the HOME of commands.
func (l *Lab) Dir() string { return filepath.Join(l.root, "home") }

func (l *Lab) script() string { return filepath.Join(l.root, "lab") }
func (l *Lab) state() string  { return filepath.Join(l.root, "state") }

func (l *Lab) control(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, l.script(), args...)
	cmd.Dir = l.Dir()
	cmd.Env = []string{"PATH=" + basePath, "HOME=" + l.Dir(), "LAB_DIR=" + l.state()}
	return cmd
}

// must runs cmd, and on failure ends the test with the logs that match pattern.
func (l *Lab) must(t testing.TB, cmd *exec.Cmd, pattern string) {
	t.Helper()
	out, err := cmd.CombinedOutput()
	if err == nil {
		return
	}
	logs, _ := filepath.Glob(filepath.Join(l.state(), pattern))
	for _, name := range logs {
		text, _ := os.ReadFile(name)
		t.Logf("%s:\n%s", filepath.Base(name), text)
	}
	t.Fatalf("lab %s: %v: %s", cmd.Args[1], err, out)
}
