//go:build !linux || !cgo

package nccltune

// preload has nothing to do in a program that cannot load NCCL. Its children
// find the libraries on the library path.
func preload(string) error { return nil }
