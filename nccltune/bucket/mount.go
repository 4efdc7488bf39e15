package bucket

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// Mount mounts url at dir, which it makes if need be, and returns when the
// vendor's program has gone into the background. The mount outlasts ctx and
// this process; `fusermount -u` ends it.
func Mount(ctx context.Context, url, dir string, opts Options) error {
	args, err := Command(url, dir, opts)
	if err != nil {
		return err
	}
	if err := mount(ctx, args); err != nil {
		return fmt.Errorf("bucket: mount %s: %w", url, err)
	}
	return nil
}

func mount(ctx context.Context, args []string) error {
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	if cmd.Err != nil {
		return fmt.Errorf("%w; install %s", cmd.Err, args[0])
	}
	dir := args[len(args)-1]
	if table, _ := os.ReadFile("/proc/self/mounts"); hasFUSEAt(string(table), dir) {
		return fmt.Errorf("%s is mounted already; unmount it with `fusermount -u`, or choose another directory", dir)
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	// A file, where a pipe would be held open by the daemon and break under it.
	output, err := unnamedFile()
	if err != nil {
		return err
	}
	defer output.Close()
	cmd.Stdout, cmd.Stderr = output, output

	switch err := cmd.Run(); {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	default:
		text, _ := io.ReadAll(io.NewSectionReader(output, 0, 16<<10))
		return fmt.Errorf("%s: %w: %s", args[0], err, bytes.TrimSpace(text))
	}
}

// hasFUSEAt reports whether the kernel's table of mounts has a FUSE one at dir,
// which a second mount would hide.
func hasFUSEAt(table, dir string) bool {
	if resolved, err := filepath.EvalSymlinks(dir); err == nil {
		dir = resolved
	}
	escaped := strings.NewReplacer(" ", `\040`, "\t", `\011`, "\n", `\012`, `\`, `\134`).Replace(dir)
	return strings.Contains(table, " "+escaped+" fuse")
}
