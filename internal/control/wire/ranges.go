package wire

import (
	"fmt"
	"strconv"
	"strings"
)

// maxRuns keeps a message readable when scattered ranks of a large job are listed.
const maxRuns = 32

// FormatRanges writes ascending numbers as "0-3,7". Past maxRuns runs it only counts the rest.
func FormatRanges(sorted []int) string {
	var runs []string
	for i := 0; i < len(sorted); {
		if len(runs) == maxRuns {
			return fmt.Sprintf("%s and %d more", strings.Join(runs, ","), len(sorted)-i)
		}
		j := i
		for j+1 < len(sorted) && sorted[j+1] == sorted[j]+1 {
			j++
		}
		run := strconv.Itoa(sorted[i])
		if j > i {
			run += "-" + strconv.Itoa(sorted[j])
		}
		runs = append(runs, run)
		i = j + 1
	}
	return strings.Join(runs, ",")
}

// FormatRanks writes ascending ranks as "rank 3" or "ranks 0-3,7".
func FormatRanks(sorted []int) string {
	if len(sorted) == 1 {
		return "rank " + FormatRanges(sorted)
	}
	return "ranks " + FormatRanges(sorted)
}
