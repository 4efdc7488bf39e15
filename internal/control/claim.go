package control

import (
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/clusterenv/sdk/internal/control/wire"
)

// A claim is what a rank tells the root after its hello.
type claim struct {
	process uint64
	port    int
	addrs   []netip.Addr
	pinned  bool // use addrs alone, and not the address that reached the root
}

func (c claim) encode() []byte {
	return wire.Encoder(nil).Uint(c.process).Int(c.port).Addrs(c.addrs).Bool(c.pinned)
}

func decodeClaim(body []byte) (claim, error) {
	d := wire.NewDecoder(body)
	c := claim{process: d.Uint(), port: d.Port(), addrs: d.Addrs(), pinned: d.Bool()}
	return c, d.Err()
}

// encodeWelcome gives rank the generation, and the entries of itself and of the neighbours that it dials.
func encodeWelcome(generation uint64, table [][]byte, rank int) []byte {
	e := wire.Encoder(nil).Uint(generation)
	for _, known := range append(overlayOf(len(table)).dialedBy(rank), rank) {
		e = e.Int(known).Bytes(table[known])
	}
	return e
}

func decodeWelcome(body []byte, size int) (generation uint64, table Records, err error) {
	d := wire.NewDecoder(body)
	generation, entries := d.Uint(), map[int][]byte{}
	for d.More() {
		rank := d.Below(size)
		entries[rank] = d.Bytes()
	}
	return generation, collectRecords(size, func(rank int) []byte { return entries[rank] }), d.Err()
}

// say writes a frame that is small enough for the socket's buffer.
func say(conn net.Conn, kind wire.FrameKind, body []byte) error {
	_ = conn.SetWriteDeadline(time.Now().Add(handshakeTimeout))
	_, err := conn.Write(wire.Frame(kind, body))
	return err
}

func claimOf(who wire.Hello, text string) wire.Claim {
	return wire.Claim{Rank: who.Rank, JobRank: who.Rank, Host: who.Host, Text: text}
}

// conflict explains why two hellos cannot belong to one job.
func conflict(first, second wire.Hello) *wire.Fault {
	fault := &wire.Fault{Kind: wire.Mismatch}
	switch {
	case first.Version != second.Version:
		const text = "speaks wire version %d"
		fault.Who, fault.Other = claimOf(first, fmt.Sprintf(text, first.Version)), claimOf(second, fmt.Sprintf(text, second.Version))
		fault.Remedy = "build every rank with the same release"
	case first.Size != second.Size:
		const text = "has world size %d"
		fault.Who, fault.Other = claimOf(first, fmt.Sprintf(text, first.Size)), claimOf(second, fmt.Sprintf(text, second.Size))
		fault.Remedy = "give every rank the same size"
	default:
		fault.Who, fault.Other = claimOf(first, "has checked in"), claimOf(second, "is a duplicate of it")
		fault.Remedy = "give each process its own rank, and each job its own CLUSTERENV_JOB_ID"
	}
	return fault
}
