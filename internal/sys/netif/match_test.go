package netif

import "testing"

func TestMatch(t *testing.T) {
	for _, tt := range []struct {
		filter, name string
		want         bool
	}{
		{"", "eth0", true},
		{"eth1", "eth10", true},
		{"=eth1", "eth10", false},
		{"=eth1,ib0", "ib0", true},
		{"^docker,lo", "docker0", false},
		{"^docker,lo", "eth0", true},
		{"^=eth1", "eth10", true},
		{"^=eth1", "eth1", false},
		{"ib,", "eth0", false},
	} {
		if got := Match(tt.filter, tt.name); got != tt.want {
			t.Errorf("Match(%q, %q) = %v", tt.filter, tt.name, got)
		}
	}
}
