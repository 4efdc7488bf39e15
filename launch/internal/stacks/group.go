package stacks

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/clusterenv/sdk/internal/control/wire"
)

// maxShown is how many groups a report spells out.
const maxShown = 4

// A Group is the ranks that have the same stack. Nodes first exchange their
// groups without the text, and then only the texts that a report shows.
type Group struct {
	Digest  string
	Waiting bool
	Ranks   []int
	Host    string // empty if the ranks are on several
	Holder  int    // a launcher that has the text
	Text    string `json:"-"`
}

// NewGroup returns the group of one rank.
func NewGroup(stack Stack, rank int, host string, holder int) Group {
	digest := fmt.Sprintf("%.8x", sha256.Sum256([]byte(stack.Text)))
	return Group{Digest: digest, Waiting: stack.Waiting, Ranks: []int{rank}, Host: host, Holder: holder, Text: stack.Text}
}

// Merge joins groups of the same stack. It puts the likeliest culprits first:
// those that are not waiting for other ranks, and among them the fewest.
func Merge(groups []Group) []Group {
	var merged []Group
	index := map[string]int{}
	for _, g := range groups {
		i, seen := index[g.Digest]
		if !seen {
			index[g.Digest], g.Ranks = len(merged), slices.Clone(g.Ranks)
			merged = append(merged, g)
			continue
		}
		if merged[i].Ranks = append(merged[i].Ranks, g.Ranks...); merged[i].Host != g.Host {
			merged[i].Host = ""
		}
	}
	for _, g := range merged {
		slices.Sort(g.Ranks)
	}
	slices.SortFunc(merged, func(a, b Group) int { return cmp.Or(compareSuspicion(a, b), a.Ranks[0]-b.Ranks[0]) })
	return merged
}

func compareSuspicion(a, b Group) int {
	switch {
	case a.Waiting == b.Waiting:
		return len(a.Ranks) - len(b.Ranks)
	case a.Waiting:
		return 1
	}
	return -1
}

// Suspect returns the odd one out among merged groups, if there is one.
func Suspect(groups []Group) (Group, bool) {
	if len(groups) < 2 || compareSuspicion(groups[0], groups[1]) == 0 {
		return Group{}, false
	}
	return groups[0], true
}

// Shown returns the indexes of the merged groups whose text Report needs: the
// largest, and then the likeliest culprits, the likeliest last.
func Shown(groups []Group) (shown []int) {
	largest := 0
	for i, g := range groups {
		if len(g.Ranks) >= len(groups[largest].Ranks) {
			largest = i
		}
	}
	for i := range groups {
		if i < maxShown-1 || i == max(largest, maxShown-1) {
			shown = append(shown, i)
		}
	}
	slices.Reverse(shown)
	return shown
}

// Report describes merged groups in a length that does not grow with the job.
func Report(groups []Group) string {
	var parts []string
	shown := Shown(groups)
	if rest := len(groups) - len(shown); rest > 0 {
		parts = append(parts, fmt.Sprintf("%d more stacks are not shown", rest))
	}
	for _, i := range shown {
		parts = append(parts, groups[i].Name()+": "+groups[i].Text)
	}
	return strings.Join(parts, "\n")
}

// Name says who is in g, as in "rank 2 on node10" or "7 ranks (0-1, 3-7)".
func (g Group) Name() string {
	name := wire.FormatRanks(g.Ranks)
	if len(g.Ranks) > 1 {
		name = fmt.Sprintf("%d ranks (%s)", len(g.Ranks), strings.TrimPrefix(name, "ranks "))
	}
	if g.Host != "" {
		name += " on " + g.Host
	}
	return name
}
