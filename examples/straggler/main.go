// Straggler makes one rank slow, and finds out which from the ranks' Stats.
//
//	go build ./examples/straggler
//	clusterenv run -n 4 -- ./straggler -slow 2
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"slices"
	"time"

	"github.com/clusterenv/sdk/clusterenv"
	"github.com/clusterenv/sdk/collective"
)

func main() {
	slow := flag.Int("slow", 1, "the `rank` whose steps take longer")
	flag.Parse()
	if err := run(context.Background(), *slow); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, slow int) error {
	info, err := clusterenv.Detect()
	if err != nil {
		return err
	}
	comm, err := collective.Join(ctx, info)
	if err != nil {
		return err
	}
	defer comm.Close()

	if err := train(ctx, comm, slow, 30*time.Millisecond); err != nil {
		return err
	}
	rank, delay, err := findStraggler(ctx, comm)
	if err == nil && comm.Rank() == 0 {
		fmt.Printf("rank %d on %s held up the job by %v\n", rank, comm.Peer(rank).Host, delay.Round(time.Millisecond))
	}
	return err
}

func train(ctx context.Context, comm *collective.Comm, slow int, delay time.Duration) error {
	gradient := make([]float32, 1000)
	for range 10 {
		if comm.Rank() == slow {
			time.Sleep(delay)
		}
		if err := collective.AllReduce(ctx, comm, gradient, gradient, collective.Avg); err != nil {
			return err
		}
	}
	return nil
}

// findStraggler returns the rank that has waited least, and by how much. It is
// not enough to see whom a rank waits for: that peer may be waiting for a third.
func findStraggler(ctx context.Context, comm *collective.Comm) (rank int, delay time.Duration, err error) {
	own := slices.Max(comm.Stats().Waited)
	all := make([]time.Duration, comm.Size())
	if err := collective.AllGather(ctx, comm, all, []time.Duration{own}); err != nil {
		return 0, 0, err
	}
	least, median := slices.Min(all), slices.Sorted(slices.Values(all))[len(all)/2]
	return slices.Index(all, least), median - least, nil
}
