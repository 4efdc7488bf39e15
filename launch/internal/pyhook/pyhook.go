// Package pyhook puts a sitecustomize module before the ranks' Python programs,
// which lets the launcher read their stacks with no change to the script.
package pyhook

import (
	"archive/zip"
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

const moduleName = "sitecustomize.py"

// What the module and the launcher agree on.
const (
	// StackSignal is a real-time signal, since Slurm's users own SIGUSR1.
	StackSignal = syscall.Signal(61)
	// RefusalVar holds the words with which to refuse a script that uses MPI.
	RefusalVar = "CLUSTERENV_MPI_REFUSAL"
)

// NewStackFile returns the file to which a rank's Python programs dump their stacks,
// and the variable that leads them to it. Where there can be none, both are nil.
func NewStackFile() (*os.File, []string) {
	file := memoryFile("clusterenv-stacks")
	if file == nil {
		return nil, nil
	}
	return file, []string{"CLUSTERENV_STACK_FILE=" + pathOf(file)}
}

func pathOf(file *os.File) string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), file.Fd()) }

// A Hook is the module, in a place where only this user can change it.
type Hook struct {
	path    string
	archive *os.File // if path leads to it
}

// Install puts the module in the user's cache, and never in /tmp: PYTHONPATH
// travels to other hosts with the jobs that ranks submit, and anyone could make a
// directory of that name there. With no usable home it stays in memory, under a
// path in /proc that only root could follow to another user's file.
func Install() (Hook, error) {
	cache, err := os.UserCacheDir()
	if err != nil { // HOME is not set
		if self, err := user.Current(); err == nil {
			cache = filepath.Join(self.HomeDir, ".cache")
		}
	}
	reason := errors.New("there is no home directory")
	for _, base := range []string{cache, os.Getenv("XDG_RUNTIME_DIR")} {
		if _, err := os.Stat(filepath.Dir(base)); err != nil || !filepath.IsAbs(base) || strings.Contains(base, ":") {
			continue
		}
		dir := filepath.Join(base, "clusterenv", fmt.Sprintf("python-%.8x", sha256.Sum256(module)))
		if reason = write(dir); reason == nil {
			return Hook{path: dir}, nil
		}
	}
	if os.Geteuid() != 0 {
		if hook, ok := inMemory(); ok {
			return hook, nil
		}
	}
	return Hook{}, fmt.Errorf("%w; set XDG_CACHE_HOME to a directory that only you can write", reason)
}

// inMemory puts the module in a zip archive, from which Python imports as from a directory.
func inMemory() (Hook, bool) {
	file := memoryFile("clusterenv-python")
	if file == nil {
		return Hook{}, false
	}
	archive := zip.NewWriter(file)
	w, err := archive.CreateHeader(&zip.FileHeader{Name: moduleName})
	if err == nil {
		_, err = w.Write(module)
	}
	if errors.Join(err, archive.Close()) != nil {
		file.Close()
		return Hook{}, false
	}
	return Hook{pathOf(file), file}, true
}

// Environ returns env with the module first on PYTHONPATH. The zero Hook leaves env alone.
func (h Hook) Environ(env []string) []string {
	if h.path == "" {
		return env
	}
	return sys.MergeEnv(env, strings.TrimSuffix("PYTHONPATH="+h.path+":"+sys.Getenv(env, "PYTHONPATH"), ":"))
}

// Close releases the hook, once no rank is left to start Python.
func (h Hook) Close() {
	if h.archive != nil {
		h.archive.Close()
	}
}

func write(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if err := checkPrivate(dir); err != nil {
		return err
	}
	file := filepath.Join(dir, moduleName)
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
