//go:build !linux

package bucket

import "os"

// unnamedFile returns a temporary file that is already removed.
func unnamedFile() (*os.File, error) {
	f, err := os.CreateTemp("", "clusterenv-mount")
	if err == nil {
		_ = os.Remove(f.Name())
	}
	return f, err
}
