package pyhook

import (
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/clusterenv/sdk/internal/testenv/lab"
)

func TestCodeGoesOnlyWhereOthersCannotWrite(t *testing.T) {
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("XDG_CACHE_HOME", "")
	t.Setenv("XDG_RUNTIME_DIR", "")
	base := []string{"PYTHONPATH=mine"}
	for mode, safe := range map[os.FileMode]bool{0o755: true, 0o775: false, 0o777: false} {
		if err := os.Chmod(home, mode); err != nil {
			t.Fatal(err)
		}
		hook, _ := Install()
		env := hook.Environ(base)
		hook.Close()
		if strings.HasPrefix(env[0], "PYTHONPATH="+home) != safe || !strings.HasSuffix(env[0], "mine") {
			t.Errorf("under a home of mode %o: got %q", mode, env)
		}
	}

	t.Setenv("HOME", home+"/missing")
	hook, _ := Install()
	hook.Close()
	if _, err := os.Stat(home + "/missing"); err == nil {
		t.Error("a missing home was made")
	}
}

func TestPythonImportsFromMemory(t *testing.T) {
	hook, ok := inMemory()
	if !ok {
		t.Skip("needs memory files")
	}
	defer hook.Close()
	file, vars := NewStackFile()
	defer file.Close()
	cmd := exec.Command(lab.Tool(t, "python3"), "-c", "import os, sys; os.kill(os.getpid(), 61); print([p for p in sys.path if 'proc' in p])")
	cmd.Env = hook.Environ(vars)
	out, err := cmd.CombinedOutput()
	if dump, _ := io.ReadAll(file); err != nil || string(out) != "[]\n" || !strings.Contains(string(dump), "line 1 in <module>") {
		t.Errorf("got %q, %v, and the dump %q", out, err, dump)
	}
}
