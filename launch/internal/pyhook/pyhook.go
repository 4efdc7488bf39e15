// Package pyhook puts a sitecustomize module before the ranks' Python programs,
// which lets the launcher read their stacks with no change to the script.
package pyhook

import (
	"bytes"
	"crypto/sha256"
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/clusterenv/sdk/internal/sys"
)

//go:embed sitecustomize.py
var module []byte

// What the module and the launcher agree on.
const (
	// StackSignal is a real-time signal, since Slurm's users own SIGUSR1.
	StackSignal = syscall.Signal(61)
	// StackFileVar holds a path in /proc to a memory file named StackFileName.
	StackFileVar  = "CLUSTERENV_STACK_FILE"
	StackFileName = "clusterenv-stacks"
	// RefusalVar holds the words with which to refuse a script that uses MPI.
	RefusalVar = "CLUSTERENV_MPI_REFUSAL"
)

// Install writes the module where only this user can change it, and returns env
// with that directory on PYTHONPATH.
//
// It uses the user's own directories and never /tmp: the variable travels to
// other hosts with the jobs that ranks submit, and anyone could make a
// directory of that name there.
func Install(env []string) ([]string, error) {
	cache, err := os.UserCacheDir()
	if err != nil { // HOME is not set
		if self, err := user.Current(); err == nil {
			cache = filepath.Join(self.HomeDir, ".cache")
		}
	}
	var errs []error
	for _, base := range []string{cache, os.Getenv("XDG_RUNTIME_DIR")} {
		if !filepath.IsAbs(base) || strings.Contains(base, ":") {
			continue
		}
		dir := filepath.Join(base, "clusterenv", fmt.Sprintf("python-%.8x", sha256.Sum256(module)))
		if err := write(dir); err != nil {
			errs = append(errs, err)
			continue
		}
		if old := sys.Getenv(env, "PYTHONPATH"); old != "" {
			dir += ":" + old
		}
		return sys.MergeEnv(env, "PYTHONPATH="+dir), nil
	}
	return env, errors.Join(append(errs, errors.New("set XDG_CACHE_HOME to a directory that only you can write"))...)
}

func write(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if err := checkPrivate(dir); err != nil {
		return err
	}
	file := filepath.Join(dir, "sitecustomize.py")
	if old, _ := os.ReadFile(file); bytes.Equal(old, module) {
		return nil
	}
	temp, err := os.CreateTemp(dir, "") // other nodes may be doing the same
	if err != nil {
		return err
	}
	defer os.Remove(temp.Name())
	_, err = temp.Write(module)
	if err := errors.Join(err, temp.Close()); err != nil {
		return err
	}
	return os.Rename(temp.Name(), file)
}

// checkPrivate fails if another user could replace what is in dir.
func checkPrivate(dir string) error {
	resolved, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return err
	}
	// In a rootless container, root's files show as the overflow user's.
	overflow, _ := os.ReadFile("/proc/sys/kernel/overflowuid")
	for _, start := range []string{dir, resolved} {
		for name := start; name != "/"; name = filepath.Dir(name) {
			info, err := os.Stat(name)
			if err != nil {
				return err
			}
			owner := int(info.Sys().(*syscall.Stat_t).Uid)
			above := name != start
			trusted := owner == os.Geteuid() || above && (owner == 0 || strconv.Itoa(owner) == strings.TrimSpace(string(overflow)))
			if !trusted || info.Mode()&0o022 != 0 && (!above || info.Mode()&fs.ModeSticky == 0) {
				return fmt.Errorf("other users can write %s", name)
			}
		}
	}
	return nil
}
