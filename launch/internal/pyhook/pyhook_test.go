package pyhook

import (
	"os"
	"slices"
	"strings"
	"testing"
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
		env, err := Install(base)
		installed := strings.HasPrefix(env[0], "PYTHONPATH="+home) && strings.HasSuffix(env[0], ":mine")
		if (err == nil) != safe || installed != safe || !safe && !slices.Equal(env, base) {
			t.Errorf("under a home of mode %o: got %q, %v", mode, env, err)
		}
	}
}
