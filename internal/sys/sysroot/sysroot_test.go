package sysroot

import (
	"errors"
	"os"
	"syscall"
	"testing"
)

func TestReadStaysUnderTheRoot(t *testing.T) {
	dir := t.TempDir()
	if err := errors.Join(
		os.Mkdir(dir+"/etc", 0o755),
		os.WriteFile(dir+"/etc/passwd", []byte("ours\n"), 0o644),
		os.Symlink("/etc/passwd", dir+"/absolute"),
		os.Symlink("../../../../../../../etc", dir+"/etc/up"),
		os.Symlink(dir+"/etc/passwd", dir+"/prefixed"),
		os.Symlink("loop", dir+"/loop"),
		syscall.Mkfifo(dir+"/pipe", 0o644),
	); err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]string{
		"/absolute": "ours", "/etc/up/passwd": "ours", "/prefixed": "ours", "/../etc/passwd": "ours",
		"/loop": "", "/pipe": "", "/etc": "", "/absent": "",
	} {
		if got := Root(dir).Value(name); got != want {
			t.Errorf("%s holds %q, want %q", name, got, want)
		}
	}
}
