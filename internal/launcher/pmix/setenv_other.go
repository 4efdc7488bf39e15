//go:build !cgo || !linux

package pmix

// This build opens no library.
func setLibraryVariable(_, _ string) {}
