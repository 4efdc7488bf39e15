package communicator

import (
	"fmt"
	"strings"
	"testing"

	"github.com/clusterenv/sdk/internal/cuda/driver"
)

// eventLog is a GPU on which everything is done at once. It notes the waits.
type eventLog struct {
	driver.Context
	steps    []string
	recorded map[driver.Event]string
}

func (l *eventLog) note(step string, piece int) error {
	l.steps = append(l.steps, fmt.Sprint(step, piece))
	return nil
}

func (l *eventLog) Record(e driver.Event, _ driver.Stream) error {
	l.recorded[e] = l.steps[len(l.steps)-1]
	return nil
}

func (l *eventLog) Reached(e driver.Event) (bool, error) {
	if after, ok := l.recorded[e]; ok {
		l.steps = append(l.steps, "("+after+")")
	}
	return true, nil
}

// A step in parentheses is a wait for it. When a piece goes on the network, the
// next one's download and the last one's upload are enqueued and not waited for.
func TestCopiesOverlapTheNetwork(t *testing.T) {
	log := &eventLog{recorded: map[driver.Event]string{}}
	s := stage{gpu: log, idle: 1, slots: [2]slot{{filled: 2, emptied: 3}, {filled: 4, emptied: 5}}}
	err := s.run(t.Context(), relay{
		size: 25, piece: 10,
		download: func(_ driver.Ptr, at, _ int) error { return log.note("down", at/10) },
		exchange: func(_, _ []byte, at, _ int) error { return log.note("net", at/10) },
		upload:   func(_ driver.Ptr, at, _ int) error { return log.note("up", at/10) },
	})
	const want = "down0 down1 (down0) net0 up0 down2 (down1) net1 up1 (down2) (up0) net2 up2 (up2)"
	if got := strings.Join(log.steps, " "); err != nil || got != want {
		t.Errorf("got  %s, %v\nwant %s", got, err, want)
	}
}
