package doctor

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestANodeAlone(t *testing.T) {
	root := t.TempDir()
	examine := func() (r *Report, err error) {
		err = RunNode(t.Context(), Config{
			Start: time.Now(), Root: root, Environ: []string{"SLURMD_NODENAME=gpu7"},
			Progress: func(string) {}, Publish: func(report *Report) error { r = report; return nil },
		})
		return r, err
	}
	r, _ := examine()
	if text := textOf(t, r); !strings.Contains(text, "not checked: RDMA") || !strings.Contains(text, "(no /dev/kmsg)") {
		t.Errorf("with no sys, dev or proc, got\n%s", text)
	}

	if err := os.Mkdir(filepath.Join(root, "dev"), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(root, "dev/kmsg"), []byte("4,1,1,-;NVRM: Xid (PCI:0000:3b:00): 48, DBE\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	r, err := examine()
	if text := textOf(t, r); !errors.Is(err, ErrFailed) || !strings.HasPrefix(text, "✗ Bad hosts  gpu7\n") || !strings.Contains(text, "Xid 48") {
		t.Errorf("with a fatal Xid, got %v and\n%s", err, text)
	}
}
