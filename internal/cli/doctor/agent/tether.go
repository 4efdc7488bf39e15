package agent

import (
	"context"
	"net"
	"slices"
	"time"
)

// Tether opens a connection to the first deputy that outlives both agents. By it the
// deputy learns whether the leader has reported. The leader closes it, and calls reported
// before that if it has. Without a deputy that answers, both functions do nothing.
func (l *Leader) Tether(ctx context.Context, members []Member) (reported, untie func()) {
	nothing := func() {}
	i := slices.IndexFunc(members, func(m Member) bool { return m.Deputy == 1 })
	if i < 0 {
		return nothing, nothing
	}
	conn, err := l.dialMember(ctx, members[i], members[i].controlAddrs(), smallSegments)
	if err != nil {
		return nothing, nothing
	}
	untie = func() { conn.Close() }
	defer context.AfterFunc(ctx, untie)()
	_ = conn.SetReadDeadline(time.Now().Add(l.Timeout))
	if writeMessage(conn, request{Op: opTether}) == nil {
		_ = readMessage(conn, new(reply)) // the deputy must have it before an order closes its agent
	}
	return func() { _ = writeMessage(conn, reply{}) }, untie
}

// holdTether reads conn until the leader has reported or closed it, even after Close.
func (a *Agent) holdTether(conn net.Conn) {
	defer conn.Close()
	reported := make(chan bool, 1)
	a.tether.Store(&reported)
	reported <- writeMessage(conn, reply{}) == nil && readMessage(conn, new(reply)) == nil
}

// LeaderReported waits until the leader says that it has reported, is gone, or ctx ends. Call it once.
func (a *Agent) LeaderReported(ctx context.Context) bool {
	reported := a.tether.Load()
	if reported == nil {
		return false
	}
	select {
	case yes := <-*reported:
		return yes
	case <-ctx.Done():
		return false
	}
}
