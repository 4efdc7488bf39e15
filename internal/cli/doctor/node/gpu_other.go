//go:build !linux || !cgo

package node

import "errors"

func checkGPUs(string, *Result) (string, error) {
	return "", errors.New("NVML needs a build for Linux with cgo")
}
