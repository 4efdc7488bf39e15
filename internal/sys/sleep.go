package sys

import (
	"context"
	"time"
)

// Sleep waits for pause, or until ctx ends, and reports whether ctx is still live.
func Sleep(ctx context.Context, pause time.Duration) bool {
	select {
	case <-time.After(pause):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
