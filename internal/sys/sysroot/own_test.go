package sysroot_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/clusterenv/sdk/internal/sys/sysroot"
)

func TestCheckOwn(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("giving a file to another group needs root")
	}
	const shared = 4321
	for name, tc := range map[string]struct {
		home, library os.FileMode
		group         int
		path          string
		trusted       bool
	}{
		"root's group":               {0o755, 0o775, 0, "/home/lib.so", true},
		"a shared group":             {0o755, 0o775, shared, "/home/lib.so", false},
		"a closed home":              {0o700, 0o775, shared, "/home/lib.so", true},
		"a home open to the group":   {0o710, 0o775, shared, "/home/lib.so", false},
		"a link out of a closed one": {0o700, 0o775, shared, "/home/link.so", false},
		"writable by all":            {0o755, 0o777, 0, "/home/lib.so", false},
	} {
		root := t.TempDir()
		home := filepath.Join(root, "home")
		err := errors.Join(os.Mkdir(home, 0o700), os.Chmod(home, tc.home), os.Symlink("../lib.so", home+"/link.so"))
		for _, file := range []string{root + "/lib.so", home + "/lib.so"} {
			err = errors.Join(err, os.WriteFile(file, nil, 0o600), os.Chmod(file, tc.library))
			if err := os.Chown(file, 0, tc.group); err != nil {
				t.Skip(err) // a user namespace may lack the group
			}
		}
		if err != nil {
			t.Fatal(err)
		}
		if err := sysroot.Root(root).CheckOwn(tc.path); (err == nil) != tc.trusted {
			t.Errorf("%s: got %v", name, err)
		}
		if sysroot.Root(root).CheckTrusted(tc.path) == nil {
			t.Errorf("%s: CheckTrusted let it pass", name)
		}
	}
}
