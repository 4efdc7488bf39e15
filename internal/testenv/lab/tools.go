package lab

import (
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// Missing ends a test that lacks a launcher, a library or a privilege: it
// skips with the reason, or fails if CI is set.
func Missing(t testing.TB, format string, args ...any) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatalf("CI may not skip: "+format, args...)
	}
	t.Skipf(format, args...)
}

// Long skips a test unless LONG_TESTS is set, which keeps the default run within
// ten minutes. The test's name must start with TestLong, by which CI selects it.
func Long(t testing.TB) {
	t.Helper()
	if !strings.HasPrefix(t.Name(), "TestLong") {
		t.Fatal("the name of a long test must start with TestLong")
	}
	if os.Getenv("LONG_TESTS") == "" {
		t.Skip("takes long; set LONG_TESTS=1")
	}
}

// Tool returns the path of a program, or calls Missing.
func Tool(t testing.TB, name string) string {
	t.Helper()
	file, err := exec.LookPath(name)
	for _, dir := range filepath.SplitList(basePath) {
		if err != nil {
			file, err = exec.LookPath(filepath.Join(dir, name))
		}
	}
	if err != nil {
		Missing(t, "%s is not installed; see scripts/install-peers", name)
	}
	return file
}

// Peer returns the prefix of a conda-forge environment that
// scripts/install-peers made under $PEERS, such as ompi5, mpich5, impi, py,
// nccl or cuda, or calls Missing.
func Peer(t testing.TB, name string) string {
	t.Helper()
	peers := os.Getenv("PEERS")
	if peers == "" {
		peers = filepath.Join(os.Getenv("HOME"), ".cache", "clusterenv-peers")
	}
	prefix := filepath.Join(peers, name)
	if _, err := os.Stat(filepath.Join(prefix, ".ready")); err != nil {
		Missing(t, "%s is not installed; run scripts/install-peers %s", prefix, name)
	}
	return prefix
}

// Checkout returns the root of the module under test. It also ties the test's
// cached result to every file there, since go test cannot see what a child reads.
func Checkout(t testing.TB) string {
	t.Helper()
	out, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		t.Fatalf("go env GOMOD: %v", err)
	}
	root := filepath.Dir(strings.TrimSpace(string(out)))
	// For each directory that a test reads, go test records its files' sizes and times.
	_ = filepath.WalkDir(root, func(_ string, entry fs.DirEntry, _ error) error {
		if entry != nil && entry.IsDir() && entry.Name() == ".git" {
			return filepath.SkipDir
		}
		return nil
	})
	return root
}

// Build builds the main package pkg, with env added to the environment of the
// go command, and returns the binary, which lasts as long as the test.
func Build(t testing.TB, pkg string, env ...string) string {
	t.Helper()
	Checkout(t)
	name := path.Base(pkg)
	if name == "." || name == ".." {
		name = "main"
	}
	binary := filepath.Join(t.TempDir(), name)
	cmd := exec.CommandContext(t.Context(), "go", "build", "-buildvcs=false", "-o", binary, pkg)
	cmd.Env = append(os.Environ(), env...)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("go build %s: %v\n%s", pkg, err, out)
	}
	return binary
}

// WriteScript writes an executable file that can be run at once. A child that
// a parallel test forked during the write would keep it open, and so busy.
func WriteScript(t testing.TB, name, text string) {
	t.Helper()
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	if err := os.WriteFile(name, []byte(text), 0o755); err != nil {
		t.Fatal(err)
	}
}
