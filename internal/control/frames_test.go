package control

import (
	"net/netip"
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
		if got := rootPorts(key, tt.s, tt.avoid); !slices.Equal(got, tt.want) {
			t.Errorf("%+v: got %v", tt, got)
		}
	}
}

// No frame, from the root or from a peer, may bring a rank down or name a rank that does not exist.
func FuzzFrames(f *testing.F) {
	const size = 3
	entry := Member{Host: "h", Addrs: []netip.Addr{loopback4}, port: 1}.encode()
	f.Add(uint8(wire.FrameWelcome), encodeWelcome(1, [][]byte{entry, entry, entry}, 1))
	f.Add(uint8(wire.FrameClaim), claim{process: 1, port: 2, addrs: []netip.Addr{loopback6}}.encode())
	f.Add(uint8(wire.FrameFault), (&wire.Fault{Kind: wire.Missing, Seq: 1, Who: wire.Claim{Rank: 2}}).Encode())
	f.Add(uint8(wire.FrameFault), (&wire.Fault{Who: wire.Claim{Rank: size}}).Encode())
	f.Add(uint8(wire.FrameRecords), []byte(wire.Encoder(nil).Bytes(entry).Bytes(nil).Bytes(entry)))
	f.Add(uint8(wire.FrameRoll), []byte{answered, answered, answered})
	f.Add(uint8(wire.FrameOutcome), outcome{1, wire.Encoder(nil).Bytes(entry).Bytes(nil).Bytes(nil)}.encode())
	f.Add(uint8(wire.FrameDecision), decision{1, []int{0, 2}, []int{3, 4}}.encode())
	f.Fuzz(func(t *testing.T, kind uint8, body []byte) {
		if c, err := decodeClaim(body); err == nil && c.port > 65535 {
			t.Errorf("port %d", c.port)
		}
		if d, err := decodeDecision(body, size); err == nil && slices.ContainsFunc(d.ranks, func(rank int) bool { return rank >= size }) {
			t.Errorf("ranks %v", d.ranks)
		}
		if records, err := decodeRecords(body, size); err == nil && len(records.Of(size-1)) >= len(body) {
			t.Errorf("records %v", records)
		}
		_, table, _ := decodeWelcome(body, size)
		m := newWorld(wire.Hello{Size: size}, nil, configs(t, 1)[0].Settings, binder{}, nil, table, lineage{family: new(family)})
		defer m.Close()
		m.mu.Lock()
		_ = m.handleLocked(m.peerLocked(1), wire.FrameKind(kind), body)
		m.mu.Unlock()
		if fault := m.Fault(); fault != nil && fault.Who.Rank >= size {
			t.Errorf("believed %v", fault)
		}
		for rank := range size {
			m.Member(rank)
		}
	})
}
