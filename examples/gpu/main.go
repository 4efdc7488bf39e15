// Gpu averages a vector of gradients on the ranks' GPUs.
//
//	go build -o gpu ./examples/gpu
//	clusterenv run -n gpu -- ./gpu
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"

	"github.com/clusterenv/sdk/clusterenv"
	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/collective/cuda"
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
	// NCCL reads its variables once, so the plan comes before cuda.Join.
	plan, err := nccltune.NewPlan(info)
	if err != nil {
		return err
	}
	if err := plan.Apply(); errors.Is(err, nccltune.ErrNeedsNewProcess) {
		log.Print(err) // it works, but perhaps without the vendor's network plugin
	} else if err != nil {
		return err
	}

	device, err := cuda.Pick(info.LocalRank)
	if err != nil {
		return err
	}
	host, err := collective.Join(ctx, info)
	if err != nil {
		return err
	}
	defer host.Close()
	comm, err := cuda.Join(ctx, host, device)
	if err != nil {
		return err
	}
	defer comm.Close()

	values := slices.Repeat([]float32{float32(info.Rank)}, 1<<20)
	grads, err := cuda.Alloc[float32](device, len(values))
	if err != nil {
		return err
	}
	if err := cuda.CopyIn(ctx, comm, grads, values); err != nil {
		return err
	}
	if err := cuda.AllReduce(ctx, comm, grads, grads, collective.Avg); err != nil {
		return err
	}
	if err := cuda.CopyOut(ctx, comm, values, grads); err != nil {
		return err
	}
	backend, _ := comm.Backend()
	fmt.Printf("rank %d on GPU %d: the mean is %g, through %s\n", info.Rank, device.Ordinal(), values[len(values)-1], backend)
	return cuda.Free(grads)
}
