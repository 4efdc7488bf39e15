//go:build (amd64 || arm64) && !purego

package reduce

// Pause tells the processor that the caller is spinning: one PAUSE or YIELD.
func Pause()
