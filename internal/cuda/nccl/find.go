//go:build linux && cgo

package nccl

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/clusterenv/sdk/internal/sys/sysroot"
)

const soname = "libnccl.so.2"

// installed returns the copies of libnccl that pip, conda and the CUDA toolkit keep off the
// loader's path. As in NVIDIA's own search, a wheel comes first: it is what PyTorch uses.
func installed(getenv func(string) string) (paths []string) {
	add := func(dir string, patterns ...string) {
		if !filepath.IsAbs(dir) {
			return
		}
		for _, pattern := range patterns {
			found, _ := fs.Glob(os.DirFS(dir), pattern+"/"+soname)
			for _, name := range found {
				if path := filepath.Join(dir, name); !slices.Contains(paths, path) {
					paths = append(paths, path)
				}
			}
		}
	}
	const (
		wheel    = "nvidia/nccl/lib"
		inPrefix = "lib*/python3*/*-packages/" + wheel
	)
	for _, dir := range filepath.SplitList(getenv("PYTHONPATH")) {
		add(dir, wheel)
	}
	add(getenv("VIRTUAL_ENV"), inPrefix)
	add(getenv("CONDA_PREFIX"), inPrefix, "lib")
	add(getenv("HOME"), ".local/"+inPrefix)
	// Images often put an environment on the path without activating it.
	for _, bin := range filepath.SplitList(getenv("PATH")) {
		prefix := filepath.Dir(filepath.Clean(bin))
		add(prefix, inPrefix)
		if _, err := os.Stat(filepath.Join(prefix, "conda-meta")); err == nil {
			add(prefix, "lib")
		}
	}
	add(getenv("CUDA_HOME"), "lib64", "lib")
	add(getenv("CUDA_PATH"), "lib64", "lib")
	return paths
}

// checkTrusted refuses a library that another user could have put there.
func checkTrusted(path string) error {
	if err := sysroot.Root("/").CheckOwn(path); err != nil {
		return fmt.Errorf("%s was passed over: %w", path, err)
	}
	return nil
}
