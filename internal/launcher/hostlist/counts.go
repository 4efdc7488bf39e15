package hostlist

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// maxCount bounds the tasks of one host.
const maxCount = 1 << 20

// Counts gives a number for each host, as SLURM_TASKS_PER_NODE does.
type Counts struct {
	runs []run
	size int
	sum  int
}

type run struct{ count, hosts int }

// ParseCounts reads a list such as "8(x4),2".
func ParseCounts(text string) (Counts, error) {
	var c Counts
	for part := range strings.SplitSeq(text, ",") {
		countText, hostsText, repeated := strings.Cut(strings.Trim(part, blanks), "(x")
		hostsText, closed := strings.CutSuffix(hostsText, ")")
		if !repeated {
			hostsText, closed = "1", true
		}
		count, err1 := strconv.ParseUint(countText, 10, 32)
		hosts, err2 := strconv.ParseUint(hostsText, 10, 32)
		if err1 != nil || err2 != nil || !closed || hosts == 0 || count > maxCount {
			return Counts{}, fmt.Errorf("%.40q is not a count such as 8 or 8(x4)", part)
		}
		if hosts > uint64(MaxHosts-c.size) {
			return Counts{}, errTooMany
		}
		c.runs = append(c.runs, run{int(count), int(hosts)})
		c.size += int(hosts)
		c.sum += int(count * hosts)
	}
	return c, nil
}

// Len returns the number of hosts.
func (c Counts) Len() int { return c.size }

// Sum returns the total over all hosts.
func (c Counts) Sum() int { return c.sum }

// AllEqual reports whether there are hosts, and all have the same count.
func (c Counts) AllEqual() bool {
	return c.size > 0 && !slices.ContainsFunc(c.runs, func(r run) bool { return r.count != c.runs[0].count })
}

// At returns the count of host i, or 0 if there is none.
func (c Counts) At(i int) int {
	for _, r := range c.runs {
		if 0 <= i && i < r.hosts {
			return r.count
		}
		i -= r.hosts
	}
	return 0
}
