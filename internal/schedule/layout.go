package schedule

// A Layout says which ranks share memory. A host, in this package, is such a
// group: a rank that shares with no other is a host of its own. It is immutable.
type Layout struct {
	ranks    []int32 // host by host, in ring order
	starts   []int32 // by host, and one more: where its ranks begin
	hostOf   []int32 // by rank
	smallest int     // the fewest ranks that a host has
	largest  int     // and the most
}

// NewLayout returns the layout in which rank r is on host hostOf[r]. Hosts are
// numbered from 0 in the order of the ring, and each has a rank. It keeps hostOf.
func NewLayout(hostOf []int32) *Layout {
	hosts := int32(0)
	for _, host := range hostOf {
		hosts = max(hosts, host+1)
	}
	l := &Layout{ranks: make([]int32, len(hostOf)), starts: make([]int32, hosts+1), hostOf: hostOf, smallest: len(hostOf)}
	for _, host := range hostOf {
		l.starts[host]++
	}
	end := int32(0)
	for host, count := range l.starts {
		if end += count; count > 0 {
			l.smallest, l.largest = min(l.smallest, int(count)), max(l.largest, int(count))
		}
		l.starts[host] = end
	}
	for rank := len(hostOf) - 1; rank >= 0; rank-- {
		l.starts[hostOf[rank]]--
		l.ranks[l.starts[hostOf[rank]]] = int32(rank)
	}
	return l
}

// EvenLayout returns hosts of the same number of consecutive ranks.
func EvenLayout(hosts, ranksPerHost int) *Layout {
	hostOf := make([]int32, hosts*ranksPerHost)
	for rank := range hostOf {
		hostOf[rank] = int32(rank / ranksPerHost)
	}
	return NewLayout(hostOf)
}

// Size returns the number of ranks.
func (l *Layout) Size() int { return len(l.ranks) }

// Hosts returns the number of hosts.
func (l *Layout) Hosts() int { return len(l.starts) - 1 }

// HostOf returns the host of rank.
func (l *Layout) HostOf(rank int) int { return int(l.hostOf[rank]) }

// Members returns the ranks of host, ascending. They must not be changed.
func (l *Layout) Members(host int) []int32 { return l.ranks[l.starts[host]:l.starts[host+1]] }
