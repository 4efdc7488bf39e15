package hostfile_test

import (
	"context"
	"log"
	"os"

	"github.com/clusterenv/sdk/clusterenv"
	"github.com/clusterenv/sdk/collective"
	"github.com/clusterenv/sdk/nccltune/hostfile"
)

// A job joins once to learn its topology, and again with a ring that follows it.
func ExampleGather() {
	ctx := context.Background()
	info, err := clusterenv.Detect()
	if err != nil {
		log.Fatal(err)
	}
	first, err := collective.Join(ctx, info)
	if err != nil {
		log.Fatal(err)
	}
	hosts, err := hostfile.Gather(ctx, first, hostfile.Options{Label: os.Getenv("SLURM_TOPOLOGY_ADDR")})
	first.Close()
	if err != nil {
		log.Fatal(err)
	}
	comm, err := collective.Join(ctx, info, collective.WithHostOrder(hostfile.Names(hosts)))
	if err != nil {
		log.Fatal(err)
	}
	defer comm.Close()
}
