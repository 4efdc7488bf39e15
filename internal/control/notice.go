package control

import "github.com/clusterenv/sdk/internal/control/wire"

type noticeKind uint8

const (
	ping noticeKind = iota // from cannot reach to, and asks whether it is alive
	pong                   // the answer to that
	noticeKinds
)

// A notice is a short message to a rank that the sender has no connection to.
// It is flooded, so it arrives if any route is left.
type notice struct {
	kind     noticeKind
	from, to int
	id       uint64
}

func (n notice) answer() notice { return notice{pong, n.to, n.from, n.id} }

func (n notice) encode() []byte {
	return wire.Encoder(nil).Int(int(n.kind)).Int(n.from).Int(n.to).ID(n.id)
}

func (w *World) receiveNoticeLocked(body []byte) error {
	d := wire.NewDecoder(body)
	n := notice{noticeKind(d.Below(int(noticeKinds))), d.Below(w.Size()), d.Below(w.Size()), d.ID()}
	if d.Err() == nil {
		w.floodLocked(n)
	}
	return d.Err()
}

func (w *World) floodLocked(n notice) {
	if w.notices[n] {
		return
	}
	w.notices[n] = true
	switch {
	case n.to != w.Rank():
		w.broadcastLocked(wire.FrameNotice, n.encode())
	case n.kind == ping:
		w.floodLocked(n.answer())
	}
}

// repeatNoticesLocked sends a new edge the notices that it has missed.
func (w *World) repeatNoticesLocked(e *edge) {
	for n := range w.notices {
		w.sendLocked(e, wire.FrameNotice, n.encode())
	}
}
