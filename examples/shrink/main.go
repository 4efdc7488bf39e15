// Shrink outlives the loss of a rank: the survivors form a smaller world, agree
// on the step to resume at, and finish the work. To see it, let a rank crash:
//
//	for rank in 0 1 2 3; do
//		RANK=$rank WORLD_SIZE=4 MASTER_ADDR=127.0.0.1 ./shrink -crash 0 &
//	done; wait
//
// Most launchers end a job when one rank dies, and must be told not to, as with
// srun --kill-on-bad-exit=0.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"

	"github.com/clusterenv/sdk/clusterenv"
	"github.com/clusterenv/sdk/collective"
)

const steps, items = 10, 1000

func main() {
	crash := flag.Int("crash", -1, "the `rank` that crashes half way")
	flag.Parse()
	if err := run(context.Background(), *crash); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, crash int) error {
	info, err := clusterenv.Detect()
	if err != nil {
		return err
	}
	comm, err := collective.Join(ctx, info)
	if err != nil {
		return err
	}
	defer func() { comm.Close() }()

	var results []int64 // of the steps that are done
	for len(results) < steps {
		if info.Rank == crash && len(results) == steps/2 {
			os.Exit(1)
		}
		var result int64
		if result, err = step(ctx, comm, len(results)); err == nil {
			results = append(results, result)
		}
		for errors.Is(err, collective.ErrLost) {
			log.Print(err)
			survivors, shrinkErr := comm.Shrink(ctx)
			if shrinkErr != nil {
				return shrinkErr
			}
			comm.Close()
			comm = survivors
			// A call can succeed on one rank and fail on another, so go back to what all have done.
			done := []int64{int64(len(results))}
			if err = collective.AllReduce(ctx, comm, done, done, collective.Min); err == nil {
				results = results[:done[0]]
			}
		}
		if err != nil {
			return err
		}
	}
	fmt.Printf("rank %d of %d: %v\n", comm.Rank(), comm.Size(), results)
	return nil
}

// step divides the items among however many ranks there are.
func step(ctx context.Context, comm *collective.Comm, number int) (int64, error) {
	total := []int64{0}
	for item := comm.Rank(); item < items; item += comm.Size() {
		total[0] += int64(number)
	}
	err := collective.AllReduce(ctx, comm, total, total, collective.Sum)
	return total[0], err
}
