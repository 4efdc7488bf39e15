package control

import (
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/clusterenv/sdk/internal/control/socket"
	"github.com/clusterenv/sdk/internal/control/wire"
)

// A checkIn is what a rank tells the root after its hello.
type checkIn struct {
	process uint64
	port    int
	addrs   []netip.Addr
	pinned  bool // use addrs alone, and not the address that reached the root
	// The ends of the connection as the rank sees them. Where the root sees others, NAT is between them.
	source, destination netip.Addr
}

func (c checkIn) encode() []byte {
	return wire.Encoder(nil).ID(c.process).Int(c.port).Addrs(c.addrs).Bool(c.pinned).Addrs([]netip.Addr{c.source, c.destination})
}

func decodeCheckIn(body []byte) (checkIn, error) {
	d := wire.NewDecoder(body)
	c := checkIn{process: d.ID(), port: d.Port(), addrs: d.Addrs(), pinned: d.Bool()}
	ends := d.Addrs()
	if len(ends) != 2 {
		return checkIn{}, wire.ErrMalformed
	}
	c.source, c.destination = ends[0], ends[1]
	return c, nil
}

// A welcome is the root's answer to a rank that it takes.
type welcome struct {
	generation uint64
	dial       []int          // ranks that checked in earlier
	members    map[int]Member // those, the root and the rank itself
}

func (wel welcome) encode() []byte {
	e := wire.Encoder(nil).ID(wel.generation).Ints(wel.dial)
	for rank, member := range wel.members {
		e = e.Int(rank).Bytes(member.encode())
	}
	return e
}

func decodeWelcome(body []byte, size int) (wel welcome, err error) {
	d := wire.NewDecoder(body)
	wel = welcome{d.ID(), d.Ints(size), map[int]Member{}}
	for d.More() {
		rank := d.Below(size)
		if wel.members[rank], err = decodeMember(d.Bytes()); err != nil {
			return welcome{}, err
		}
	}
	return wel, d.Err()
}

// writeFrame writes a frame to a connection that is not yet an edge.
func writeFrame(conn net.Conn, kind wire.FrameKind, body []byte) error {
	_ = conn.SetWriteDeadline(time.Now().Add(socket.HandshakeTimeout))
	defer func() { _ = conn.SetWriteDeadline(time.Time{}) }()
	_, err := socket.NewStream(conn).Write(wire.Frame(kind, body))
	return err
}

// claimOf attributes text to the sender of a hello at check-in.
func claimOf(who wire.Hello, text string) wire.Claim {
	return wire.Claim{Rank: who.Rank, JobRank: who.Rank, Host: who.Host, Text: text}
}

// conflict explains why two hellos cannot belong to one job.
func conflict(first, second wire.Hello) *wire.Fault {
	texts, remedy := [2]string{"has checked in", "is a duplicate of it"}, "give each process its own rank, and each job its own CLUSTERENV_JOB_ID"
	both := func(format string, a, b any) [2]string {
		return [2]string{fmt.Sprintf(format, a), fmt.Sprintf(format, b)}
	}
	switch {
	case first.Version != second.Version:
		texts, remedy = both("speaks wire version %d", first.Version, second.Version), "build every rank with the same release"
	case first.Size != second.Size:
		texts, remedy = both("has world size %d", first.Size, second.Size), "give every rank the same size"
	}
	return &wire.Fault{Kind: wire.Mismatch, Who: claimOf(first, texts[0]), Other: claimOf(second, texts[1]), Remedy: remedy}
}
