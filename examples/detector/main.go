// Detector teaches Detect a launcher of its own: an in-house scheduler that
// starts one process on each host of a list.
//
//	ACME_HOSTS=gpu1,gpu2 ACME_INDEX=1 ACME_RUN=42 go run ./examples/detector
package main

import (
	"context"
	"fmt"
	"log"
	"strconv"
	"strings"

	"github.com/clusterenv/sdk/clusterenv"
)

type acme struct{}

func (acme) Name() string { return "acme" }

func (acme) Detect(_ context.Context, env clusterenv.Env) (clusterenv.ClusterInfo, error) {
	list, ok := env.Lookup("ACME_HOSTS")
	if !ok {
		return clusterenv.ClusterInfo{}, clusterenv.ErrNotPresent // the built-in detectors come next
	}
	hosts := strings.Split(list, ",")
	index, err := strconv.Atoi(env.Get("ACME_INDEX"))
	if err != nil || index < 0 || index >= len(hosts) {
		return clusterenv.ClusterInfo{}, fmt.Errorf("ACME_INDEX=%q: want 0 to %d, this host's place in ACME_HOSTS", env.Get("ACME_INDEX"), len(hosts)-1)
	}
	// Detect derives what is left zero: here the local rank and size, and the port.
	return clusterenv.ClusterInfo{
		JobID: env.Get("ACME_RUN"),
		Rank:  index, WorldSize: len(hosts),
		NodeRank: index, NumNodes: len(hosts),
		CoordinatorAddr: hosts[0],
	}, nil
}

func main() {
	info, err := clusterenv.Detect(clusterenv.WithDetector(acme{}))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s: rank %d of %d, coordinator %s\n", info.Launcher, info.Rank, info.WorldSize, info.Coordinator())
}
