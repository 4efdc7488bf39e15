package control

import (
	"slices"
	"testing"

	"github.com/clusterenv/sdk/internal/control/socket"
	"github.com/clusterenv/sdk/internal/control/wire"
)

// No frame, from the root or from a peer, may bring a rank down or expel a rank that does not exist.
func FuzzFrames(f *testing.F) {
	const size = 3
	addrs := socket.Loopback()
	member := Member{Host: "h", Addrs: addrs, port: 1, besideRoot: true}
	for kind, bodies := range map[wire.FrameKind][][]byte{
		wire.FrameCheckIn: {checkIn{process: 1, port: 2, addrs: addrs, source: addrs[0], destination: addrs[1]}.encode()},
		wire.FrameWelcome: {welcome{1, []int{0}, map[int]Member{0: member}}.encode()},
		wire.FrameFault: {
			(&wire.Fault{Kind: wire.Missing, Seq: 1, Who: wire.Claim{Rank: 2}}).Encode(),
			(&wire.Fault{Who: wire.Claim{Rank: size}}).Encode(),
			(&wire.Fault{Who: wire.Claim{Rank: wire.Outside}, Ranks: []int{size}}).Encode(),
		},
		wire.FrameNotice:    {notice{ping, 1, 0, 7}.encode(), notice{deadline, 1, 0, 7}.encode()},
		wire.FrameRecords:   {wire.Encoder(nil).Bytes(member.encode()).Bytes(nil).Bytes(nil)},
		wire.FrameOutcome:   {outcome{1, wire.Encoder(nil).Bytes(nil).Bytes(nil).Bytes(nil)}.encode()},
		wire.FrameEntered:   {wire.Encoder(nil).Int(1).Bytes([]byte{answered, answered, answered})},
		wire.FrameWaitChain: {waitChain{{0, true, 1}, {1, false, 1}}.encode()},
		wire.FrameDecision:  {decision{1, []int{0, 2}, []int{3, 4}}.encode()},
	} {
		for _, body := range bodies {
			f.Add(uint8(kind), body)
		}
	}
	f.Fuzz(func(t *testing.T, kind uint8, body []byte) {
		if c, err := decodeCheckIn(body); err == nil && c.port > 65535 {
			t.Errorf("port %d", c.port)
		}
		if d, err := decodeDecision(body, size); err == nil && slices.ContainsFunc(d.ranks, func(rank int) bool { return rank >= size }) {
			t.Errorf("ranks %v", d.ranks)
		}
		if wel, err := decodeWelcome(body, size); err == nil && slices.ContainsFunc(wel.dial, func(rank int) bool { return rank >= size }) {
			t.Errorf("dial %v", wel.dial)
		}
		w := newWorld(identity{hello: wire.Hello{Size: size}, settings: configs(t, 1)[0].Settings}, lineage{family: new(family)})
		defer w.Close()
		if records, err := decodeRecords(body, size); err == nil {
			w.complete(records)
		}
		w.mu.Lock()
		_ = w.handleLocked(&edge{rank: 1, peer: w.peerLocked(1)}, wire.FrameKind(kind), body)
		_ = w.extendChainLocked(waiter{0, true, 1}, 1)
		w.mu.Unlock()
		if fault := w.Fault(); fault != nil && expels(fault) && fault.Who.Rank >= size {
			t.Errorf("believed %v", fault)
		}
		for rank := range size {
			w.Member(rank)
		}
	})
}
