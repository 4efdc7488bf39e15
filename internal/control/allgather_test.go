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

// vanish ends w as the death of its process would, with no goodbye.
func (w *World) vanish() {
	w.disconnect()
	w.Close()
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
	var cases sync.WaitGroup // which only wait, so more than -parallel may run
	defer cases.Wait()
	for size := 2; size <= 6; size++ {
		for victim := range size {
			worlds := joinAll(t, size)
			cases.Go(func() {
				children, ranks, ports := make([]*Child, size), make([]int, size), make([]int, size)
				for rank, w := range worlds {
					child, err := w.NewChild()
					if err != nil {
						t.Error(err)
						return
					}
					children[rank], ranks[rank], ports[rank] = child, rank, child.Port()
				}
				children[victim].Close()
				var all sync.WaitGroup
				for _, rank := range slices.Delete(slices.Clone(ranks), victim, victim+1) {
					all.Go(func() {
						_, err := children[rank].Join(bounded(t), 1, ranks, ports)
						wantLost(t, err, rank, victim)
					})
				}
				all.Wait()
			})
		}
	}
}

// Rank 2 dies after it has passed on rank 3's record. That is enough for ranks 0 and 1 to finish, but not for rank 3.
func TestAllGatherThatSomeFinishIsFinishedByAll(t *testing.T) {
	worlds := joinAll(t, 4)
	worlds[2].gather.send(0, wire.Encoder(nil).Text("2").Text("3"))
	var all sync.WaitGroup
	for _, rank := range []int{0, 1, 3} {
		w := worlds[rank]
		all.Go(func() {
			records, err := w.AllGather(bounded(t), fmt.Append(nil, rank))
			if err != nil || string(records.Of(0))+string(records.Of(2))+string(records.Of(3)) != "023" {
				t.Errorf("rank %d got %q, %v", rank, records.message, err)
			}
			if rank == 1 {
				worlds[2].awaitRecordsOf(t, 3)
				_ = w.Fail(&wire.Fault{Kind: wire.Lost, Who: w.Claim(2, "was lost")})
			}
			_, err = w.AllGather(bounded(t), nil)
			wantLost(t, err, rank, 2)
			w.Close()
		})
	}
	all.Wait()
}

func (w *World) awaitRecordsOf(t *testing.T, ranks ...int) {
	for _, rank := range ranks {
		if err := w.await(bounded(t), func() bool { return w.peerLocked(rank).records.whole }); err != nil {
			t.Errorf("no records from rank %d: %v", rank, err)
		}
	}
}

func TestLateRankDoesNotFinishAlone(t *testing.T) {
	worlds := joinAll(t, 7)
	worlds[1].gather.send(0, wire.Encoder(nil).Text(""))
	gather := func(w *World) {
		_, err := w.AllGather(bounded(t), nil)
		wantLost(t, err, w.Rank(), 1)
		w.Close()
	}
	var all sync.WaitGroup
	for _, w := range worlds[2:] {
		all.Go(func() { gather(w) })
	}
	worlds[0].awaitRecordsOf(t, worlds[0].overlay.children(0)...)
	worlds[1].vanish()
	<-worlds[0].Failed()
	gather(worlds[0])
	all.Wait()
}

// The records are too long for an outcome, and rank 2 is slow to pass them on.
func TestRankThatExitsWhenDoneSpoilsNoAllGather(t *testing.T) {
	worlds, record := joinAll(t, 4), make([]byte, maxRecord)
	var all sync.WaitGroup
	for _, rank := range []int{0, 1, 3} {
		all.Go(func() {
			if _, err := worlds[rank].AllGather(bounded(t), record); err != nil {
				t.Errorf("rank %d: %v", rank, err)
			}
			if rank == 0 {
				worlds[0].vanish()
			}
		})
	}
	slow := worlds[2]
	subtree, err := slow.gather.collectSubtree(bounded(t), record)
	if err != nil {
		t.Fatal(err)
	}
	slow.gather.send(0, subtree)
	<-worlds[3].Failed()
	time.Sleep(2 * faultGrace)
	slow.gather.send(3, slices.Repeat(wire.Encoder(nil).Bytes(record), 4))
	all.Wait()
}
