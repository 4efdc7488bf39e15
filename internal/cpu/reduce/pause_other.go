//go:build !(amd64 || arm64) || purego

package reduce

// Pause would tell the processor that the caller is spinning.
func Pause() {}
