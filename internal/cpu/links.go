package cpu

import (
	"context"
	"fmt"
	"net"
	"time"

	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/sys"
	"github.com/clusterenv/sdk/internal/transport/tcp"
)

// link returns the connection that collectives use to reach rank. It is made
// at first need, by the lower of the two.
func (e *Engine) link(rank int) (end, error) {
	link := e.links[rank]
	if link == nil {
		var err error
		if e.rank < rank {
			link, err = e.dial(rank, wire.ForCollectives)
		} else {
			link, err = e.accept(rank)
		}
		if err != nil {
			return end{}, err
		}
		e.links[rank] = link
	}
	return end{link, rank}, nil
}

func (e *Engine) dial(rank int, purpose wire.Purpose) (*tcp.Link, error) {
	conn, err := e.mesh.Dial(e.ctx, rank, purpose)
	if err != nil {
		return nil, e.interrupted()
	}
	return e.adopt(conn, rank)
}

func (e *Engine) adopt(conn net.Conn, rank int) (*tcp.Link, error) {
	link, err := tcp.Adopt(conn)
	if err != nil {
		return nil, e.mesh.Quit(fmt.Sprintf("cannot connect to rank %d", rank), sys.ExplainLimit(err))
	}
	return link, nil
}

// accept waits for rank to dial the connection for collectives.
func (e *Engine) accept(rank int) (*tcp.Link, error) {
	for w, start := (wait{}), time.Now(); ; {
		nap, cancel := context.WithTimeout(e.ctx, e.nap(&w))
		conn := e.mesh.Accept(nap, rank, wire.ForCollectives)
		cancel()
		if conn != nil {
			return e.adopt(conn, rank)
		}
		w.waited = time.Since(start)
		if err := e.beforeSleep(&w, e.waitingFor(rank, wire.Recv)); err != nil {
			return nil, err
		}
	}
}

// relayBetween relays from one rank to another over the collectives' links,
// connecting only to those that the legs need.
func (e *Engine) relayBetween(toRank, fromRank int, legs []leg) (err error) {
	e.legs = legs[:0]
	var sends, receives bool
	for i := range legs {
		sends, receives = sends || legs[i].out, receives || legs[i].in
	}
	// Dial before accepting, so that no chain of ranks waits for each other's dials.
	var to, from end
	for _, dialing := range [...]bool{true, false} {
		if sends && err == nil && dialing == (e.rank < toRank) {
			to, err = e.link(toRank)
		}
		if receives && err == nil && dialing == (e.rank < fromRank) {
			from, err = e.link(fromRank)
		}
	}
	if err != nil {
		clear(legs)
		return err
	}
	return e.relay(to, from, legs)
}
