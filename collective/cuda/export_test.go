package cuda

import (
	"time"

	"github.com/clusterenv/sdk/internal/cuda/communicator"
)

// WithPieces shrinks the units of staging, so that short buffers take every path.
func WithPieces(segment, window int) Option {
	return Option{func(cfg *communicator.Config) { cfg.Segment, cfg.Window, cfg.OnePass = segment, window, window/4 }}
}

// WithOnePass sets the most bytes that a rank reads in one pass.
func WithOnePass(size int) Option {
	return Option{func(cfg *communicator.Config) { cfg.OnePass = size }}
}

// WithTestLimit sets how long Join gives the kernels to meet.
func WithTestLimit(d time.Duration) Option {
	return Option{func(cfg *communicator.Config) { cfg.TestLimit = d }}
}

// WithCloseLimit sets how long Close waits after a capture.
func WithCloseLimit(d time.Duration) Option {
	return Option{func(cfg *communicator.Config) { cfg.CloseLimit = d }}
}
