package control

import (
	"maps"
	"time"

	"github.com/clusterenv/sdk/internal/control/wire"
)

// noticeLife is how long a notice is remembered, which is far longer than a flood takes.
const noticeLife = time.Minute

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
	seen map[notice]time.Time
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
	if f.has(n) {
		return
	}
	if f.seen == nil {
		f.seen = map[notice]time.Time{}
	}
	f.seen[n] = time.Now()
	switch w := f.w; {
	case n.to != w.Rank():
		w.broadcastLocked(wire.FrameNotice, n.encode())
	case n.kind == ping:
		f.sendLocked(n.answer())
	case n.kind == deadline && w.root != nil && w.Fault() == nil:
		_ = w.failLocked(w.root.timedOut(n.from))
	}
}

// repeatLocked sends a new edge the notices that it has missed, if their senders still wait.
func (f *noticeFlood) repeatLocked(e *edge) {
	for n, at := range f.seen {
		if time.Since(at) < max(pingTimeout, verdictTimeout) {
			f.w.sendLocked(e, wire.FrameNotice, n.encode())
		}
	}
}

func (f *noticeFlood) has(n notice) bool { return !f.seen[n].IsZero() }

func (f *noticeFlood) expireLocked() {
	maps.DeleteFunc(f.seen, func(_ notice, at time.Time) bool { return time.Since(at) > noticeLife })
}
