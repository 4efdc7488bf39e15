//go:build linux

package faults

import (
	"context"
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/internal/testenv/lab"
)

// relay passes a message to the next rank, and checks the one from the rank before.
func (w *worker) relay(ctx context.Context, count int) error {
	rank, size := w.comm.Rank(), w.comm.Size()
	buf := fill(make([]float32, count), rank, 0)
	if err := collective.SendMessage(ctx, w.comm, buf, (rank+1)%size, 0); err != nil {
		return err
	}
	m, err := collective.RecvMessageInto(ctx, w.comm, buf, collective.AnyRank, 0)
	if err == nil {
		check(m.Data[:count], func(i int) float32 { return value((rank+size-1)%size, i) })
	}
	return err
}

func TestRankDiesAmidMessages(t *testing.T) {
	everywhere(t, func(t *testing.T, layout string, count int) {
		j := joined(t, layout)
		j.do("relays", count)
		j[2:3].signal(syscall.SIGKILL)
		survivors := j.without(2)
		survivors.fail(hang, "lost", fmt.Sprint("rank 2 on ", hostname(t)))
		mustShrink(t, survivors, count)
		survivors.do("relay", count)
	})
}

// Heartbeats and short messages get through, and long ones do not.
func TestLongPathDropsLongMessages(t *testing.T) {
	lab.Long(t)
	self(t)
	t.Parallel()
	l := lab.Start(t, 2)
	j := startAllInLab(t, l, infos("aab", "node9"), peerTimeoutVar)
	j.do("join")
	j.do("relay", counts["large"])
	drop(t, l, "node10", "meta length gt 1000")
	j.do("relay", counts["small"])
	j.tell("relay", counts["large"])
	j[2:].fail(peerTimeout+10*time.Second, "path", "rank 1 on node9", "rank 2 on node10")
}
