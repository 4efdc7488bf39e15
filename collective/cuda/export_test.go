package cuda

import "github.com/clusterenv/sdk/internal/cuda/communicator"

// WithPieces shrinks the units of staging, so that short buffers fill the pipeline.
func WithPieces(segment, window int) Option {
	return Option{func(cfg *communicator.Config) { cfg.Segment, cfg.Window = segment, window }}
}
