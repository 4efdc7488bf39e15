package socket

import (
	"slices"
	"testing"

	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/settings"
)

// Ranks of different releases must look for the root in the same place.
func TestRootPortsAreFrozen(t *testing.T) {
	key := wire.JobKey{0x01, 0x1e}
	for _, tt := range []struct {
		s     settings.Settings
		avoid int
		want  []int
	}{
		{want: []int{19969, 16385, 16897, 17409, 17921, 18433, 18945, 19457}},
		{s: settings.Settings{LowPort: 2000, HighPort: 2002}, avoid: 2002, want: []int{2001, 2000}},
		{s: settings.Settings{LowPort: 2000, HighPort: 2002, RendezvousPort: 99}, want: []int{99}},
	} {
		if got := RootPorts(key, tt.s, tt.avoid); !slices.Equal(got, tt.want) {
			t.Errorf("%+v: got %v", tt, got)
		}
	}
}
