package control

import (
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/clusterenv/sdk/internal/control/wire"
)

// A Member is one rank as every rank knows it.
type Member struct {
	Host string
	// Addrs begins with the address of a connection that worked.
	Addrs  []netip.Addr
	Record []byte

	port       int
	besideRoot bool // it came by loopback, so others reach it where they reached the root
	translated bool // it is behind NAT
}

func (m Member) encode() []byte {
	return wire.Encoder(nil).Bytes(m.Record).Text(m.Host).Int(m.port).Addrs(m.Addrs).Bool(m.besideRoot).Bool(m.translated)
}

func decodeMember(entry []byte) (Member, error) {
	d := wire.NewDecoder(entry)
	m := Member{Record: d.Bytes(), Host: d.Text(), port: d.Port(), Addrs: d.Addrs(), besideRoot: d.Bool(), translated: d.Bool()}
	return m, d.Err()
}

// A directory says who the ranks of a world are, and where.
type directory struct {
	rootRank int
	table    atomic.Pointer[Records] // each rank's encoded Member, once all are known
	early    sync.Map                // until then, the Members that are, by rank
}

// Member describes rank.
func (d *directory) Member(rank int) Member {
	m := d.entry(rank)
	if m.besideRoot {
		root := d.entry(d.rootRank)
		m.Addrs, m.besideRoot, m.translated = union(root.Addrs, m.Addrs), false, root.translated
	}
	return m
}

func (d *directory) entry(rank int) Member {
	early, known := d.early.Load(rank) // first, since complete clears it last
	if table := d.table.Load(); table != nil {
		if m, err := decodeMember(table.Of(rank)); err == nil {
			return m
		}
	} else if known {
		return early.(Member)
	}
	return Member{Host: "an unknown host"}
}

// Record returns Member(rank).Record without allocating.
func (d *directory) Record(rank int) []byte { return wire.NewDecoder(d.table.Load().Of(rank)).Bytes() }

// learnHost notes what a hello has said of rank.
func (d *directory) learnHost(rank int, host string) {
	if d.table.Load() == nil {
		d.early.LoadOrStore(rank, Member{Host: host})
	}
}

func (d *directory) complete(table Records) {
	d.table.Store(&table)
	d.early.Clear()
}

// hostsOf names the first few hosts of ranks.
func (d *directory) hostsOf(ranks []int) string {
	const enough = 4
	var hosts []string
	for _, rank := range ranks {
		if host := d.entry(rank).Host; !slices.Contains(hosts, host) {
			if len(hosts) == enough {
				return strings.Join(hosts, ", ") + " and others"
			}
			hosts = append(hosts, host)
		}
	}
	return strings.Join(hosts, ", ")
}

// union returns the lists' distinct values, in order.
func union[T comparable](lists ...[]T) (all []T) {
	for _, v := range slices.Concat(lists...) {
		if !slices.Contains(all, v) {
			all = append(all, v)
		}
	}
	return all
}
