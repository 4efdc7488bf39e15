//go:build !linux || !cgo

package cudatest

const canLoad = false
