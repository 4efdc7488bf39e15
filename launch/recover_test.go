package launch

import (
	"testing"
	"time"
)

func TestTakeoverOutlastsAHeartbeatAndTheFence(t *testing.T) {
	for peerTimeout, heartbeat := range map[time.Duration]time.Duration{sparePeerTimeout: time.Second / 2, 30 * time.Second: 5 * time.Second} {
		if got := takeoverDelay(peerTimeout); got <= heartbeat+fenceDelay {
			t.Errorf("with a peer timeout of %v a spare takes over after %v", peerTimeout, got)
		}
	}
}
