//go:build linux && cgo

package nccl_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/clusterenv/sdk/internal/cuda/nccl"
	"github.com/clusterenv/sdk/internal/testenv/cudatest"
	"github.com/clusterenv/sdk/internal/testenv/lab"
)

func TestFindsAnInstalledLibrary(t *testing.T) {
	const wheel = "lib/python3.12/site-packages/nvidia/nccl/lib"
	for name, tc := range map[string]struct {
		dir, variable, suffix string
		writable              bool
	}{
		"venv":             {dir: wheel, variable: "VIRTUAL_ENV"},
		"venv on the path": {dir: wheel, variable: "PATH", suffix: "/bin/"},
		"Debian's pip":     {dir: "lib/python3.10/dist-packages/nvidia/nccl/lib", variable: "PATH", suffix: "/bin"},
		"pip --user":       {dir: ".local/" + wheel, variable: "HOME"},
		"pip --target":     {dir: "nvidia/nccl/lib", variable: "PYTHONPATH"},
		"pip in conda":     {dir: wheel, variable: "CONDA_PREFIX"},
		"conda":            {dir: "lib", variable: "CONDA_PREFIX"},
		"toolkit":          {dir: "lib64", variable: "CUDA_HOME"},
		"others can write": {dir: wheel, variable: "VIRTUAL_ENV", writable: true},
	} {
		t.Run(name, func(t *testing.T) {
			cudatest.InChild(t, func() []string {
				prefix := filepath.Join(t.TempDir(), "env [1]")
				dir := filepath.Join(prefix, tc.dir)
				library, err := os.ReadFile(cudatest.NCCL(t))
				if err == nil {
					err = os.MkdirAll(dir, 0o755)
				}
				if err == nil {
					err = os.WriteFile(filepath.Join(dir, "libnccl.so.2"), library, 0o644)
				}
				if err == nil && tc.writable {
					err = os.Chmod(dir, 0o777)
				}
				if err != nil {
					t.Fatal(err)
				}
				return []string{cudatest.Unloadable(t, "libnccl.so.2"), "WANT=" + dir, tc.variable + "=" + prefix + tc.suffix}
			}, func() {
				lib, err := nccl.Open()
				if tc.writable {
					if err == nil || !strings.Contains(err.Error(), "others can write to "+os.Getenv("WANT")) {
						t.Errorf("got %v; want a refusal", err)
					}
				} else if err != nil || filepath.Dir(lib.Path()) != os.Getenv("WANT") {
					t.Errorf("got %v, %v; want the library in %s", lib, err, os.Getenv("WANT"))
				}
			})
		})
	}
}

func TestFindsTheRealLibraryOfConda(t *testing.T) {
	cudatest.InChild(t, func() []string {
		return []string{cudatest.Unloadable(t, "libnccl.so.2"), "CONDA_PREFIX=" + lab.Peer(t, "nccl")}
	}, func() {
		if got := open(t).Path(); !strings.HasPrefix(got, os.Getenv("CONDA_PREFIX")) {
			t.Errorf("loaded %s", got)
		}
	})
}

// With the variable, NCCL would give the same id every time.
func TestRealLibraryIgnoresCommID(t *testing.T) {
	for _, place := range []string{"environment", "file"} {
		t.Run(place, func(t *testing.T) {
			setting := "NCCL_COMM_ID=127.0.0.1:1"
			if place == "file" && !cudatest.IsChild() {
				file := filepath.Join(t.TempDir(), "nccl.conf")
				if err := os.WriteFile(file, []byte(setting+"\n"), 0o600); err != nil {
					t.Fatal(err)
				}
				setting = "NCCL_CONF_FILE=" + file
			}
			cudatest.InChild(t, realNCCL(t, setting), func() {
				seen := map[nccl.ID]bool{}
				for range 3 {
					id, err := open(t).NewID()
					// An id starts with a magic number, and then an address with its port.
					if port := id[10:12]; err != nil || seen[id] || port[0] == 0 && port[1] == 1 {
						t.Fatalf("got the id %x and the error %v", id[:24], err)
					}
					seen[id] = true
				}
			})
		})
	}
}
