package control

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/clusterenv/sdk/internal/control/wire"
)

// vanish ends m as the death of its process would, with no goodbye.
func (m *World) vanish() {
	m.stop()
	m.mu.Lock()
	m.closed = true
	for _, e := range m.edgesLocked() {
		e.conn.Close()
	}
	m.mu.Unlock()
	m.Close()
}

func wantLost(t *testing.T, err error, rank, culprit int) {
	t.Helper()
	if fault, ok := errors.AsType[*wire.Fault](err); !ok || fault.Kind != wire.Lost || fault.Who.Rank != culprit {
		t.Errorf("rank %d: got %v, want the loss of rank %d", rank, err, culprit)
	}
}

func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	t.Cleanup(cancel)
	return ctx
}

func TestRankThatDiesBeforeItDialsIsMissed(t *testing.T) {
	for size := 2; size <= 6; size++ {
		for victim := range size {
			meshes := joinAll(t, size)
			seats, ranks, ports := make([]*Child, size), make([]int, size), make([]int, size)
			for rank, m := range meshes {
				seat, err := m.NewChild()
				if err != nil {
					t.Fatal(err)
				}
				seats[rank], ranks[rank], ports[rank] = seat, rank, seat.Port()
			}
			seats[victim].Close()
			var all sync.WaitGroup
			for _, rank := range slices.Delete(slices.Clone(ranks), victim, victim+1) {
				all.Go(func() {
					_, err := seats[rank].Join(bounded(t), 1, ranks, ports)
					wantLost(t, err, rank, victim)
				})
			}
			all.Wait()
		}
	}
}

// Rank 2 dies after it has passed on rank 3's record. That is enough for ranks 0 and 1 to finish, but not for rank 3.
func TestAllGatherThatSomeFinishIsFinishedByAll(t *testing.T) {
	meshes := joinAll(t, 4)
	meshes[2].sendRecords(0, wire.Encoder(nil).Text("2").Text("3"))
	var all sync.WaitGroup
	for _, rank := range []int{0, 1, 3} {
		m := meshes[rank]
		all.Go(func() {
			records, err := m.AllGather(bounded(t), fmt.Append(nil, rank))
			if err != nil || string(records.Of(0))+string(records.Of(2))+string(records.Of(3)) != "023" {
				t.Errorf("rank %d got %q, %v", rank, records.message, err)
			}
			if rank == 1 {
				meshes[2].awaitRecordsOf(t, 3)
				_ = m.Fail(&wire.Fault{Kind: wire.Lost, Who: m.Claim(2, "was lost")})
			}
			_, err = m.AllGather(bounded(t), nil)
			wantLost(t, err, rank, 2)
			m.Close()
		})
	}
	all.Wait()
}

func (m *World) awaitRecordsOf(t *testing.T, ranks ...int) {
	for _, rank := range ranks {
		if err := m.await(bounded(t), func() bool { return m.peerLocked(rank).records.whole }); err != nil {
			t.Errorf("no records from rank %d: %v", rank, err)
		}
	}
}

func TestLateRankDoesNotFinishAlone(t *testing.T) {
	meshes := joinAll(t, 7)
	meshes[1].sendRecords(0, wire.Encoder(nil).Text(""))
	gather := func(m *World) {
		_, err := m.AllGather(bounded(t), nil)
		wantLost(t, err, m.Rank(), 1)
		m.Close()
	}
	var all sync.WaitGroup
	for _, m := range meshes[2:] {
		all.Go(func() { gather(m) })
	}
	meshes[0].awaitRecordsOf(t, meshes[0].overlay.children(0)...)
	meshes[1].vanish()
	<-meshes[0].Failed()
	gather(meshes[0])
	all.Wait()
}

// The records are too long for an outcome, and rank 2 is slow to pass them on.
func TestRankThatExitsWhenDoneSpoilsNoAllGather(t *testing.T) {
	meshes, record := joinAll(t, 4), make([]byte, maxRecord)
	var all sync.WaitGroup
	for _, rank := range []int{0, 1, 3} {
		all.Go(func() {
			if _, err := meshes[rank].AllGather(bounded(t), record); err != nil {
				t.Errorf("rank %d: %v", rank, err)
			}
			if rank == 0 {
				meshes[0].vanish()
			}
		})
	}
	slow := meshes[2]
	subtree, err := slow.gatherSubtree(bounded(t), record)
	if err != nil {
		t.Fatal(err)
	}
	slow.sendRecords(0, subtree)
	<-meshes[3].Failed()
	time.Sleep(2 * faultGrace)
	slow.sendRecords(3, slices.Repeat(wire.Encoder(nil).Bytes(record), 4))
	all.Wait()
}
