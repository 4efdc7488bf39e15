// Allreduce sums a vector over the ranks of a job, under any launcher:
//
//	mpirun -n 4 ./allreduce
package main

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/clusterenv/sdk/clusterenv"
	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/nccltune"
)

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
	// Only a program that goes on to use NCCL needs the plan.
	plan, err := nccltune.NewPlan(info)
	if err != nil {
		return err
	}
	if err := plan.Apply(); errors.Is(err, nccltune.ErrNeedsNewProcess) {
		log.Print(err) // NCCL will start, but perhaps without the vendor's network plugin
	} else if err != nil {
		return err
	}
	comm, err := collective.Join(ctx, info)
	if err != nil {
		return err
	}
	defer comm.Close()

	values := []float32{1, float32(info.Rank)}
	if err := collective.AllReduce(ctx, comm, values, values, collective.Sum); err != nil {
		return err
	}
	fmt.Printf("rank %d: %v\n", info.Rank, values)
	return nil
}
