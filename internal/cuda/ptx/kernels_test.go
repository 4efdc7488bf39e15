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

func run(t *testing.T, name string, args ...string) string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), name, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", name, err, out)
	}
	return string(out)
}

func TestPTXIsCurrent(t *testing.T) {
	lab.Peer(t, "nvcc")
	output := filepath.Join(t.TempDir(), "reduce.ptx")
	run(t, "./generate.sh", output)
	if fresh, err := os.ReadFile(output); err != nil || string(fresh) != ptx {
		t.Errorf("reduce.ptx is not what reduce.cu compiles to (%v); run go generate", err)
	}
}

func TestPTXAssemblesWithNoLocalMemory(t *testing.T) {
	ptxas := filepath.Join(lab.Peer(t, "cuda"), "bin", "ptxas")
	for _, arch := range []string{"sm_70", "sm_80", "sm_90", "sm_100"} {
		out := run(t, ptxas, "--verbose", "--gpu-name", arch, "--output-file", filepath.Join(t.TempDir(), "cubin"), "reduce.ptx")
		if strings.Count(out, " 0 bytes stack frame, 0 bytes spill stores") != len(names()) {
			t.Errorf("%s: a kernel is missing or uses local memory:\n%s", arch, out)
		}
	}
}

func TestPTXShape(t *testing.T) {
	if !strings.Contains(ptx, "\n.version 8.0\n.target sm_70\n") {
		t.Error("the PTX is not CUDA 12.0's for sm_70, which the manual promises")
	}
	wide := `\.global\.(v4\.[uf]32|v2\.[uf]64)`
	for _, name := range names() {
		_, body, _ := strings.Cut(ptx, ".entry "+name+"(")
		body, _, _ = strings.Cut(body, ".entry ")
		if want := fmt.Sprintf("%s_param_0[%d]", name, unsafe.Sizeof(args{})); !strings.Contains(body, want) {
			t.Errorf("no %s", want)
		}
		if len(regexp.MustCompile("ld"+wide).FindAllString(body, -1)) < 2 || !regexp.MustCompile("st"+wide).MatchString(body) {
			t.Errorf("%s does not load and store 16 bytes at a time", name)
		}
		if strings.Contains(body, ".ftz") || strings.Contains(body, ".approx") {
			t.Errorf("%s does not keep to IEEE arithmetic", name)
		}
	}
}
