// Command platformjoin detects, joins, sums the ranks, and prints what it found.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/clusterenv/sdk/clusterenv"
	"github.com/clusterenv/sdk/collective"
)

func main() {
	ctx := context.Background()
	info, err := clusterenv.DetectContext(ctx)
	if err != nil {
		log.Fatal(err)
	}
	comm, err := collective.Join(ctx, info)
	if err != nil {
		log.Fatal(err)
	}
	defer comm.Close()
	sum := []int64{int64(info.Rank)}
	if err := collective.AllReduce(ctx, comm, sum, sum, collective.Sum); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%d/%d local %d/%d node %d/%d; %s at %s; sum %d; job %s port %d\n", info.Rank, info.WorldSize, info.LocalRank, info.LocalSize,
		info.NodeRank, info.NumNodes, info.Launcher, info.CoordinatorAddr, sum[0], info.JobID, info.Port)
}
