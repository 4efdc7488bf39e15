// Package layout numbers a job's nodes by their lowest rank, and each node's
// ranks in order.
package layout

// Unknown stands for a count or an index that is not known.
const Unknown = -1

// OrUnknown takes a size that a caller left zero for Unknown, and with it an index left zero.
func OrUnknown(index, size int) (int, int) {
	switch {
	case size != 0:
		return index, size
	case index != 0:
		return index, Unknown
	}
	return Unknown, Unknown
}

// A Layout is the place of every rank of a job.
type Layout struct {
	// Leaders holds each node's lowest rank, by node rank.
	Leaders []int

	node, local []int // by rank
	sizes       []int // by node rank
}

// Of returns the layout in which ranks share a node if their hosts are equal.
func Of[Host comparable](hostOfRank []Host) Layout {
	l := Layout{node: make([]int, len(hostOfRank)), local: make([]int, len(hostOfRank))}
	nodes := map[Host]int{}
	for rank, host := range hostOfRank {
		node, seen := nodes[host]
		if !seen {
			node = len(nodes)
			nodes[host] = node
			l.Leaders, l.sizes = append(l.Leaders, rank), append(l.sizes, 0)
		}
		l.node[rank], l.local[rank] = node, l.sizes[node]
		l.sizes[node]++
	}
	return l
}

// Place returns where rank stands.
func (l Layout) Place(rank int) (localRank, localSize, nodeRank, numNodes int) {
	node := l.node[rank]
	return l.local[rank], l.sizes[node], node, len(l.sizes)
}
