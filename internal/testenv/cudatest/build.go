package cudatest

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"testing"

	"github.com/clusterenv/sdk/internal/testenv/lab"
)

var built struct {
	sync.Once
	dir string
	err error
}

// build returns the directory of the doubles. Several packages need them and they are
// slow to compile, so they are kept in the user's cache, by the hash of their sources.
func build(t testing.TB) string {
	t.Helper()
	NeedLoader(t)
	lab.Tool(t, "g++")
	cuda, nccl, headers := lab.Peer(t, "cuda"), lab.Peer(t, "nccl"), filepath.Join(Toolkit(t), "include")
	built.Do(func() { built.dir, built.err = buildOnce(cuda, nccl, headers) })
	if built.err != nil {
		t.Fatal(built.err)
	}
	return built.dir
}

func buildOnce(cuda, nccl, headers string) (string, error) {
	_, source, _, _ := runtime.Caller(0)
	here, hash := filepath.Dir(source), sha256.New()
	for _, pattern := range []string{here + "/testdata/*", here + "/../../cuda/ptx/*.cu*", headers + "/cuda.h", nccl + "/include/nccl.h"} {
		names, _ := filepath.Glob(pattern)
		for _, name := range names {
			text, err := os.ReadFile(name)
			if err != nil {
				return "", err
			}
			hash.Write(text)
		}
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	cache = filepath.Join(cache, "clusterenv-cudatest")
	dir := filepath.Join(cache, fmt.Sprintf("%x", hash.Sum(nil)[:12]))
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}
	if err := os.MkdirAll(cache, 0o700); err != nil {
		return "", err
	}
	draft, err := os.MkdirTemp(cache, "draft")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(draft)
	script := filepath.Join(here, "testdata", "build.sh")
	if out, err := exec.Command(script, cuda, nccl, draft).CombinedOutput(); err != nil {
		return "", fmt.Errorf("%s: %w\n%s", script, err, out)
	}
	if err := os.Rename(draft, dir); err != nil && !os.IsExist(err) { // another package may have been first
		return "", err
	}
	return dir, nil
}
