package wire

import (
	"strings"
	"testing"
)

func TestRanks(t *testing.T) {
	for want, ranks := range map[string][]int{
		"rank 3":          {3},
		"ranks 0-1":       {0, 1},
		"ranks 0-2,5,7-8": {0, 1, 2, 5, 7, 8},
	} {
		if got := FormatRanks(ranks); got != want {
			t.Errorf("FormatRanks(%v) = %q, want %q", ranks, got, want)
		}
	}
}

func TestFormatCountsWhatItLeavesOut(t *testing.T) {
	var even []int
	for i := range 100 {
		even = append(even, 2*i)
	}
	if got := FormatRanges(even); !strings.HasSuffix(got, ",62 and 68 more") {
		t.Errorf("got %q", got)
	}
}
