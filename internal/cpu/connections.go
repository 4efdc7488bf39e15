package cpu

import (
	"context"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/schedule"
	"github.com/clusterenv/sdk/internal/sys"
	"github.com/clusterenv/sdk/internal/transport"
	"github.com/clusterenv/sdk/internal/transport/tcp"
)

// The channels between two ranks of a host. Messages have streams of their own,
// so one that waits to be received holds up no collective.
const (
	messageChannel = iota
	collectiveChannel
)

// connections makes data connections at first use, and chooses their transport.
type connections struct {
	monitor     *monitor
	host        *host
	byKey       map[connectionKey]*connection
	temporary   []connectionKey
	pending     sync.WaitGroup
	established chan struct{} // has an element after an attempt has ended
}

type connectionKey struct {
	rank    int32
	purpose wire.Purpose
	dials   bool // this rank does
}

// A connection leads to rank. Its Conn is nil until it has been collected.
type connection struct {
	transport.Conn
	rank    int
	attempt atomic.Pointer[attempt]
	partial []byte // the start of an element that is to be reduced
}

type attempt struct {
	conn transport.Conn // nil if the call's context has ended or the world has failed
}

// get returns a connection of the present call, and begins to make it if it is new.
func (cs *connections) get(rank int, link schedule.Link) *connection {
	m := cs.monitor
	key, channel := connectionKey{int32(rank), wire.ForTransfer, link == schedule.Dialed}, collectiveChannel
	if !m.call.Kind.Collective() {
		key.purpose, channel = wire.ForMessages, messageChannel
	} else if link == schedule.Kept {
		key.purpose, key.dials = wire.ForCollectives, m.world.Rank() < rank
	}
	if c := cs.byKey[key]; c != nil {
		return c
	}
	c := &connection{rank: rank}
	if cs.byKey[key] = c; key.purpose == wire.ForTransfer {
		cs.temporary = append(cs.temporary, key)
	}
	if member, local := slices.BinarySearch(cs.host.ranks, key.rank); local {
		c.Conn = cs.host.Conn(channel, member)
		return c
	}
	ctx := m.ctx
	cs.pending.Go(func() {
		c.attempt.Store(&attempt{cs.establish(ctx, key)})
		select {
		case cs.established <- struct{}{}:
		default:
		}
	})
	return c
}

func (cs *connections) establish(ctx context.Context, key connectionKey) transport.Conn {
	world, rank := cs.monitor.world, int(key.rank)
	var conn net.Conn
	if key.dials {
		conn, _ = world.DialData(ctx, rank, key.purpose) // which has failed the world, if it is to
	} else {
		conn = world.Accept(ctx, rank, key.purpose)
	}
	if conn == nil {
		return nil
	}
	adopted, err := tcp.Adopt(conn, world.Settings().PeerTimeout)
	if err != nil {
		_ = world.Quit(fmt.Sprintf("cannot connect to rank %d", rank), sys.ExplainLimit(err))
		return nil
	}
	return adopted
}

// collect sets c.Conn if it has been made by now.
func (cs *connections) collect(c *connection) error {
	a := c.attempt.Load()
	if a == nil {
		return nil
	}
	if c.Conn = a.conn; c.Conn == nil {
		return cs.monitor.interrupted()
	}
	return nil
}

// release closes the temporary connections, which are all idle.
func (cs *connections) release() {
	for _, key := range cs.temporary {
		cs.byKey[key].Close()
		delete(cs.byKey, key)
	}
	cs.temporary = cs.temporary[:0]
}

// close closes them all, once the world has been closed.
func (cs *connections) close() {
	cs.pending.Wait()
	for _, c := range cs.byKey {
		if a := c.attempt.Load(); a != nil && a.conn != nil {
			a.conn.Close()
		}
	}
}
