package control

import "github.com/clusterenv/sdk/internal/control/wire"

type noticeKind uint8

const (
	ping     noticeKind = iota // from cannot reach to, and asks whether it is alive
	pong                       // the answer to that
	deadline                   // from can wait no longer, and asks the root who is missing
	noticeKinds
)

// A notice is a short message to a rank that the sender has no connection to.
type notice struct {
	kind     noticeKind
	from, to int
	id       uint64
}

func (n notice) answer() notice { return notice{pong, n.to, n.from, n.id} }

func (n notice) encode() []byte {
	return wire.Encoder(nil).Int(int(n.kind)).Int(n.from).Int(n.to).ID(n.id)
}

// A noticeFlood sends each notice over every edge once, so that it arrives if
// any route is left. There are none until something has gone wrong.
type noticeFlood struct {
	w    *World
	seen map[notice]bool
}

func (f *noticeFlood) receiveLocked(body []byte) error {
	d := wire.NewDecoder(body)
	n := notice{noticeKind(d.Below(int(noticeKinds))), d.Below(f.w.Size()), d.Below(f.w.Size()), d.ID()}
	if d.Err() == nil {
		f.sendLocked(n)
	}
	return d.Err()
}

func (f *noticeFlood) sendLocked(n notice) {
	if f.seen[n] {
		return
	}
	if f.seen == nil {
		f.seen = map[notice]bool{}
	}
	f.seen[n] = true
	switch w := f.w; {
	case n.to != w.Rank():
		w.broadcastLocked(wire.FrameNotice, n.encode())
	case n.kind == ping:
		f.sendLocked(n.answer())
	case n.kind == deadline && w.root != nil && w.Fault() == nil:
		w.failLocked(w.root.timedOut(n.from))
	}
}

// repeatLocked sends a new edge the notices that it has missed.
func (f *noticeFlood) repeatLocked(e *edge) {
	for n := range f.seen {
		f.w.sendLocked(e, wire.FrameNotice, n.encode())
	}
}
