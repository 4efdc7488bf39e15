package collective_test

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/clusterenv/sdk/collective"
)

// unbuffered is more bytes than any transport takes before the receiver comes.
const unbuffered = 64 << 20

func TestCycleOfSendAndRecv(t *testing.T) {
	var cases sync.WaitGroup // which only wait, so more than -parallel may run
	defer cases.Wait()
	long := make([]byte, unbuffered)
	for _, tt := range []struct {
		layout  string
		awaits  []int // by rank
		senders []int // the others wait in Recv
		cycle   []int
		text    string
	}{
		{"aaa", []int{2, 0, 1}, nil, []int{0, 2, 1}, "ranks 0 -> 2 -> 1 -> 0 wait for each other"},
		{"abc", []int{1, 2, 0}, []int{0, 1, 2}, []int{0, 1, 2}, "waits in Send to rank 1"},
		{"aab", []int{1, 2, 0}, []int{1}, []int{0, 1, 2}, "waits in Recv from rank 1"},
		{"aabbcc", []int{1, 2, 4, 2, 5, 2}, nil, []int{2, 4, 5}, "ranks 2 -> 4 -> 5 -> 2"}, // and three that wait for it
		{"aaaaaabbbbbb", []int{5, 6, 7, 8, 9, 10, 11, 0, 1, 2, 3, 4}, nil, []int{0, 5, 10, 3, 8, 1, 6, 11, 4, 9, 2, 7}, "2 -> 7 -> 0"},
	} {
		w := newWorld(t, tt.layout)
		cases.Go(func() {
			for rank, err := range w.each(func(c *collective.Comm) error {
				if slices.Contains(tt.senders, c.Rank()) {
					return collective.Send(t.Context(), c, long, tt.awaits[c.Rank()])
				}
				return collective.Recv(t.Context(), c, make([]byte, 1), tt.awaits[c.Rank()])
			}) {
				mustContain(t, err, tt.text)
				if got, ok := errors.AsType[*collective.MismatchError](err); !ok || !slices.Equal(got.Cycle, tt.cycle) {
					t.Errorf("%s, rank %d: want the cycle %v, got %v", tt.layout, rank, tt.cycle, err)
				}
			}
		})
	}
}

// A token goes round while each rank in turn is slow, so every rank has waited for the next at some time.
func TestWaitsInTurnAreNoCycle(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "aab")
	w.must(t, func(c *collective.Comm) error {
		token := make([]int32, 1)
		for turn := range 5 {
			var err error
			switch c.Rank() {
			case turn % 3:
				time.Sleep(400 * time.Millisecond)
				err = collective.Send(t.Context(), c, token, (c.Rank()+1)%3)
			case (turn + 1) % 3:
				err = collective.Recv(t.Context(), c, token, turn%3)
			}
			if err != nil {
				return fmt.Errorf("turn %d: %w", turn, err)
			}
		}
		return nil
	})
}
