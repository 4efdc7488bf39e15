package agent

import (
	"net/netip"
	"slices"
)

// A Member is a rank that has checked in.
type Member struct {
	Rank int
	Size int `json:",omitempty"`
	// Node and LocalSize are detectors.Unknown if the layout is.
	Node, LocalSize int    `json:",omitempty"`
	Host            string `json:",omitempty"`
	// Process tells two claims to one rank apart.
	Process uint32 `json:",omitempty"`
	// Deputy is its turn to lead in place of rank 0, from 1.
	Deputy int `json:",omitempty"`
	// Registry is set in the entry that a registry gives of itself.
	Registry bool `json:",omitempty"`

	Port int
	// Seen is the address from which it checked in, and Offered those of its interfaces.
	Seen    netip.Addr `json:",omitzero"`
	Offered []netip.Addr
	// Pinned says that the user chose the interfaces, so data keeps to Offered.
	Pinned bool `json:",omitempty"`
}

// controlAddrs returns every address that may reach m.
func (m Member) controlAddrs() []netip.Addr {
	if !m.Seen.IsValid() {
		return m.Offered
	}
	return append([]netip.Addr{m.Seen}, slices.DeleteFunc(slices.Clone(m.Offered), func(addr netip.Addr) bool { return addr == m.Seen })...)
}

// dataAddrs returns the addresses at which the engine would try m, in its order.
func (m Member) dataAddrs() []netip.Addr {
	if m.Pinned {
		return m.Offered
	}
	return m.controlAddrs()
}

// Addr returns the address at which the engine would try m first.
func (m Member) Addr() netip.Addr {
	if addrs := m.dataAddrs(); len(addrs) > 0 {
		return addrs[0]
	}
	return netip.Addr{}
}

// At returns m with addr as its only address for data.
func (m Member) At(addr netip.Addr) Member {
	m.Offered, m.Pinned = []netip.Addr{addr}, true
	return m
}

// A roster lists members in the order in which they became known.
type roster struct {
	members []Member
	index   map[[2]uint32]int // by rank and process
	holder  map[int]uint32    // the process that first claimed each rank
	// A member on this host may have come by loopback. It is reached where the registry was.
	local []int
	here  netip.Addr
}

func (r *roster) add(m Member, local bool) {
	if r.index == nil {
		r.index, r.holder = map[[2]uint32]int{}, map[int]uint32{}
	}
	key := [2]uint32{uint32(m.Rank), m.Process}
	if i, known := r.index[key]; known {
		r.members[i].Registry = r.members[i].Registry || m.Registry
		if !r.members[i].Seen.IsValid() {
			r.members[i].Seen = m.Seen
		}
		return
	}
	if _, taken := r.holder[m.Rank]; !taken && (len(r.members) == 0 || m.Size == r.members[0].Size) {
		r.holder[m.Rank] = m.Process
	}
	if local {
		r.local, m.Seen = append(r.local, len(r.members)), r.here
	}
	r.index[key], r.members = len(r.members), append(r.members, m)
}

// reachedAt records an address at which another host has reached this one.
func (r *roster) reachedAt(addr netip.Addr) {
	if !r.here.IsValid() {
		r.here = addr
		for _, i := range r.local {
			r.members[i].Seen = addr
		}
	}
}

func (r *roster) since(n int) []Member {
	return slices.Clone(r.members[min(max(n, 0), len(r.members)):])
}
