package collective_test

import (
	"strings"
	"testing"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/internal/cpu"
)

func TestDirectTransfersGiveTheirDescriptorsBack(t *testing.T) {
	const size, n = 24, 10_000
	tuning := cpu.DefaultTuning
	tuning.MaxPeers = size / 2
	w := newWorld(t, strings.Repeat("a", size), collective.WithTransport("tcp"), collective.WithTuning(tuning))
	w.must(t, func(c *collective.Comm) error { return c.Barrier(t.Context()) })
	before := descriptors(t)
	w.must(t, func(c *collective.Comm) error {
		return everyCall(c, []string{"AllToAll", "Gather", "Scatter"}, make([]float32, n*size), make([]float32, n*size), n)
	})
	if after := descriptors(t); after > before+size { // a connection for every pair would be size times more
		t.Errorf("%d descriptors before, %d after", before, after)
	}
}
