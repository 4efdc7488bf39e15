// Samplesort sorts records that are spread over the ranks. The ranks agree on
// splitters from a sample, and one AllToAllV takes each record to its rank.
//
//	go build ./examples/samplesort
//	clusterenv run -n 4 -- ./samplesort
package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"math/rand/v2"
	"slices"

	"github.com/clusterenv/sdk/clusterenv"
	"github.com/clusterenv/sdk/collective"
)

// A record has no pointers, so calls can move it as it is.
type record struct {
	Key float64
	ID  int
}

// compare breaks ties by ID, which spreads equal keys over the ranks.
func compare(a, b record) int { return cmp.Or(cmp.Compare(a.Key, b.Key), cmp.Compare(a.ID, b.ID)) }

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	info, err := clusterenv.Detect()
	if err != nil {
		return err
	}
	comm, err := collective.Join(ctx, info)
	if err != nil {
		return err
	}
	defer comm.Close()

	records := make([]record, 50_000+rand.N(50_000))
	for i := range records {
		records[i] = record{Key: rand.ExpFloat64(), ID: i*comm.Size() + comm.Rank()}
	}
	if records, err = sampleSort(ctx, comm, records); err != nil {
		return err
	}
	first := []int{0}
	if err := collective.ExScan(ctx, comm, first, []int{len(records)}, collective.Sum); err != nil {
		return err
	}
	fmt.Printf("rank %d has %d records from position %d\n", comm.Rank(), len(records), first[0])
	return nil
}

// sampleSort returns this rank's part of all ranks' records, in order. Lower ranks have the earlier parts.
func sampleSort(ctx context.Context, comm *collective.Comm, records []record) ([]record, error) {
	slices.SortFunc(records, compare)
	splitters, err := chooseSplitters(ctx, comm, records)
	if err != nil {
		return nil, err
	}
	sendCounts, rest := make([]int, comm.Size()), records
	for rank, splitter := range splitters {
		sendCounts[rank], _ = slices.BinarySearchFunc(rest, splitter, compare)
		rest = rest[sendCounts[rank]:]
	}
	sendCounts[comm.Size()-1] = len(rest)

	recvCounts := make([]int, comm.Size())
	if err := collective.AllToAll(ctx, comm, recvCounts, sendCounts); err != nil {
		return nil, err
	}
	mine := make([]record, sum(recvCounts))
	if err := collective.AllToAllV(ctx, comm, mine, recvCounts, records, sendCounts); err != nil {
		return nil, err
	}
	slices.SortFunc(mine, compare)
	return mine, nil
}

// chooseSplitters returns the first record of each rank but rank 0, the same on all ranks.
func chooseSplitters(ctx context.Context, comm *collective.Comm, sorted []record) ([]record, error) {
	const samplesPerRank = 32
	total := []int{len(sorted)}
	if err := collective.AllReduce(ctx, comm, total, total, collective.Sum); err != nil || total[0] == 0 {
		return nil, err
	}
	// One stride for all, so that a rank with more records gives more samples.
	var own []record
	for i := 0; i < len(sorted); i += max(total[0]/(samplesPerRank*comm.Size()), 1) {
		own = append(own, sorted[i])
	}
	counts := make([]int, comm.Size())
	if err := collective.AllGather(ctx, comm, counts, []int{len(own)}); err != nil {
		return nil, err
	}
	sample := make([]record, sum(counts))
	if err := collective.AllGatherV(ctx, comm, sample, own, counts); err != nil {
		return nil, err
	}
	slices.SortFunc(sample, compare)
	splitters := make([]record, comm.Size()-1)
	for i := range splitters {
		splitters[i] = sample[(i+1)*len(sample)/comm.Size()]
	}
	return splitters, nil
}

func sum(counts []int) (total int) {
	for _, n := range counts {
		total += n
	}
	return total
}
