package doctor

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/clusterenv/sdk/collective"
)

// A LinkKind says what a link runs over. Only links of one kind are compared.
type LinkKind string

// The kinds of link.
const (
	SharedMemory LinkKind = "shared memory"
	LocalTCP     LinkKind = "local TCP"
	Network      LinkKind = "network"
)

// A Link joins a rank to the next in the ring, which visits each node in turn.
type Link struct {
	From           int      `json:"from"`
	To             int      `json:"to"`
	Kind           LinkKind `json:"kind"`
	BytesPerSecond float64  `json:"bytes_per_second"`
	RoundTrip      float64  `json:"round_trip_us"`
	Slow           bool     `json:"slow"`

	turn    int  // links of one turn are measured together
	excused bool // it lies within a crowded host, where its speed is the scheduler's doing
}

// Links within a node take turns, so that they do not compete for its memory
// and CPUs. Past localTurns of them, some share a turn. Network links take
// three more, in which no node both sends and receives.
const (
	localTurns = 16
	turns      = localTurns + 3
)

// Noise only ever slows a transfer, so a link's speed is the best that it
// shows. One that looks slow gets many more chances than the others had, with
// longer transfers, spread over time so that a busy spell can pass.
var passes = []pass{
	{transfer: 4 * time.Millisecond},
	{transfer: 4 * time.Millisecond, total: 200 * time.Millisecond},
	{transfer: 20 * time.Millisecond, total: 300 * time.Millisecond},
	{transfer: 80 * time.Millisecond, total: 500 * time.Millisecond},
}

// ring returns the links, in the order of the ring, for ranks on those nodes.
func ring(nodes []int32) []Link {
	if len(nodes) < 2 {
		return nil
	}
	order := make([]int, len(nodes))
	for rank := range order {
		order[rank] = rank
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(nodes[a], nodes[b]) })

	links := make([]Link, len(order))
	local, crossings := 0, 0
	for i, from := range order {
		to := order[(i+1)%len(order)]
		if nodes[from] == nodes[to] {
			links[i] = Link{From: from, To: to, Kind: LocalTCP, turn: local % localTurns}
			local++
			continue
		}
		links[i] = Link{From: from, To: to, Kind: Network, turn: localTurns + crossings%2}
		if i == len(order)-1 && crossings%2 == 0 {
			links[i].turn = localTurns + 2
		}
		local, crossings = 0, crossings+1
	}
	return links
}

// measureRing returns the measured links, which are the same on all ranks.
// Only rank 0 has the facts.
func measureRing(ctx context.Context, comm *collective.Comm, all []facts, progress func(string, ...any)) ([]Link, error) {
	layout := make([]int32, 2*comm.Size())
	nodes, crowded := layout[:comm.Size()], layout[comm.Size():]
	hosts, _ := hostsOf(all)
	for node, h := range hosts {
		for _, rank := range h.Ranks {
			if nodes[rank] = int32(node); h.crowded() {
				crowded[rank] = 1
			}
		}
	}
	if err := collective.Broadcast(ctx, comm, layout, 0); err != nil {
		return nil, err
	}
	links := ring(nodes)
	due := make([]*Link, len(links))
	for i := range links {
		due[i] = &links[i]
		links[i].excused = links[i].Kind != Network && crowded[links[i].From] == 1
	}
	for i := 0; i < len(passes) && len(due) > 0; i++ {
		if i == 0 {
			progress("measuring %s", count(len(due), "link"))
		} else {
			progress("measuring %s again (%d of %d)", count(len(due), "slow link"), i, len(passes)-1)
		}
		if err := measurePass(ctx, comm, due, passes[i]); err != nil {
			return nil, err
		}
		due = markSlow(links, due)
	}
	return links, nil
}

// measurePass improves the figures of the links that are due.
func measurePass(ctx context.Context, comm *collective.Comm, due []*Link, p pass) error {
	const speed, roundTrip, shared, fields = 0, 1, 2, 3
	mine := make([]float64, fields)
	for turn := range turns {
		if !slices.ContainsFunc(due, func(l *Link) bool { return l.turn == turn }) {
			continue
		}
		err := comm.Barrier(ctx)
		for _, l := range due { // in the order of the ring, so a rank with two links cannot deadlock
			switch {
			case err != nil || l.turn != turn:
			case l.To == comm.Rank():
				err = answerProbes(ctx, comm, l.From)
			case l.From == comm.Rank():
				mine[speed], mine[roundTrip], err = probe(ctx, comm, l.To, p)
				if comm.Peer(l.To).SharedMemory {
					mine[shared] = 1
				}
			}
		}
		if err != nil {
			return err
		}
	}

	all := make([]float64, fields*comm.Size())
	if err := collective.AllGather(ctx, comm, all, mine); err != nil {
		return err
	}
	for _, l := range due {
		got := all[fields*l.From:]
		l.BytesPerSecond = max(l.BytesPerSecond, got[speed])
		l.RoundTrip = min(cmp.Or(l.RoundTrip, got[roundTrip]), got[roundTrip])
		if got[shared] == 1 {
			l.Kind = SharedMemory
		}
	}
	return nil
}

// slowShare is the share of the usual speed below which a link is slow. Within
// a healthy node, links differ severalfold with the caches that ranks share.
func slowShare(kind LinkKind) float64 {
	if kind == Network {
		return 1.0 / 3
	}
	return 1.0 / 8
}

// usualSpeeds returns the upper quartile for each kind. The median would not
// do: one bad host among three slows two links of the three.
func usualSpeeds(links []Link) map[LinkKind]float64 {
	usual := map[LinkKind]float64{}
	for kind, speeds := range sortedSpeeds(links) {
		usual[kind] = speeds[3*len(speeds)/4]
	}
	return usual
}

func sortedSpeeds(links []Link) map[LinkKind][]float64 {
	speeds := map[LinkKind][]float64{}
	for _, l := range links {
		speeds[l.Kind] = append(speeds[l.Kind], l.BytesPerSecond)
	}
	for _, s := range speeds {
		slices.Sort(s)
	}
	return speeds
}

// markSlow sets Slow, and returns the links for which it is true. A link that
// once passed stays sound: a retest may raise the usual speed, and only links
// that were retested can be held to it.
func markSlow(links []Link, due []*Link) (slow []*Link) {
	usual := usualSpeeds(links)
	for _, l := range due {
		if l.Slow = !l.excused && l.BytesPerSecond < slowShare(l.Kind)*usual[l.Kind]; l.Slow {
			slow = append(slow, l)
		}
	}
	return slow
}
