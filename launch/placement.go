package launch

import (
	"crypto/rand"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/clusterenv/sdk/detectors"
)

// A slot is one launcher's share of the ranks. A spare that takes it over starts
// the same ranks.
type slot struct{ Launcher, Node, Ranks int }

// A placement is where one attempt runs.
type placement struct {
	Slots     []slot
	NodeAddrs [][]string
	endpoint
}

// An endpoint is what the launcher of rank 0 chooses for an attempt.
type endpoint struct {
	Addr  string
	Port  int
	JobID string
	Key   string // by which the ranks prove membership
}

func (w *world) firstSlots(spares int) (slots []slot) {
	for id, l := range w.launchers {
		if l.Node < w.info.NumNodes-spares {
			slots = append(slots, slot{id, l.Node, l.Ranks})
		}
	}
	return slots
}

func slotOf(slots []slot, id int) int {
	return slices.IndexFunc(slots, func(s slot) bool { return s.Launcher == id })
}

// refill gives the slot of each launcher that is gone or unfit to the first spare
// that is fit and has enough ranks. It returns the new slots and the launchers
// that had to go. If ok is false there is no spare for the last of those.
func (w *world) refill(slots []slot, unfit map[int]string) (_ []slot, replaced []int, ok bool) {
	slots = slices.Clone(slots)
	for i, s := range slots {
		if w.has(s.Launcher) && unfit[s.Launcher] == "" {
			continue
		}
		replaced = append(replaced, s.Launcher)
		spare := slices.IndexFunc(w.members, func(id int) bool {
			return unfit[id] == "" && w.launchers[id].Ranks >= s.Ranks && slotOf(slots, id) < 0
		})
		if spare < 0 {
			return nil, replaced, false
		}
		slots[i].Launcher = w.members[spare]
	}
	return slots, replaced, true
}

// ranksOf returns the place of each rank that a launcher starts.
func (p placement) ranksOf(id int) (ranks []detectors.ClusterInfo) {
	own := slotOf(p.Slots, id)
	if own < 0 {
		return nil
	}
	info := detectors.ClusterInfo{Launcher: "run", JobID: p.JobID, NodeRank: p.Slots[own].Node, CoordinatorAddr: p.Addr, Port: p.Port, NodeAddrs: p.NodeAddrs}
	for i, s := range p.Slots {
		if i == own {
			info.Rank, info.LocalRank = info.WorldSize, info.LocalSize
		}
		info.WorldSize += s.Ranks
		info.NumNodes = max(info.NumNodes, s.Node+1)
		if s.Node == info.NodeRank {
			info.LocalSize += s.Ranks
		}
	}
	for range p.Slots[own].Ranks {
		ranks = append(ranks, info)
		info.Rank++
		info.LocalRank++
	}
	return ranks
}

// role describes a launcher's part, as in "node 1, with ranks 8-15".
func (p placement) role(id int) string {
	switch ranks := p.ranksOf(id); len(ranks) {
	case 0:
		return "a spare"
	case 1:
		return fmt.Sprintf("node %d, with rank %d", ranks[0].NodeRank, ranks[0].Rank)
	default:
		return fmt.Sprintf("node %d, with ranks %d-%d", ranks[0].NodeRank, ranks[0].Rank, ranks[len(ranks)-1].Rank)
	}
}

// newEndpoint chooses an attempt's endpoint, on the node of rank 0. Last is the
// port of the attempt before, if there was one.
func (n *node) newEndpoint(w *world, attempt, last int) endpoint {
	id := w.info.JobID + "/run"
	if strings.HasPrefix(id, "local-") { // made of a process id, which containers repeat
		id += "-" + strings.ToLower(rand.Text()[:8])
	}
	if attempt > 0 {
		id += "." + strconv.Itoa(attempt)
	}
	return endpoint{Addr: w.address(w.self()), Port: n.ports.choose(w.info, last), JobID: id, Key: rand.Text()}
}
