// Package rendezvous numbers the nodes of a job that no scheduler starts. Node 0
// listens until all have come, and then tells each its rank.
package rendezvous

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/clusterenv/sdk/internal/auth"
	"github.com/clusterenv/sdk/internal/control/wire"
	"github.com/clusterenv/sdk/internal/launcher/address"
)

// AnyRank asks for whichever rank is free.
const AnyRank = -1

const handshakeTimeout = 10 * time.Second

// Config says where the nodes meet.
type Config struct {
	Host  string
	Port  int
	Job   string
	Proof *auth.Proof
}

// A Request is what a node says of itself.
type Request struct {
	Host        string
	Count, Rank int
}

// A Place is node 0's answer.
type Place struct {
	Rank     int
	Instance string // random, and the same on all nodes
	Error    string // why there is no job
}

func (c Config) address() string { return net.JoinHostPort(c.Host, strconv.Itoa(c.Port)) }

func (c Config) hello(host string) wire.Hello {
	return wire.Hello{Version: wire.Version, Purpose: wire.ForCheckIn, Job: wire.KeyOf(c.Job, "nodes"), Size: 1, Host: host}
}

// Join returns this node's place. Of several nodes that may be node 0, the first to listen is.
func (c Config) Join(ctx context.Context, own Request) (Place, error) {
	var last error
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 500*time.Millisecond) {
		var busy error
		if own.Rank == 0 || own.Rank == AnyRank && isLocal(ctx, c.Host) {
			listener, err := net.Listen("tcp", c.listenAddress())
			if err == nil {
				return c.serve(ctx, listener, own)
			}
			if busy = err; !errors.Is(err, syscall.EADDRINUSE) {
				return Place{}, fmt.Errorf("node 0 cannot listen: %w", err)
			}
		}
		place, err := c.ask(ctx, own)
		switch {
		case place.Error != "":
			return Place{}, errors.New(place.Error)
		case err == nil:
			return place, nil
		case errors.Is(err, auth.ErrRefused):
			return Place{}, fmt.Errorf("node 0 at %s: %w", c.address(), err)
		case busy != nil:
			last = fmt.Errorf("%w; give the coordinator another port", busy)
		case ctx.Err() == nil || last == nil:
			last = fmt.Errorf("%w; start the job there too, with node rank 0 if that address is not one of its own", err)
		}
		select {
		case <-ctx.Done():
			return Place{}, fmt.Errorf("node 0 at %s gave this node no rank before %w: %w", c.address(), context.Cause(ctx), last)
		case <-time.After(pause):
		}
	}
}

// listenAddress is loopback if the user wrote so. A host's own name may resolve to
// loopback there, and to another address elsewhere.
func (c Config) listenAddress() string {
	if address.NamesLoopback(c.Host) {
		return c.address()
	}
	return ":" + strconv.Itoa(c.Port)
}

func isLocal(ctx context.Context, host string) bool {
	addrs, _ := net.DefaultResolver.LookupIPAddr(ctx, host)
	own, _ := net.InterfaceAddrs()
	return slices.ContainsFunc(addrs, func(addr net.IPAddr) bool {
		return addr.IP.IsLoopback() || slices.ContainsFunc(own, func(a net.Addr) bool {
			prefix, ok := a.(*net.IPNet)
			return ok && prefix.IP.Equal(addr.IP)
		})
	})
}

func (c Config) ask(ctx context.Context, own Request) (place Place, err error) {
	conn, err := (&net.Dialer{Timeout: handshakeTimeout}).DialContext(ctx, "tcp", c.address())
	if err != nil {
		return place, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	_ = conn.SetDeadline(time.Now().Add(handshakeTimeout))
	greeting, err := wire.Greet(conn, c.hello(own.Host))
	if err != nil {
		return place, err
	}
	if _, err := greeting.Prove(conn, c.Proof); err != nil {
		return place, err
	}
	_ = conn.SetDeadline(time.Time{})
	if err := json.NewEncoder(conn).Encode(own); err != nil {
		return place, err
	}
	if err := json.NewDecoder(conn).Decode(&place); err != nil {
		return Place{}, fmt.Errorf("it was still waiting for other nodes: %w", err)
	}
	return place, nil
}
