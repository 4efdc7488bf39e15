package cudatest

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestDriverRefusesMisuse(t *testing.T) {
	cmd := exec.CommandContext(t.Context(), filepath.Join(build(t), "misuse"))
	cmd.Env = append(os.Environ(), Env(t)...)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	for _, want := range []string{"no current context", "not a device pointer", "overrun", "use after free"} {
		if !strings.Contains(string(out), want) {
			t.Errorf("no violation says %q:\n%s", want, out)
		}
	}
}
