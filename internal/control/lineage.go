package control

import (
	"context"
	"slices"
	"sync"

	"github.com/clusterenv/sdk/internal/control/wire"
)

// A lineage places a world among those that come from one call of Join.
type lineage struct {
	family   *family
	parent   *World // the world that it was split from, if any
	jobRanks []int  // by rank; nil in the world from Join
}

func (l *lineage) jobRank(rank int) int {
	if l.jobRanks == nil {
		return rank
	}
	return l.jobRanks[rank]
}

func (l *lineage) jobRanksOf(ranks []int) (jobRanks []int) {
	for _, rank := range ranks {
		jobRanks = append(jobRanks, l.jobRank(rank))
	}
	return jobRanks
}

func (l *lineage) descendsFrom(ancestor *World) bool {
	return l.parent != nil && (l.parent == ancestor || l.parent.descendsFrom(ancestor))
}

// failedAncestor returns the nearest ancestor that has a fault, or nil.
func (l *lineage) failedAncestor() *World {
	if l.parent == nil || l.parent.Fault() != nil {
		return l.parent
	}
	return l.parent.failedAncestor()
}

// A family is this process's open worlds that come from one call of Join.
type family struct{ worlds sync.Map }

func (f *family) add(w *World)    { f.worlds.Store(w, nil) }
func (f *family) remove(w *World) { f.worlds.Delete(w) }

// failDescendants passes on w's first fault, also past a world between them that
// has been closed. An ancestor's lock may be held while a descendant's is taken.
func (w *World) failDescendants() {
	for key := range w.family.worlds.Range {
		if other := key.(*World); other.descendsFrom(w) {
			other.failWith(w)
		}
	}
}

func (w *World) failWith(ancestor *World) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.Fault() == nil && !w.closed {
		_ = w.failLocked(w.inherit(ancestor.Fault()))
	}
}

// sourceOf returns the ancestor that fault was inherited from, or nil. Another rank
// of this world may have brought it, so it waits for the ancestor to hear of it too.
func (l *lineage) sourceOf(ctx context.Context, fault *wire.Fault) *World {
	if l.parent == nil || !fault.Inherited {
		return nil
	}
	select {
	case <-l.parent.Failed():
	case <-ctx.Done():
	}
	if theirs := l.parent.Fault(); theirs != nil && theirs.Kind == fault.Kind && theirs.Who.JobRank == fault.Who.JobRank {
		return l.parent
	}
	return l.parent.sourceOf(ctx, fault)
}

// inherit returns the fault of another world of the job, with its ranks numbered as in this one.
func (w *World) inherit(original *wire.Fault) *wire.Fault {
	ranks := map[int]int{}
	for rank, jobRank := range w.jobRanks {
		ranks[jobRank] = rank
	}
	rankOf := func(jobRank int) int {
		if w.jobRanks == nil {
			return jobRank
		}
		if rank, member := ranks[jobRank]; member {
			return rank
		}
		return wire.Outside
	}
	fault := *original
	fault.Inherited, fault.Who.Rank, fault.Other.Rank, fault.Ranks = true, rankOf(fault.Who.JobRank), rankOf(fault.Other.JobRank), nil
	for _, jobRank := range fault.JobRanks {
		if rank := rankOf(jobRank); rank != wire.Outside {
			fault.Ranks = append(fault.Ranks, rank)
		}
	}
	if fault.Kind == wire.Missing {
		slices.Sort(fault.Ranks)
	}
	return &fault
}

// Related reports whether fault is that of a world from the same call of Join as this one.
func (w *World) Related(fault *wire.Fault) bool { return fault.Origin == w.hello.Instance }
