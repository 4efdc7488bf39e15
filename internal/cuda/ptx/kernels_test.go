package ptx

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"unsafe"

	"github.com/clusterenv/sdk/internal/testenv/lab"
)

// What the kernels compute is tested in collective/cuda.

var modules = map[string]struct {
	text  string
	names []string
}{"common.ptx": {commonPTX, commonNames}, "ring.ptx": {ringPTX, ringNames}}

func run(t *testing.T, name string, args ...string) string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), name, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", name, err, out)
	}
	return string(out)
}

func TestPTXIsCurrent(t *testing.T) {
	t.Parallel()
	lab.Peer(t, "nvcc")
	dir := t.TempDir()
	run(t, "./generate.sh", dir)
	for file, m := range modules {
		if fresh, err := os.ReadFile(filepath.Join(dir, file)); err != nil || string(fresh) != m.text {
			t.Errorf("%s is not what its source compiles to (%v); run go generate", file, err)
		}
	}
}

func TestPTXAssemblesWithNoLocalMemory(t *testing.T) {
	ptxas := filepath.Join(lab.Peer(t, "cuda"), "bin", "ptxas")
	archs := []string{"sm_90", "sm_70", "sm_80", "sm_100"}
	if testing.Short() {
		archs = archs[:1]
	}
	for _, arch := range archs {
		t.Run(arch, func(t *testing.T) {
			t.Parallel()
			for file, m := range modules {
				out := run(t, ptxas, "--verbose", "--gpu-name", arch, "--output-file", filepath.Join(t.TempDir(), "cubin"), file)
				if strings.Count(out, " 0 bytes stack frame, 0 bytes spill stores") != len(m.names) {
					t.Errorf("%s: a kernel is missing or uses local memory:\n%s", file, out)
				}
			}
		})
	}
}

func TestPTXShape(t *testing.T) {
	wide := []string{`ld\.global\.v4`, `st\.global\.v4`}
	waits := []string{`ld\.acquire\.sys`, `st\.release\.sys`, `ld\.volatile`}
	kernels := map[string]struct {
		argBytes uintptr
		has      []string
	}{
		"partial":    {unsafe.Sizeof(mapArgs{}), nil},
		"mean":       {unsafe.Sizeof(mapArgs{}), nil},
		"append":     {unsafe.Sizeof(appendArgs{}), []string{`st\.release\.sys`}},
		"reduce":     {unsafe.Sizeof(mapArgs{}), wide},
		"collective": {unsafe.Sizeof(collectiveArgs{}), append(wide, waits...)},
		"transfer":   {unsafe.Sizeof(transferArgs{}), append(wide, waits...)},
		"flush":      {unsafe.Sizeof(flushArgs{}), waits},
		"proxy":      {unsafe.Sizeof(proxyArgs{}), waits},
	}
	for file, m := range modules {
		if !strings.Contains(m.text, "\n.version 8.0\n.target sm_70\n") {
			t.Errorf("%s is not CUDA 12.0's for sm_70, which the manual promises", file)
		}
		if found := regexp.MustCompile(`\.ftz|\.approx|fma\.rn\.f`).FindString(m.text); found != "" {
			t.Errorf("%s does not keep to the host's arithmetic: it has %s", file, found)
		}
		if strings.Contains(m.text, "ld.global.nc") {
			t.Errorf("%s reads through a cache that does not see a peer's writes", file)
		}
		for _, name := range m.names {
			_, body, _ := strings.Cut(m.text, ".entry "+name+"(")
			body, _, _ = strings.Cut(body, ".entry ")
			family, _, _ := strings.Cut(name, "_")
			kernel := kernels[family]
			for _, want := range append(kernel.has, fmt.Sprintf(`%s_param_0\[%d\]`, name, kernel.argBytes)) {
				if !regexp.MustCompile(want).MatchString(body) {
					t.Errorf("%s has no %s", name, want)
				}
			}
		}
	}
}
